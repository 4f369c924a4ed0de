"""Run folders: what a job was asked to do, how far it has got, and its results."""

import contextlib
import json
import platform
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock

from ..support import limits
from . import files, tensors

_RECORD, _PROGRESS, _LOCK = "run.json", "progress.safetensors", ".lock"
_PACKAGES = ("plasticine-srl-envs", "gymnasium", "numpy", "scipy", "stable-baselines3", "taichi", "torch")
#: All that jobs write. Overwriting removes these and nothing else.
_OURS = (
    *("inputs", "tensorboard", "pretraining", "decoder", "dataset.json", "group-?????.h5", "results.json"),
    *("returns.csv", "curve.png", "rollouts.png", "episode.gif", "key-frames.png", "td3.zip"),
    *("encoder.safetensors", "policy.safetensors", _PROGRESS, _RECORD),
)
_OURS_IN_A_STUDY = ("jobs", "report")


def read_record(folder: Path) -> dict[str, Any]:
    """A run's "job", "settings" and "versions"."""
    path = limits.file(folder / _RECORD, "run record")
    return files.read_header(path, "run", path.read_bytes())


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in new | old:
            if name != "device":  # A run may go on wherever there is room for it.
                yield from _differences(old.get(name), new.get(name), name)
    elif old != new:
        yield f"{key} was {old!r}, now {new!r}"


@contextlib.contextmanager
def open_run(
    folder: Path, job: str, settings: Mapping[str, Any], overwrite: bool = False, inputs: Iterable[Path | None] = ()
) -> Iterator[Path]:
    """Claim a folder for a job. A run there with the same settings goes on; anything else is left alone.

    Args:
        overwrite: first remove the run that is there, unless one of the job's `inputs` is in it.
    """
    for path in filter(None, inputs):
        if overwrite and Path(path).resolve().is_relative_to(folder.resolve()):
            raise FileExistsError(f"--overwrite would delete {path}, which this job reads; choose another --out.")
    wanted = json.loads(json.dumps({"job": job, "settings": settings}, default=str))
    is_ours = (folder / _RECORD).exists() or (folder / _LOCK).exists()
    if folder.exists() and not is_ours and (folder.is_file() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} holds other files; choose a new or empty folder for --out.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"Another process is writing to {folder}; wait for it, or choose another --out."
        ) from None
    try:
        if overwrite:
            patterns = (*_OURS_IN_A_STUDY, *_OURS) if job == "study" else _OURS
            for path in (path for pattern in patterns for path in folder.glob(pattern)):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        if not (folder / _RECORD).exists():
            versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in _PACKAGES}
            files.write_json(folder / _RECORD, files.header("run", wanted | {"versions": versions}))
        record = read_record(folder)
        if changes := list(_differences({key: record[key] for key in wanted}, wanted)):
            raise FileExistsError(
                f"{folder} holds a run with other settings ({'; '.join(changes[:3])}). "
                "Choose another --out, or add --overwrite to replace it."
            )
        yield folder
    finally:
        lock.release()


class Progress:
    """A job's whole state, saved as often as costs a twentieth of the time and no oftener than every few seconds."""

    shortest_interval = 5.0

    def __init__(self, folder: Path) -> None:
        self._path, self._due = folder / _PROGRESS, time.monotonic() + self.shortest_interval

    def load(self) -> dict[str, Any] | None:
        return tensors.load(self._path, "progress") if self._path.exists() else None

    def save_if_due(self, state: Callable[[], Mapping[str, Any]]) -> None:
        if (start := time.monotonic()) >= self._due:
            tensors.save(self._path, "progress", state())
            self._due = start + self.shortest_interval * max(1, 4 * (time.monotonic() - start))

    def finish(self, results: Mapping[str, Any]) -> None:
        """Record that the job is done, after which its state is no longer needed."""
        files.write_json(self._path.with_name("results.json"), results)
        self._path.unlink(missing_ok=True)


def results(folder: Path) -> dict[str, Any] | None:
    """What a finished job reported, or None if it has not finished."""
    path = folder / "results.json"
    return json.loads(path.read_bytes()) if path.exists() else None
