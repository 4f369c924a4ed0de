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

from ..support import limits
from .names import RANDOM_TASKS, TASKS
from .scene import Scene
from .sections import suggestion
from .variants import Variant

VERSION = 1
_MOST_VARIANTS = 100
_NULL = ("null", "~")
_MOST_VALUES = 200_000
_BUILT_IN = (*TASKS, *RANDOM_TASKS)


class _Loader(yaml.BaseLoader):
    """Builds only strings, lists and dicts; the schema then reads numbers, so `5e3` is one and `010` is ten."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = str(self.construct_scalar(key_node)).lower()
            if key in mapping:
                raise yaml.MarkedYAMLError(None, None, f"the key '{key}' is repeated; keep one", key_node.start_mark)
            mapping[key] = self.construct_object(value_node, deep)
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:  # An earlier one wins.
            if not isinstance(other, dict):
                raise yaml.MarkedYAMLError(None, None, "<< merges only 'name: value' entries", node.start_mark)
            mapping = other | mapping
        return mapping


@dataclass(frozen=True, eq=False)
class TaskFile:
    """A task, with its variants.

    Attributes:
        document: what the file says.
        path: of the file, or None for a task that was given as a dict.
    """

    name: str
    variants: tuple[Variant, ...]
    document: dict[str, Any]
    path: Path | None
    is_built_in: bool = False

    @functools.cached_property
    def identity(self) -> str:
        """What datasets, checkpoints and policies remember. A built-in task's is its name; a user's has a digest too.

        A task that varies is known by its name and its tools alone, so that it stays the same with other ranges.
        """
        if self.is_built_in:
            return self.name
        first = self.variants[0]
        if not first.varies:
            return f"{self.name}-{_world_digest(first.scene)}{_digest([_tools(first.scene), _bodies(first.scene)])}"
        if self.name in RANDOM_TASKS and _tools(first.scene) == _tools(_built_in(self.name).scenes[0]):
            return self.name
        return f"{self.name}-{_digest(_tools(first.scene))}"

    @property
    def scenes(self) -> tuple[Scene, ...]:
        return tuple(variant.scene for variant in self.variants)

    def variant(self, number: object) -> Variant:
        return self.variants[limits.count(f"The variant of {self.name}", number, len(self.variants)) - 1]

    def scene(self, variant: object) -> Scene:
        return self.variant(variant).scene


def load(task: str | os.PathLike[str] | Mapping[str, Any]) -> TaskFile:
    """A built-in task by its name or Gymnasium id, in any case; the user's by its path; or what a file would say."""
    if isinstance(task, Mapping):
        return _read(_from_python(task), None)
    if not isinstance(task, str | os.PathLike):
        raise ValueError(f"task must be a name, a task file's path or a dict, not {task!r:.60}.")
    text = os.fspath(task)
    for name in _BUILT_IN:
        if text.lower() in (name.lower(), f"plasticine{name}-v0".lower()):
            return _built_in(name)
    path = Path(text).expanduser()
    if not (path.suffix or path.is_file()):
        raise ValueError(f"Unknown task '{text}'; {suggestion(text, _BUILT_IN)} A task file's path works too.")
    return _read(_parse(path), path)


@functools.cache
def _built_in(name: str) -> TaskFile:
    path = Path(str(resources.files("plasticine_srl_envs.assets") / "tasks" / f"{name.lower()}.yaml"))
    return _read(_parse(path), path, is_built_in=True)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def _world_digest(scene: Scene) -> str:
    """Defaults are left out, so that it survives new keys in the format."""
    moves = {"cells", "substeps", "material", "gravity", "floor_friction", "tools", "reference_particles"}
    content = scene.model_dump(include=moves, exclude_defaults=True)
    content["bodies"] = [body.sample(8, np.random.default_rng(0)).round(6).tolist() for body in scene.bodies.values()]
    return _digest(content | ({"units": vars(scene.units)} if scene.units.is_si else {}))


