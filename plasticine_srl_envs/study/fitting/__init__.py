"""Fitting a task's material to observed clouds."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...storage import files, runs
from ...support.isolation import own_settings
from ...support.reporting import Reporter
from ...tasks import files as task_files
from ...tasks.task import Task
from ..recipes import Env, Recipe, Simulation
from . import estimation, picture
from .estimation import NAMES, Problem
from .recordings import Experiment, Recording

#: A value is not determined if its interval reaches further than this factor from it.
_VAGUE = 1.5


class Value(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float
    determined: bool


@dataclass(frozen=True)
class Fit:
    """
    Attributes:
        values: by their names, in the task's units.
        misfit: how far the observed points typically lie from the fitted surface, noise included.
    """

    values: dict[str, Value]
    misfit: float

    @property
    def undetermined(self) -> list[str]:
        return [name for name, each in self.values.items() if not each.determined]

    def __str__(self) -> str:
        lines = [f"{'':16}{'Fit':>10}   95% interval"]
        for name, (value, low, high, determined) in self.values.items():
            lines.append(f"{name:16}{value:>10.4g}   {low:.4g} to {high:.4g}{'   not determined' * (not determined)}")
        lines.append(f"The points lie about {self.misfit:.2g} from the fitted surface.")
        if self.undetermined:
            lines.append(f"The data do not determine {' or '.join(self.undetermined)}.")
        return "\n".join(lines)


def fit(
    task: str | os.PathLike[str],
    recordings: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    friction: bool = False,
    simulation: Simulation = Simulation(),
    overwrite: bool = False,
) -> Fit:
    """The material with which a task's simulation best matches some recordings. Its own is the first guess.

    Args:
        task: a built-in task's name, or a task file.
        recordings: a `Recording` or its folder, or a list of those.
        out: a folder for the results, the fitted task file and a picture.
        friction: find that of the floor and that of the tools too.
    """
    recipe, own = _recipe(os.fspath(task), simulation)
    given = recordings if isinstance(recordings, Sequence) and not isinstance(recordings, str) else [recordings]
    if not given:
        raise ValueError("fit needs at least one recording.")
    read = [each if isinstance(each, Recording) else Recording.read(each, own) for each in given]
    problem = Problem(own, [Experiment.of(each, own) for each in read], list(range(5 if friction else 3)))
    settings = {"recordings": [each.digest for each in problem.experiments], "friction": friction}
    opened: Any = contextlib.nullcontext()
    if out is not None:
        opened = recipe.open_run(Path(out).expanduser(), "fit", settings, overwrite, outputs=["task.yaml", "fit.png"])
    with opened as folder, own_settings(grad=False, device=own.device):
        if folder and (finished := runs.results(folder)):
            return Fit({name: Value(**each) for name, each in finished["values"].items()}, finished["misfit"])
        with Reporter("Fitting", estimation.ITERATIONS) as reporter:
            found = estimation.estimate(problem, lambda misfit: reporter.advance(misfit=misfit))
            reporter.finish()
        result = _result(problem, found)
        if folder:
            _write_task(folder, own, result)
            picture.write(folder / "fit.png", problem, found.unknowns)
            values = {name: each._asdict() for name, each in result.values.items()}
            runs.Progress(folder).finish({"values": values, "misfit": result.misfit})
    return result


def _recipe(task: str, simulation: Simulation) -> tuple[Recipe, Task]:
    variant = task_files.load(task).variant(1)
    if variant.varies or any(body.material for body in variant.scene.bodies.values()):
        raise ValueError("fit needs a task with one start and one material: no ranges, and no material in a body.")
    recipe = Recipe(task, Env(**vars(simulation)))
    return recipe, recipe.make().unwrapped.task


def _result(problem: Problem, found: estimation.Estimate) -> Fit:
    task, reach = problem.task, 1.96 * found.errors
    rows = estimation.values_of(found.unknowns + np.outer([0, -1, 1], reach))
    rows[:, [0, 2]] /= task.units.stress
    rows[:, 1] = rows[:, 1].clip(0, 0.48)
    values = {NAMES[i]: Value(*rows[:, i].tolist(), bool(reach[i] < np.log(_VAGUE))) for i in problem.free}  # type: ignore[call-arg]
    return Fit(values, found.misfit / task.scene.cells * task.units.size)


def _write_task(folder: Path, task: Task, result: Fit) -> None:
    """With copies of the files that it names."""
    values = {name: f"{each.value:.5g}" for name, each in result.values.items()}
    changes: dict[str, Any] = {"material": {name: values[name] for name in NAMES[:3]}, "substeps": "null"}
    if task.units.is_si:  # By itself it would change with the yield stress.
        changes["workspace"] = {"time_scale": repr(task.units.time_scale)}
    if "floor_friction" in values:
        tools = {name: {"friction": values["tool_friction"]} for name in task.scene.tools}
        changes |= {"floor_friction": values["floor_friction"], "tools": tools}
    with tempfile.TemporaryDirectory() as staging:
        task_files.copy(task.file, Path(staging), **changes)
        for path in Path(staging).iterdir():
            files.write_bytes(folder / path.name, path.read_bytes())
