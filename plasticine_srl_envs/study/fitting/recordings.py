"""What `fit` is given: where the tools went, and clouds that were seen on the way."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...pointcloud.arrays import as_tensor, check_cloud
from ...pointcloud.files import SUFFIXES, read_array
from ...support import limits
from ...tasks import paths
from ...tasks.paths import PATH
from ...tasks.task import Task
from . import surfaces

#: Of a recording's clouds, and of each one's points, so many are used.
_MOST_CLOUDS, _MOST_POINTS = 12, 1200
#: A point within this many cells of the floor may be the table's.
_FLOOR = 0.5


@dataclass(frozen=True, eq=False)
class Recording:
    """An experiment that begins from the task's bodies at rest. All is in the task's units.

    Attributes:
        tools: their state at the start and after each step (steps + 1, k), as in an observation.
        clouds: by the number of steps after which it was seen, each cloud (m, 3) of the material, or its file.
    """

    tools: Any
    clouds: Mapping[int, Any]

    @classmethod
    def read(cls, folder: str | os.PathLike[str], task: Task) -> "Recording":
        """From a folder with `path.csv`, and a cloud file for each step that was seen, such as `cloud-12.ply`."""
        folder, clouds = Path(folder).expanduser(), dict[int, Path]()
        tools = paths.read(folder / PATH, task)
        for path in sorted(folder.iterdir()):
            if path.suffix.lower() in SUFFIXES and path.name != PATH and not path.name.startswith("."):
                if not (named := re.fullmatch(r"\D*(\d+)\D*", path.stem)):
                    raise ValueError(f"{path} needs one number in its name, that of its step, as in cloud-12.ply.")
                if (step := int(named[1])) in clouds:
                    raise ValueError(f"{clouds[step]} and {path.name} are both of step {step}; merge them.")
                clouds[step] = path
        return cls(tools, clouds)


class Experiment(NamedTuple):
    """A recording as the fit uses it: `tools` at the start, and `actions` and `clouds` in the simulator's terms."""

    tools: np.ndarray
    actions: np.ndarray
    clouds: dict[int, np.ndarray]

    @classmethod
    def of(cls, recording: Recording, task: Task) -> "Experiment":
        tools = as_tensor("tools", recording.tools).double().numpy(force=True)
        if tools.ndim != 2 or len(tools) < 2 or tools.shape[1] != task.tools_size:
            raise ValueError(f"tools must have shape (steps + 1, {task.tools_size}), not {tools.shape}.")
        steps = sorted(limits.count("A cloud's step", each, len(tools) - 1, 0) for each in recording.clouds)
        if not any(steps):
            raise ValueError("A recording needs a cloud from after the start, in a file such as cloud-12.ply.")
        chosen = np.unique(np.array(steps)[np.linspace(len(steps) - 1, 0, _MOST_CLOUDS).round().astype(int)]).tolist()
        clouds = {step: _cloud(step, recording.clouds[step], task) for step in chosen}
        return cls(tools[0], paths.actions(task, tools[: steps[-1] + 1]), clouds)

    @property
    def digest(self) -> str:
        arrays = (self.tools, self.actions.round(6), np.array(list(self.clouds)), *self.clouds.values())
        return hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest()[:16]


def _cloud(step: int, given: Any, task: Task) -> np.ndarray:
    is_file = isinstance(given, str | os.PathLike)
    name = os.fspath(given) if is_file else f"The cloud of step {step}"
    array = read_array(Path(given).expanduser()) if is_file else as_tensor(name, given).double().numpy(force=True)
    points = task.units.inward(np.unique(check_cloud(name, array), axis=0))
    points = points[((points > [0, _FLOOR / task.scene.cells, 0]) & (points < 1)).all(1)]
    if len(points) < 30:
        raise ValueError(f"{name} has only {len(points)} points in the world and above its floor; check its units.")
    points = np.random.default_rng(0).permutation(points)[: 2 * _MOST_POINTS]
    return surfaces.outer(points, task.units.inward(task.start_points), task.scene.volume)[:_MOST_POINTS]
