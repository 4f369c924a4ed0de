"""Writing a file so that a kill or a full disk leaves the last good one, and headers that say what it is."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

#: The version of each kind of file that this release writes. docs/formats.md describes them.
VERSIONS = {"dataset": 1, "encoder": 1, "policy": 1, "progress": 1, "run": 1, "state": 1}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a place to write to, which takes the place of `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".partial-{path.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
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


def header(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": kind, "version": VERSIONS[kind], **content}


def read_header(path: Path, kind: str, text: str | bytes) -> dict[str, Any]:
    """What `header` was given, if `text` is its JSON and of the kind expected."""
    try:
        content = dict(json.loads(text))
        found, version = content.pop("format"), content.pop("version")
    except (ValueError, TypeError, KeyError):
        raise ValueError(f"{path} is damaged, or is not one of this package's {kind} files.") from None
    if found != kind:
        raise ValueError(f"{path} is of the kind '{found}', where '{kind}' is needed.")
    if version != VERSIONS[kind]:
        raise ValueError(f"{path} has format version {version}, and this release reads {VERSIONS[kind]}; upgrade it.")
    return content


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
