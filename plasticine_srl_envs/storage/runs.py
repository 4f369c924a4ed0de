"""Run folders: what a job was asked to do, how far it has got, and its results."""

import contextlib
import platform
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from ..support import limits
from . import files, identity, ledger, tensors, version_1
from .ledger import Ledger

_RECORD, _PROGRESS, _RESULTS, _LOCK = "run.json", "progress.safetensors", "results.json", ".lock"
_PACKAGES = ("plasticine-srl-envs", "gymnasium", "numpy", "scipy", "stable-baselines3", "taichi", "torch")
#: A note in the ledger, from when `overwrite` has removed the old run until the new one has finished.
_REPLACING = "replacing"
#: The resolved folders of the runs that this process has open with `overwrite`.
_OVERWRITING: set[Path] = set()


class OtherRun(FileExistsError):
    """The folder is ours, but its run is not the one that was asked for."""


def read_record(folder: Path) -> dict[str, Any]:
    """A run's "job", "settings" and "versions", and since version 2 its "code"."""
    path = limits.file(folder / _RECORD, "run record")
    return files.read_header(path, "run", path.read_bytes(), job=str, settings=dict)


def is_version_1(folder: Path) -> bool:
    return "code" not in read_record(folder)


def holds_version_1(folder: Path) -> bool:
    """Of a folder that may hold no run at all."""
    return (folder / _RECORD).exists() and is_version_1(folder)


def read_ledger(folder: Path) -> Ledger | None:
    """None if nothing in the folder says that it is a run's."""
    if (folder / ledger.NAME).exists():
        return Ledger.read(folder)
    return version_1.ledger(folder, read_record(folder)) if (folder / _RECORD).exists() else None


@contextlib.contextmanager
def open_run(
    folder: Path,
    job: str,
    settings: Mapping[str, Any],
    overwrite: bool = False,
    inputs: Iterable[Path | None] = (),
    uses: Iterable[object] = (),
    outputs: Iterable[str] = (),
    shared: bool = False,
    may_change: Iterable[str] = (),
) -> Iterator[Path]:
    """Claim a folder for a job. The same run there goes on, and anything else is left alone.

    Args:
        overwrite: first remove what the run that is there wrote, unless one of the job's `inputs` is in it.
            A replacement that was interrupted goes on, so that the same command again never loses it.
        uses: the user's classes and objects that decide the result, beyond those that `settings` name.
        outputs: files that the job will write, so that one of the user's in the way is found before any work.
        shared: whether it may start in a folder that holds other things. Such a run has no results of its own.
        may_change: settings in which the run that is there may differ, and which it then takes over.
    """
    reads = [Path(path).expanduser() for path in inputs if path]
    for path in reads:
        if overwrite and path.resolve().is_relative_to(folder.resolve()):
            raise FileExistsError(f"--overwrite would delete {path}, which this job reads; choose another --out.")
    wanted = identity.of(job, settings, uses)
    _check_is_ours(folder, shared)
    folder.mkdir(parents=True, exist_ok=True)
    whole = ledger.above(folder.resolve())
    with _locked(folder):
        written = read_ledger(folder) or (version_1.demo(folder) if job == "demo" else Ledger(folder))
        for name in (*(() if shared else (_RESULTS, _PROGRESS)), *outputs):
            written.check_free(name)
        if whole:
            whole.add([], [folder.resolve()])
        may_replace = overwrite or (whole is not None and whole.folder.resolve() in _OVERWRITING)
        try:
            _check_is_same(written, wanted, reads, may_change)
            starts_anew = overwrite and not written.notes.get(_REPLACING)
        except (OtherRun, ValueError):
            if not (starts_anew := may_replace):
                raise
        if starts_anew:
            _clear(written)
            written.notes[_REPLACING] = True
        with written.keeping(), contextlib.ExitStack() as stack:
            _begin(written, wanted)
            if overwrite:
                _OVERWRITING.add(key := folder.resolve())
                stack.callback(_OVERWRITING.remove, key)
            yield folder
            if _RESULTS in written.files:
                settle(folder)


