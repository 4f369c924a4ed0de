"""Run folders of version 1, which have no ledger and less of an identity. This works out what they lack."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from . import files, tensors
from .ledger import Ledger, is_inside, version_of

_POLICY = ("policy.safetensors", "returns.csv", "curve.png", "episode.gif", "key-frames.png")
#: What each job left when it finished.
_OUTPUTS = {
    "collect": ("dataset.json",),
    "train": ("encoder.safetensors",),
    "evaluate": ("rollouts.png",),
    "mbpo": _POLICY,
    "optimize": _POLICY,
    "td3": (*_POLICY, "td3.zip"),
}
_OF_A_DECODER = ("decoder/encoder.safetensors", "decoder/progress.safetensors", "decoder/results.json")
_OF_A_STUDY = (
    *(f"report/{name}.csv" for name in ("table", "metrics", "returns", "times", "ablations")),
    *("report/index.html", "report/figure-ablations.png", "jobs/times.json"),
)


def ledger(folder: Path, record: Mapping[str, Any]) -> Ledger:
    """A file counts as the run's only if the record or its own header says so. The rest are entered unproven."""
    found, job = Ledger(folder), record["job"]
    inputs = record["settings"].get("inputs", {})
    expected = [*_OUTPUTS.get(job, ()), *(f"inputs/{name}" for name in inputs)]
    possible = ["run.json", "results.json", "progress.safetensors"]
    possible += _matches(folder, "tensorboard/events.out.tfevents.*")
    if job == "train":
        found.parts = ["pretraining"]
    elif job == "evaluate":
        possible += [*_OF_A_DECODER, *_matches(folder, "decoder/tensorboard/events.out.tfevents.*")]
    elif job == "collect":
        count = max(3, -(-record["settings"].get("windows", 0) // 50))
        expected += [f"group-{index:05}.h5" for index in range(count)]
    elif job == "study":
        tasks = [path.parent.name for path in folder.glob("jobs/*/logs")]
        found.parts = [f"jobs/{task}" for task in tasks]
        possible += [*_OF_A_STUDY, *(f"report/figure-{k}-{t}.png" for t in tasks for k in ("curves", "key-frames"))]
    elif job == "study task":
        found.parts = [path.stem for path in folder.glob("logs/*.lock")]
        possible += [f"logs/{part}{suffix}" for part in found.parts for suffix in (".txt", ".lock")]
    has_finished = (folder / "results.json").exists()
    for name in filter(is_inside, [*expected, *possible]):
        if (path := folder / name).is_file():
            found.files[name] = [version_of(path)] if _is_proven(path, name, inputs) else []
        elif has_finished and name in expected:
            found.files[name] = []
    found.parts = list(filter(is_inside, found.parts))
    return found


def demo(folder: Path) -> Ledger:
    """The demo's own folder had no record. Only its stages had."""
    found = Ledger(folder)
    found.parts = [name for name in ("data", "diffsrl", "mbpo", "td3") if (folder / name / "run.json").exists()]
    if "td3" in found.parts and (folder / "curve.png").is_file():
        found.files["curve.png"] = []
    return found


def completed(record: Mapping[str, Any], wanted: Mapping[str, Any], inputs: Iterable[Path]) -> dict[str, Any]:
    """A record with what it lacks taken from the run that is wanted: the code, and the contents of a dataset that
    it knew only by its description."""
    settings = dict(record["settings"])
    for path in (path / "dataset.json" for path in inputs if (path / "dataset.json").is_file()):
        description = files.read_header(path, "dataset", path.read_bytes())
        if settings.get("dataset") == files.digest(json.dumps(description, sort_keys=True).encode()):
            settings["dataset"] = wanted["settings"].get("dataset")
    return {**record, "settings": settings, "code": wanted["code"]}


def _matches(folder: Path, pattern: str) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.glob(pattern)]


def _is_proven(path: Path, name: str, inputs: Mapping[str, str]) -> bool:
    if name.startswith("inputs/"):
        return files.file_digest(path) == inputs.get(path.name)
    if path.name == "progress.safetensors":  # Only a run has a use for one.
        with contextlib.suppress(ValueError):
            return bool(tensors.load(path, "progress"))
    return name == "run.json"
