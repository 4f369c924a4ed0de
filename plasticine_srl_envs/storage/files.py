"""Writing a file so that a kill or a full disk leaves the last good one, and headers that say what it is."""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

#: The version of each kind of file that this release writes. docs/formats.md describes them.
VERSIONS = {"dataset": 1, "encoder": 1, "ledger": 1, "policy": 1, "progress": 1, "run": 2, "score": 1, "state": 1}
#: Each is told a path and the finished draft that is about to take its place, and may refuse by raising.
BEFORE_REPLACING: list[Callable[[Path, Path], None]] = []


def draft_of(path: Path) -> Path:
    return path.with_name(f".partial-{path.name}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a place to write to, which takes the place of `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = draft_of(path)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        for listener in BEFORE_REPLACING:
            listener(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as draft:
        try:
            draft.write_bytes(content)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2) + "\n").encode())


def as_text_cell(text: str) -> str:
    """For a CSV file. A spreadsheet would take some names for formulas."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def header(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": kind, "version": VERSIONS[kind], **content}


def damaged(path: Path, kind: str) -> ValueError:
    return ValueError(f"{path} is damaged, or is not one of this package's {kind} files.")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    """A file of ours that has no header."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise damaged(path, kind) from None
    if not (isinstance(content, dict) and content):
        raise damaged(path, kind)
    return content


def read_header(path: Path, kind: str, text: str | bytes, /, **keys: type) -> dict[str, Any]:
    """What `header` was given, if `text` is its JSON, of the kind expected, and has `keys` of these types."""
    try:
        content = dict(json.loads(text))
        found, version = content.pop("format"), content.pop("version")
    except (ValueError, TypeError, KeyError, RecursionError):
        raise damaged(path, kind) from None
    if found != kind:
        raise ValueError(f"{path} is of the kind '{found}', where '{kind}' is needed.")
    if version not in range(1, VERSIONS[kind] + 1):
        raise ValueError(f"{path} has format version {version}, and this release reads {VERSIONS[kind]}; upgrade it.")
    if not all(isinstance(content.get(key), expected) for key, expected in keys.items()):
        raise damaged(path, kind)
    return content


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """`digest` of a file of any size. That of a large one is remembered until the file is touched."""
    status = path.stat()
    if status.st_size < 2**22:
        return digest(path.read_bytes())
    return _large_digest(path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(4096)
def _large_digest(path: Path, *status: int) -> str:
    total = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**22):
            total.update(block)
    return total.hexdigest()[:16]