def _check_is_ours(folder: Path, shared: bool) -> None:
    """Before anything is put in it, even a lock."""
    advice = "choose a new or empty folder for --out."
    if folder.is_file():
        raise FileExistsError(f"{folder} is a file; {advice}")
    try:
        if not folder.exists() or read_ledger(folder) or shared:
            return
    except ValueError as error:
        raise FileExistsError(f"{error} So nothing in {folder} is known to be a run's; {advice}") from None
    names = {path.name for path in folder.iterdir()}
    if names - {_LOCK, *(files.draft_of(folder / name).name for name in (_RECORD, ledger.NAME))}:
        raise FileExistsError(f"{folder} holds other files, and no {_RECORD}; {advice}")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    if (path := folder / _LOCK).is_file() and path.stat().st_size:  # Taking the lock would empty it.
        raise FileExistsError(f"{path} is another program's; move it, or choose another --out.")
    lock = filelock.FileLock(path, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"Another process is writing to {folder}; wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _check_is_same(
    written: Ledger, wanted: Mapping[str, Any], inputs: Iterable[Path], may_change: Iterable[str]
) -> None:
    folder, advice = written.folder, "Choose another --out, or add --overwrite to replace it."
    if not (folder / _RECORD).exists():
        if _RECORD in written.files and any((folder / name).exists() for name in (*written.files, *written.parts)):
            raise OtherRun(f"{folder / _RECORD} is missing, so what the run there did is not known. {advice}")
        return
    if "code" not in (record := read_record(folder)):
        record = written.notes.get("identity") or version_1.completed(record, wanted, inputs)
    record = record | {"settings": record["settings"] | {name: wanted["settings"][name] for name in may_change}}
    if changes := list(identity.differences({key: record[key] for key in wanted}, wanted)):
        raise OtherRun(f"{folder} holds a run with other settings ({'; '.join(changes[:3])}). {advice}")


def _begin(written: Ledger, wanted: Mapping[str, Any]) -> None:
    folder = written.folder
    if missing := [name for name in written.files if not (folder / name).exists()]:
        # The job runs again for what is missing, and until it ends neither it nor a stage of it has finished.
        ends = {
            (parent / _RESULTS).as_posix() for name in filter(_is_an_output, missing) for parent in Path(name).parents
        }
        for name in [*ends.intersection(written.files), *missing]:
            written.remove(name)
    if not (folder / _RECORD).exists():
        versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}
        files.write_json(folder / _RECORD, files.header("run", {**wanted, "versions": versions}))
    elif is_version_1(folder):
        written.notes["identity"] = wanted
    elif any(identity.differences((record := read_record(folder))["settings"], wanted["settings"])):
        files.write_json(folder / _RECORD, files.header("run", record | {"settings": wanted["settings"]}))
    written.save()


def _clear(written: Ledger, keep: bool = False) -> None:
    """Whenever this is interrupted, what is left is an unfinished run that says what it is."""
    with contextlib.ExitStack() as stack:
        runs = [written]
        for each in runs:  # Every part is locked before any loses a file.
            for folder in each.own_parts():
                with contextlib.suppress(ValueError):  # Then it is not known to be ours.
                    if part := read_ledger(folder):
                        stack.enter_context(_locked(folder))
                        runs.append(part)
        for each in runs:
            each.notes.pop(_REPLACING, None)
            if _RESULTS in each.files:
                each.remove(_RESULTS, keep)
            each.save()
        for each in reversed(runs):
            for name in sorted([*each.files, *each.logs], key=lambda name: name == _RECORD):
                each.remove(name, keep)
            each.notes = {}
            each.save()
    for part in reversed(runs[1:]):
        # One that holds the user's files keeps its empty ledger, so that a run may start there again.
        if {path.name for path in part.folder.iterdir()} <= {_LOCK, ledger.NAME}:
            for name in (_LOCK, ledger.NAME):
                (part.folder / name).unlink(missing_ok=True)
            written.prune(part.folder)


