"""The tools' path: their state at each step, in the task's units, as a CSV file and as the actions that follow it."""

import csv
import io
from pathlib import Path

import numpy as np

from ..physics.on_tensors import apply
from ..physics.terms import Tensor
from ..physics.tools import Tool
from ..storage import files
from ..support import limits
from .task import Task

PATH = "path.csv"
_PARTS = ("x", "y", "z", "qw", "qx", "qy", "qz")
#: How far a tool may be from its path: in widths of the world, or in a quaternion's parts.
_SLACK = 2e-4


def _columns(task: Task) -> list[str]:
    return [
        f"{name}_{part}"
        for name, placed in task.scene.tools.items()
        for part in (*_PARTS, *(f"gap{index or ''}" for index in range(len(placed.tool.joints))))
    ]


def write(path: Path, task: Task, states: np.ndarray) -> None:
    """`states` (steps + 1, k) are as they are observed."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["step", "time", *map(files.as_text_cell, _columns(task))])
    for step, state in enumerate(states):
        writer.writerow([step, *(f"{value:.7g}" for value in (step * task.units.step_duration, *state))])
    files.write_bytes(path, text.getvalue().encode())


def read(path: Path, task: Task) -> np.ndarray:
    """(steps + 1, k). A part that the file leaves out stays as the task starts it."""
    import pandas as pd  # It is slow to import.

    limits.file(path, "tool path", limits.CLOUD_FILE_BYTES)
    try:
        table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", dtype=str, index_col=False).dropna(
            how="all"
        )
        numbers = {
            str(name).strip().removeprefix("'").lower(): column.str.replace(",", ".").astype(float).to_numpy()
            for name, column in table.items()
        }
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} cannot be read as a table of numbers: {error}") from None
    columns, rows = _columns(task), np.arange(len(table))
    if unknown := [name for name in numbers if name not in ("step", "time", *columns)]:
        raise ValueError(f"{path} has a column {unknown[0]!r}; the task's are step, time, {', '.join(columns)}.")
    if len(table) < 2 or not all(np.isfinite(each).all() for each in numbers.values()):
        raise ValueError(f"{path} needs a row for the start and for each step, with a number in every cell.")
    for name, unit in (("step", 1), ("time", task.units.step_duration)):
        if name in numbers and np.abs((numbers[name] - numbers[name][0] * (name == "time")) / unit - rows).max() > 0.25:
            raise ValueError(f"{path}: {name} must rise by {unit:g} with each row, from the start on.")
    defaults = zip(columns, task.start_tools, strict=True)
    return np.stack([numbers.get(name, np.full(len(table), start)) for name, start in defaults], 1)


def actions(task: Task, states: np.ndarray) -> np.ndarray:
    """Those (steps, action), for `Task.step`, that take the tools along `states` (steps + 1, k)."""
    found, own = [], task.units.tools_inward(states, task.simulator.tools)
    for name, (tool, path) in zip(task.scene.tools, task.simulator.tools.each(own), strict=True):
        path = path.copy()
        path[:, 3:7] /= np.linalg.norm(path[:, 3:7], axis=1, keepdims=True)
        path[1:, 3:7] *= np.sign((path[1:, 3:7] * path[:-1, 3:7]).sum(1)).cumprod()[:, None]  # q and −q are one turn.
        taken, missed = _following(task, tool, path)
        if not (missed <= _SLACK).all():
            raise ValueError(
                f"'{name}' cannot follow its path at step {np.argmin(missed <= _SLACK) + 1}: that is beyond its "
                "action_scale or its bounds. Widen those in the task file."
            )
        found.append(taken)
    return np.hstack(found)


def _following(task: Task, tool: Tool, path: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By Newton's method, so that any tool's motion will do. Also gives how far each step misses."""
    size, r = len(tool.action_scale), task.simulator.resolution
    taken, nudges = np.zeros((len(path) - 1, size)), 1e-4 * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

    def substep(state: Tensor, action: Tensor) -> Tensor:
        return tool.advance(r, state, action)[0]

    miss = path[1:] - path[:-1]
    for _ in range(8 if size else 0):
        ends = np.repeat(path[:-1, None], len(nudges), 1)
        for _ in range(r.substeps):
            ends = apply(substep, ends, taken[:, None] + nudges)
        if np.abs(miss := path[1:] - ends[:, 0]).max() < 1e-7:
            break
        slopes = (ends[:, 1 : 1 + size] - ends[:, 1 + size :]) / 2e-4
        taken = (taken + (miss[:, None] @ np.linalg.pinv(slopes, 1e-6))[:, 0]).clip(-1, 1)
    return taken, np.abs(miss).max(1)