def _tools(scene: Scene) -> list[Any]:
    """In order. A shape is known by its distances too, since a class of the user's may change under its name."""
    around = np.random.default_rng(0).uniform(-0.2, 0.2, (16, 3))
    tools = []
    for name, placed in scene.tools.items():
        tool = placed.tool
        distances = placed.model_copy(update={"position": (0, 0, 0), "quaternion": (1, 0, 0, 0)}).distances(around)
        tools.append([name, type(tool).__name__, tool.action_scale, distances.round(6).tolist()])
    units = scene.units
    return tools + [[units.size, units.center, units.z_up]] * units.is_si


def _bodies(scene: Scene) -> list[Any]:
    return [
        [body.share, body.material, body.outline.round(6).tolist(), round(body.volume(), 9)]
        for body in scene.bodies.values()
    ]


def _from_python(task: Mapping[str, Any]) -> dict[str, Any]:
    """A dict, as if it had been read from a file."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not (isinstance(value, Mapping) or hasattr(value, "tolist")):
            raise ValueError(f"task: {value!r:.60} is not a number, a string, a list or a dict.")
        return dict(value) if isinstance(value, Mapping) else value.tolist()

    text = json.dumps(task, default=plain, ensure_ascii=False)
    limits.count("task: its length as text", len(text), limits.TASK_FILE_BYTES)
    return _document(text, "task")


def _parse(path: Path) -> dict[str, Any]:
    return _document(limits.file(path, "task file", limits.TASK_FILE_BYTES).read_bytes(), str(path))


def _document(text: str | bytes, source: str) -> dict[str, Any]:
    try:
        document = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = "; indent with spaces" if "\\t" in str(error.problem) else ""
        raise ValueError(f"{source}: line {line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise ValueError(f"{source} is not YAML text; save it as UTF-8.") from None
    if not isinstance(document, dict):
        raise ValueError(f"{source} is not a task file; it needs the keys bodies and tools.")
    pending = [document]
    for value in pending:  # Aliases can make a small file stand for an enormous one.
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        limits.count(f"{source}: the number of values", len(pending), _MOST_VALUES)
    return document


def _read(document: dict[str, Any], path: Path | None, is_built_in: bool = False) -> TaskFile:
    source, common = path or "task", dict(document)
    if (version := common.pop("version", str(VERSION))) not in (str(VERSION), f"{VERSION}.0"):
        raise ValueError(
            f"{source}: version: this release reads version {VERSION}, not {version}; upgrade the package."
        )
    name, changes = str(common.pop("name", path.stem if path else "task")), common.pop("variants", [{}])
    if not (isinstance(changes, list) and all(isinstance(each, dict) for each in changes)):
        raise ValueError(f"{source}: variants: must be a list, with the keys that each variant changes.")
    limits.count(f"{source}: variants: their number", len(changes), _MOST_VARIANTS)
    variants = []
    for number, own in enumerate(changes, 1):
        try:
            variants.append(Variant(_merge(common, own), path.absolute().parent if path else Path.cwd()))
            if not is_built_in:  # The tests check those.
                variants[-1].check()
        except ValueError as error:
            raise ValueError(f"{source}: {f'variant {number}: ' if len(changes) > 1 else ''}{error}") from None
    return TaskFile(name, tuple(variants), document, path, is_built_in)


def _merge(base: Any, changes: Any) -> Any:
    """A key whose value is null is left out."""
    if not isinstance(changes, dict):
        return changes
    merged = base | changes if isinstance(base, dict) else changes
    own = base if isinstance(base, dict) else {}
    return {key: _merge(own.get(key), value) for key, value in merged.items() if value not in _NULL}


def copy(task: TaskFile, folder: Path, **changes: Any) -> Path:
    """Write a task, with `changes` to its keys, and the files that it names into a folder. Returns the new file."""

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
        source = task.variants[0].folder / Path(name).expanduser()
        copied = f"{hashlib.sha256(name.encode()).hexdigest()[:8]}-{source.name}"
        shutil.copyfile(source, folder / copied)
        return copied

    document = {"version": VERSION, "name": task.name} | relocate(
        _merge(task.document, changes) if changes else task.document
    )
    (path := folder / "task.yaml").write_text(yaml.safe_dump(document, sort_keys=False), encoding="utf-8")
    return path