def set_aside(folder: Path) -> None:
    """Make room for a new run, and delete nothing of the one that is there."""
    with _locked(folder):
        if written := read_ledger(folder):
            _clear(written, keep=True)


def is_replacing(folder: Path) -> bool:
    """Whether `overwrite` has removed the old run, and the new one has not finished."""
    return (folder / ledger.NAME).exists() and _REPLACING in Ledger.read(folder).notes


def settle(folder: Path) -> None:
    """Say that an open run has finished, so that `overwrite` replaces it again. Its results say so too."""
    written = ledger.above(folder / _RESULTS)
    if written and written.notes.pop(_REPLACING, None):
        written.save()


def add_parts(folder: Path, parts: list[Path], logs: list[Path]) -> None:
    """Enter in an open run the folders and logs that other processes will write for it."""
    written = ledger.above(folder / _RECORD)
    assert written
    for log in logs:
        written.check_free(written.name(log))
    written.add(logs, parts)


def add_note(folder: Path, **notes: Any) -> None:
    """To the ledger of a run that is not open."""
    with _locked(folder):
        if written := read_ledger(folder):
            written.notes |= notes
            written.save()


def remove(path: Path) -> None:
    """A file that a job wrote and no longer needs. In an open run, one that it did not write stays."""
    if not (written := ledger.above(path)):
        path.unlink(missing_ok=True)
    elif (name := written.name(path)) in written.files:
        written.remove(name)
        written.save()


class Progress:
    """A job's whole state, saved as often as costs a twentieth of the time and no oftener than every few seconds."""

    shortest_interval = 5.0

    def __init__(self, folder: Path) -> None:
        self._path, self._due = folder / _PROGRESS, time.monotonic() + self.shortest_interval

    def load(self) -> dict[str, Any] | None:
        try:
            return tensors.load(self._path, "progress") if self._path.exists() else None
        except ValueError as error:
            raise ValueError(f"{error} Without that file, the job starts again.") from None

    def save_if_due(self, state: Callable[[], Mapping[str, Any]]) -> None:
        if (start := time.monotonic()) >= self._due:
            tensors.save(self._path, "progress", state())
            self._due = start + self.shortest_interval * max(1, 4 * (time.monotonic() - start))

    def finish(self, results: Mapping[str, Any]) -> None:
        """Record that the job is done, after which its state is no longer needed."""
        files.write_json(self._path.with_name(_RESULTS), results)
        remove(self._path)


def _is_an_output(name: str) -> bool:
    return Path(name).name != _PROGRESS and "tensorboard" not in Path(name).parts


def outputs(folder: Path) -> dict[str, str] | None:
    """The digests of a job's files, or None if it has not finished or one is gone. A damaged one is an error."""
    if not (folder / _RESULTS).exists():
        return None
    if not (written := read_ledger(folder) or ledger.above(folder / _RESULTS)):
        # Results may be put in place by hand. Where a job ran and its record is gone, they are of nothing known.
        return None if (folder / _LOCK).exists() else {_RESULTS: files.file_digest(folder / _RESULTS)}
    stage = Path(written.name(folder))  # A stage of a job may have a folder without being a run.
    names = [name for name in sorted(written.files) if Path(name).is_relative_to(stage) and _is_an_output(name)]
    if (stage / _RESULTS).as_posix() not in names or not all((written.folder / name).exists() for name in names):
        return None
    return {name: written.intact_digest(name) for name in names if name != _RECORD}


def results(folder: Path) -> dict[str, Any] | None:
    """What a finished job reported, or None if it has not finished."""
    return files.read_json(folder / _RESULTS, "result") if outputs(folder) else None
