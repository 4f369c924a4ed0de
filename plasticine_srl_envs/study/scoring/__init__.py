"""Scoring an encoder on a random task, beside the stored rows of the shipped methods and of the controls."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from ...storage import runs
from ...tasks import files as task_files
from ...tasks.names import RANDOM_TASKS
from ..recipes import Recipe
from . import measuring, result, stored, subject
from .result import FILES, Score

__all__ = ["FILES", "Score", "has_rows", "measure_in", "score"]


def has_rows(task: task_files.TaskFile) -> bool:
    return task.is_built_in and task.name in RANDOM_TASKS


def score(
    wrapper: Any,
    task: str = "RandomRope",
    out: str | os.PathLike[str] | None = None,
    *,
    name: str | None = None,
    network: str | None = None,
    any_task: bool = False,
    overwrite: bool = False,
) -> Score:
    """Measure how well policies do on an encoder, and what can be read from its latent. It needs no dataset.

    Example:
        >>> class Moments(LatentObservation):
        ...     def encode(self, points):
        ...         return torch.cat([points.mean(1), points.std(1)], -1)
        >>> print(score(Moments, task="RandomRope"))

    Args:
        wrapper: a wrapper's class, or any function from an env to a wrapped env; a checkpoint or its run folder; a
            shipped method's or a control's name; or module:Class.
        out: a folder for the result's `save`.
        name: of its row.
        network, any_task: as for `LearnedObservation`, with a checkpoint or a shipped name.
    """
    file = task_files.load(task)
    if not has_rows(file):
        raise ValueError(
            f"Encoders are scored on {', '.join(RANDOM_TASKS)}, where a policy has to look and rows are stored to "
            f"compare with; not on {task}."
        )
    if out is not None:
        result.check_free(Path(out), overwrite)
    own_name, wrap = subject.resolve(wrapper, file.name, network, any_task)
    own = measuring.measure(name or own_name, wrap, file.name)
    rows, env = dict(stored.rows(file.name)), Recipe(file.name).make()
    for key, row in rows.items():  # Times compare only if they are from one machine.
        other = subject.Subject(subject.resolve(stored.source(key, file.name), file.name)[1], env)
        rows[key] = dataclasses.replace(row, milliseconds=measuring.cost(other, env.unwrapped.task)[1])
    found = Score(file.name, own, rows)
    if out is not None:
        found.save(out, overwrite)
    return found


def measure_in(recipe: Recipe, out: Path) -> None:
    """As a run, whose results are the row of the recipe's encoder."""
    assert recipe.observation
    with recipe.open_run(out, "score row", {}, overwrite=False):
        if not runs.results(out):
            runs.Progress(out).finish(measuring.measure(out.name, recipe.observation.wrap, recipe.task).record())
