"""The guess and the fit beside what was observed."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .. import pictures
from .estimation import Problem

_COLUMNS = 4


def write(path: Path, problem: Problem, fitted: np.ndarray) -> None:
    """Of the first experiment: each material from above, and from the side that shows more of it."""
    units, observed = problem.task.units, problem.experiments[0].clouds
    simulated = problem.simulate(np.stack([problem.allowed(problem.guess), fitted]), [0, 0])[0]
    steps = np.unique(np.array(list(observed))[np.linspace(len(observed) - 1, 0, _COLUMNS).round().astype(int)])
    every = units.outward(np.concatenate([each[1] for each in simulated.values()]))
    level, up = ((0, 1), 2) if units.z_up else ((0, 2), 1)
    views = {"above": level, "the side": (max(level, key=lambda axis: np.ptp(every[:, axis])), up)}
    margin = 0.15 * np.ptp(every, axis=0).max()
    limits = np.stack([every.min(0) - margin, every.max(0) + margin], 1)
    heights = [np.ptp(limits[b]) / np.ptp(limits[a]) for a, b in views.values() for _ in range(2)]
    figure = Figure((3 * len(steps) + 1, 2.7 * sum(heights) + 2), layout="constrained")
    table = figure.subplots(4, len(steps), squeeze=False, sharey="row", height_ratios=heights)
    rows = [(view, env, name) for view in views for env, name in enumerate(("Guess", "Fit"))]
    for line, (view, env, name) in zip(table, rows, strict=True):
        (a, b), unit = views[view], " (m)" * units.is_si
        for axes, step in zip(line, steps.tolist(), strict=True):
            clouds = {"Simulated": (simulated[step][env], 14, "#f0a070"), "Observed": (observed[step], 2, "#103070")}
            for label, (points, size, color) in clouds.items():
                axes.scatter(*units.outward(points)[:, [a, b]].T, size, color, label=label, linewidths=0)
            axes.set(xlim=limits[a], ylim=limits[b], aspect="equal", xlabel="xyz"[a] + unit if env else None)
            axes.set_title(f"{name}, step {step}, from {view}", fontsize="medium")
        line[0].set_ylabel("xyz"[b] + unit)
    figure.legend(
        *table[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False, markerscale=3
    )
    pictures.write_figure(path, figure)
