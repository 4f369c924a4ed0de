"""Reading task files, the built-in ones and the user's alike."""

import functools
import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import ValidationError

from ..support import limits
from .names import TASKS
from .scene import Scene, suggestion

VERSION = 1
_MOST_VARIANTS = 100
_MOST_VALUES = 200_000


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and dicts; the schema then reads numbers, so `5e3` is one and `010` is ten."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.construct_scalar(key_node)).lower()
            if key in mapping:
                raise yaml.MarkedYAMLError(None, None, f"the key '{key}' is repeated; keep one", key_node.start_mark)
            mapping[key] = self.construct_object(value_node, deep)
        return mapping


@dataclass(frozen=True, eq=False)
class TaskFile:
    """A task, with a scene for each variant.

    Attributes:
        identity: what datasets and checkpoints remember. A built-in task's is its name; a user's
            also has a digest of its material, bodies and tools.
    """

    name: str
    identity: str
    scenes: tuple[Scene, ...]
    path: Path

    @property
    def is_built_in(self) -> bool:
        return self.identity == self.name

    def scene(self, variant: object) -> Scene:
        return self.scenes[limits.count(f"The variant of {self.name}", variant, len(self.scenes)) - 1]


def load(task: str | os.PathLike[str]) -> TaskFile:
    """A built-in task by its name or Gymnasium id, in any case, or the user's by its path."""
    text = os.fspath(task)
    for name in TASKS:
        if text.lower() in (name.lower(), f"plasticine{name}-v0".lower()):
            return _built_in(name)
    path = Path(text).expanduser()
    if not (path.suffix or path.is_file()):
        raise ValueError(f"Unknown task '{text}'; {suggestion(text, TASKS)} A task file's path works too.")
    name, scenes = _read(path)
    return TaskFile(name, f"{name}-{_digest(scenes[0])}", scenes, path)


@functools.cache
def _built_in(name: str) -> TaskFile:
    path = Path(str(resources.files("plasticine_srl_envs.assets") / "tasks" / f"{name.lower()}.yaml"))
    return TaskFile(name, name, _read(path)[1], path)


def _digest(scene: Scene) -> str:
    """Defaults are left out, so that it survives new keys in the format."""
    content = scene.model_dump(exclude={"target", "camera", "bodies"}, exclude_defaults=True)
    content["bodies"] = [body.sample(8, np.random.default_rng(0)).round(6).tolist() for body in scene.bodies.values()]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def _parse(path: Path) -> dict[str, Any]:
    limits.file(path, "task file", limits.TASK_FILE_BYTES)
    try:
        document = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; indent with spaces" if "\\t" in str(error.problem) else ""
        raise ValueError(f"{path}: line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError(f"{path} is not YAML text; save it as UTF-8.") from None
    if not isinstance(document, dict):
        raise ValueError(f"{path} is not a task file; it needs the keys bodies, tools and target.")
    pending = [document]
    for value in pending:  # Aliases can make a small file stand for an enormous one.
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        limits.count(f"{path}: the number of values", len(pending), _MOST_VALUES)
    return document


def _read(path: Path) -> tuple[str, tuple[Scene, ...]]:
    document = _parse(path)
    if (version := document.pop("version", str(VERSION))) not in (str(VERSION), f"{VERSION}.0"):
        raise ValueError(f"{path}: version: this release reads version {VERSION}, not {version}; upgrade the package.")
    name, variants = str(document.pop("name", path.stem)), document.pop("variants", [{}])
    if not (isinstance(variants, list) and all(isinstance(changes, dict) for changes in variants)):
        raise ValueError(f"{path}: variants: must be a list, with the keys that each variant changes.")
    limits.count(f"{path}: variants: their number", len(variants), _MOST_VARIANTS)
    scenes = []
    for number, changes in enumerate(variants, 1):
        try:
            scenes.append(Scene.model_validate(_merge(document, changes), context={"folder": path.absolute().parent}))
        except ValidationError as error:
            where = f"variant {number}: " if len(variants) > 1 else ""
            raise ValueError(f"{path}: {where}{explain(error)}") from None
    return name, tuple(scenes)


def _merge(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def explain(error: ValidationError) -> str:
    """The first fault, as one line: the key, and what to do."""
    fault = error.errors()[0]
    keys = [str(key) for index, key in enumerate(fault["loc"]) if (index, key) != (2, "tool")]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        message = "has too few values" if isinstance(fault["loc"][-1], int) else "is missing; add it"
        keys = keys[:-1] if isinstance(fault["loc"][-1], int) else keys
    elif fault["type"] in ("dict_type", "model_type"):
        message = "must be 'name: value' entries, not a list or a single value"
    elif fault["type"] == "tuple_type":
        message = "must be a list in brackets, such as [0.5, 0.1, 0.5]"
    elif fault["type"] != "value_error" and isinstance(fault["input"], str | int | float):
        message += f", not {fault['input']!r:.40}"
    return ": ".join(filter(None, [".".join(keys), message]))


def copy(task: TaskFile, folder: Path) -> Path:
    """Write a task, and the files that it names, into a folder. Returns the new task file."""

    def relocate(value: Any) -> Any:
        if isinstance(value, list):
            return [relocate(item) for item in value]
        if not isinstance(value, Mapping):
            return value
        return {
            key: bring(item) if key == "file" and isinstance(item, str) else relocate(item)
            for key, item in value.items()
        }

    def bring(name: str) -> str:
        source = task.path.parent / Path(name).expanduser()
        copied = f"{hashlib.sha256(name.encode()).hexdigest()[:8]}-{source.name}"
        shutil.copyfile(source, folder / copied)
        return copied

    document = {"version": VERSION, "name": task.name} | relocate(_parse(task.path))
    (path := folder / "task.yaml").write_text(yaml.safe_dump(document, sort_keys=False), encoding="utf-8")
    return path
