"""What a run wrote in its folder, so that nothing else there is ever replaced or removed."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..support import reporting
from . import files

NAME, SET_ASIDE = "written.json", "set-aside"
#: Of the runs that this process has open, by their resolved folders.
_OPEN: dict[Path, "Ledger"] = {}


class Ledger:
    """Paths are relative to the folder. A file is entered before it takes its place, so a kill loses no entry.

    Attributes:
        files: the digest, size and time of each one's latest two versions. One with no version has a name
            that the run writes, but no proof that it is the run's.
        logs: files that grow as a job goes, and decide nothing.
        parts: folders of the runs that this one is made of. Each has its own ledger.
        notes: what was learned about the run after its record was written.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files: dict[str, list[list[Any]]] = {}
        self.logs: list[str] = []
        self.parts: list[str] = []
        self.notes: dict[str, Any] = {}

    @classmethod
    def read(cls, folder: Path) -> "Ledger":
        path, ledger = folder / NAME, cls(folder)
        content = files.read_header(path, "ledger", path.read_bytes(), files=dict, logs=list, parts=list, notes=dict)
        ledger.files, ledger.logs, ledger.parts, ledger.notes = (content[key] for key in _KEYS)
        names = [*ledger.files, *ledger.logs, *ledger.parts]
        if not all(map(is_inside, names)) or not all(map(_are_versions, ledger.files.values())):
            raise files.damaged(path, "ledger")
        return ledger

    def save(self) -> None:
        files.write_json(self.folder / NAME, files.header("ledger", {key: getattr(self, key) for key in _KEYS}))

    @contextlib.contextmanager
    def keeping(self) -> Iterator[None]:
        """Enter every file that this process writes in the folder."""
        _OPEN[key := self.folder.resolve()] = self
        try:
            yield
        finally:
            del _OPEN[key]

    def name(self, path: Path) -> str:
        """By the nearest folder above it that is this one, so that links on the way keep their names."""
        folder = self.folder.resolve()
        top = next(parent for parent in (path.absolute(), *path.absolute().parents) if parent.resolve() == folder)
        return path.absolute().relative_to(top).as_posix()

    def digest(self, name: str) -> str:
        """Of a file as it is now. One that has the size and time of a known version is not read."""
        status = (self.folder / name).stat()
        for digest, size, time in self.files.get(name, ()):
            if (size, time) == (status.st_size, status.st_mtime_ns):
                return digest
        return files.file_digest(self.folder / name)

    def is_changed(self, name: str) -> bool:
        """Whether a file that is there has other contents than the run gave it."""
        known = [digest for digest, *_ in self.files.get(name, ())]
        return bool(known) and not ((self.folder / name).is_file() and self.digest(name) in known)

    def intact_digest(self, name: str) -> str:
        if self.is_changed(name):
            raise ValueError(
                f"{self.folder / name} is damaged, or was changed after it was written; "
                "move or delete it, and the command that wrote it makes it again."
            )
        return self.digest(name)

    def _is_ours(self, name: str) -> bool:
        return bool(self.files[name]) and not (self.folder / name).is_symlink() and not self.is_changed(name)

    def _is_behind_a_link(self, name: str) -> bool:
        return any((self.folder / parent).is_symlink() for parent in Path(name).parents[:-1])

    def check_free(self, name: str) -> None:
        path = self.folder / name
        if name not in self.files and name not in self.logs and (path.exists() or path.is_symlink()):
            raise FileExistsError(
                f"This job would write {path}, and the file that is there is not from a run; "
                "move it, or choose another --out."
            )

    def enter(self, name: str, source: Path) -> None:
        """`source` is about to become the file of this name."""
        self.check_free(name)
        if name in self.files and (self.folder / name).exists() and not self._is_ours(name):
            self._set_aside(name)
        self.files[name] = [*self.files.get(name, [])[-1:], version_of(source)]
        self.save()

    def add(self, logs: list[Path], parts: list[Path]) -> None:
        """Enter logs and parts that are about to be written, perhaps by other processes."""
        new_logs, new_parts = (
            [name for name in map(self.name, paths) if name not in known]
            for paths, known in ((logs, self.logs), (parts, self.parts))
        )
        if new_logs or new_parts:
            self.logs += new_logs
            self.parts += new_parts
            self.save()

    def remove(self, name: str, keep: bool = False) -> None:
        """Delete a file if it is as the run wrote it. If not, or with `keep`, it is only set aside."""
        path = self.folder / name
        if not self._is_behind_a_link(name):
            if path.exists() and (keep or not (name in self.logs or self._is_ours(name))):
                self._set_aside(name)
            path.unlink(missing_ok=True)
            files.draft_of(path).unlink(missing_ok=True)
            self.prune(path.parent)
        self.files.pop(name, None)
        self.logs = [log for log in self.logs if log != name]

    def prune(self, folder: Path) -> None:
        """Remove a folder inside this one, and those above it, as far as they are empty."""
        with contextlib.suppress(OSError):
            while folder != self.folder:
                folder.rmdir()
                folder = folder.parent

    def own_parts(self) -> list[Path]:
        """Those that are there, and not links to runs elsewhere."""
        return [
            folder
            for name in self.parts
            if (folder := self.folder / name).is_dir() and not (folder.is_symlink() or self._is_behind_a_link(name))
        ]

    def _set_aside(self, name: str) -> None:
        places = (self.folder / SET_ASIDE / str(number) / name for number in itertools.count(1))
        place = next(place for place in places if not (place.exists() or place.is_symlink()))
        place.parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).rename(place)


_KEYS = ("files", "logs", "parts", "notes")


def is_inside(name: object) -> bool:
    """Whether a name that was read from a file stays within the folder."""
    return isinstance(name, str) and bool(Path(name).parts) and not Path(name).anchor and ".." not in Path(name).parts


def _are_versions(versions: object) -> bool:
    return isinstance(versions, list) and all(isinstance(each, list) and len(each) == 3 for each in versions)


def version_of(path: Path) -> list[Any]:
    return [files.file_digest(path), path.stat().st_size, path.stat().st_mtime_ns]


def above(path: Path) -> Ledger | None:
    """That of the innermost open run whose folder holds this path."""
    folders = (parent.resolve() for parent in path.absolute().parents) if _OPEN else ()
    return next((_OPEN[folder] for folder in folders if folder in _OPEN), None)


def _enter_file(path: Path, draft: Path) -> None:
    if path.name != NAME and (ledger := above(path)):
        ledger.enter(ledger.name(path), draft)


def _enter_log(path: Path) -> None:
    if ledger := above(path):
        ledger.add([path], [])


# Every writer goes through these two, so no job has to say what it writes.
files.BEFORE_REPLACING.append(_enter_file)
reporting.AFTER_NEW_LOG.append(_enter_log)
