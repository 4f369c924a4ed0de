"""Finding the material by the Gauss–Newton method, and how well the data determine it.

The slopes are differences between simulations in one batch, a tenth apart. Contact and tearing make the exact
gradient rough at a finer scale, and an interval needs the slope of every point, which one adjoint does not give.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from ...physics.material import SOFTEST, YIELD_STRAIN_LIMIT
from ...physics.resolution import Resolution
from ...physics.state import State
from ...support.threads import parallel_map
from ...tasks import bodies
from ...tasks.scene import MOST_SUBSTEPS
from ...tasks.task import Task
from . import surfaces
from .recordings import Experiment

#: The unknowns are the logarithms of E, of 1 / (1 − 2ν), of the yield stress, and of the two frictions.
NAMES = ("youngs_modulus", "poisson_ratio", "yield_stress", "floor_friction", "tool_friction")
#: How far each is thought to be from the guess. That restrains one which the data do not determine.
_PRIORS = np.array([1.5, 0.6, 2.0, 1.0, 1.0])
#: How far they are nudged for a slope, and moved at most in an iteration.
_NUDGE, _LONGEST_STEP = 0.1, 0.7
#: The search has at most so many particles, or two for each cell that the material fills.
_PARTICLES = 3000
ITERATIONS = 20
#: The answer is the mean for so many samples of the particles, and slopes are compared between so many of those.
_SAMPLES, _SAMPLES_FOR_SLOPES = 8, 3
#: In cells. An error that lies this way over the whole surface is allowed for, as no simulation is exact.
_MODEL_ERROR = 0.015


def values_of(unknowns: np.ndarray) -> np.ndarray:
    """In the order of `NAMES`, along the last axis."""
    values = np.exp(unknowns)
    values[..., 1] = (1 - 1 / values[..., 1]) / 2
    return values


class Estimate(NamedTuple):
    """`unknowns` and their standard `errors`; and the robust deviation of the points from the surface."""

    unknowns: np.ndarray
    errors: np.ndarray
    misfit: float


class Problem:
    """Simulations of the experiments with any material.

    Args:
        free: the indices of the unknowns to find. The others stay as the task has them.
    """

    def __init__(self, task: Task, experiments: Sequence[Experiment], free: list[int]) -> None:
        self.task, self.experiments, self.free = task, experiments, free
        modulus, ratio, stress = task.scene.material.values
        frictions = [task.scene.floor_friction, np.mean(task.scene.friction[1:])]
        self.guess = np.log([modulus, 1 / (1 - 2 * ratio), stress, *np.maximum(frictions, 0.01)])
        self._resolution = task.simulator.resolution
        self._simulator = task.simulator

    def allowed(self, unknowns: np.ndarray) -> np.ndarray:
        """The nearest that the simulator can take, with room to nudge them."""
        own, rounding = unknowns.copy(), 1e-3  # The task file gets five digits.
        own[1] = own[1].clip(0, np.log(25))
        stiffest = np.log(Resolution(self._resolution.cells, MOST_SUBSTEPS).stiffest)
        own[0] = own[0].clip(np.log(SOFTEST) + rounding, stiffest - own[1] - _NUDGE)
        own[2] = min(own[2], own[0] + np.log(YIELD_STRAIN_LIMIT / (1 + values_of(own)[1])) - rounding)
        own[3:] = own[3:].clip(np.log(0.01), np.log(9))  # From 10 the floor is of another kind.
        return np.where(np.isin(range(len(own)), self.free), own, unknowns)

    def simulate(self, unknowns: np.ndarray, samples: Sequence[int], even: bool = True) -> list[dict[int, np.ndarray]]:
        """For each experiment and each step that was seen, the particles (batch, n, 3) of each row of `unknowns`.

        Args:
            samples: the seed of each row's particles.
            even: spread them evenly, which gives a smooth surface. Otherwise they are drawn as the task's own are.
        """
        task, scene, values = self.task, self.task.scene, values_of(unknowns)
        if (stiffness := float(np.exp(unknowns[:, :2].sum(1)).max())) > self._resolution.stiffest:
            # Each time step is compiled anew, so leave room to grow.
            substeps = min(MOST_SUBSTEPS, Resolution.stable(scene.cells, 2 * stiffness).substeps)
            self._resolution = Resolution(scene.cells, substeps)
            finer = scene.model_copy(update={"substeps": substeps})
            self._simulator = finer.simulator(task.softness, task.dtype, task.device)
        starts = {each: self._particles(each, even) for each in set(samples)}
        friction = np.tile(scene.friction, (len(values), 1))
        for index, columns in ((3, slice(1)), (4, slice(1, None))):
            if index in self.free:
                friction[:, columns] = values[:, [index]]
        found, tensor = [], partial(torch.tensor, dtype=task.dtype, device=task.device)
        for experiment in self.experiments:
            points, seen = tensor(np.stack([starts[each] for each in samples])), {}
            tools = task.reset(tools=experiment.tools).tools.expand(len(values), -1)
            material = tensor(values[:, None, :3]).expand_as(points).contiguous()
            state = State.at_rest(points, tools, material=material, friction=tensor(friction))
            for step in range(len(experiment.actions) + 1):
                if step:
                    action = torch.from_numpy(experiment.actions[step - 1]).to(task.device)
                    state = self._simulator.step(state, action.expand(len(values), -1))
                if step in experiment.clouds:
                    seen[step] = state.points.double().numpy(force=True)
            found.append(seen)
        return found

    def _particles(self, sample: int, even: bool) -> np.ndarray:
        scene, n, r = self.task.scene, self.task.n_particles, self._resolution
        own = list(scene.bodies.values())
        if not even:
            return bodies.scattered(own, n, r, sample)[0]
        enough = min(n, max(_PARTICLES, round(2 * scene.volume * scene.cells**3)))
        points, _ = bodies.particles(own, enough, r, np.random.default_rng(sample))
        return points[points[:, np.ptp(points, axis=0).argmax()].argsort()]  # Neighbours then share a thread.

    def heights(self, unknowns: np.ndarray, samples: Sequence[int], even: bool = True) -> np.ndarray:
        """Of all observed points above each simulation's surface (batch, points), in cells. NaN if it diverged."""
        scene, simulated = self.task.scene, self.simulate(unknowns, samples, even)

        def of_env(env: int) -> np.ndarray:
            return np.concatenate(
                [
                    surfaces.heights(cloud, particles, scene.volume)
                    if np.isfinite(particles := seen[step][env]).all()
                    else np.full(len(cloud), np.nan)
                    for experiment, seen in zip(self.experiments, simulated, strict=True)
                    for step, cloud in experiment.clouds.items()
                ]
            )

        return scene.cells * np.stack(parallel_map(of_env, range(len(unknowns))))

    def slopes(self, unknowns: np.ndarray, sample: int) -> np.ndarray:
        """Of the heights, by each free unknown (free, points)."""
        nudges = _NUDGE * np.eye(len(unknowns))[self.free]
        up, down = np.split(self.heights(unknowns + np.vstack([nudges, -nudges]), [sample] * 2 * len(nudges)), 2)
        return np.nan_to_num((up - down) / (2 * _NUDGE))


def _spread(heights: np.ndarray) -> float:
    return max(1.48 * float(np.median(np.abs(heights - np.median(heights)))), 1e-3)


def _weights(heights: np.ndarray) -> np.ndarray:
    """Cauchy's, by which stray points hardly count."""
    return 1 / (1 + np.square((heights - np.median(heights)) / (3 * _spread(heights))))


def _noise(spread: float, weights: np.ndarray) -> float:
    """The variance of the points' mean height."""
    return spread**2 / weights.sum() + _MODEL_ERROR**2


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A sensor may see the surface a little too deep or too high everywhere, so that tells nothing."""
    return values - (values @ weights / weights.sum())[..., None]


def estimate(problem: Problem, report: Callable[[float], None]) -> Estimate:
    """`report` is told the misfit after each iteration."""
    unknowns, free = problem.allowed(problem.guess), problem.free
    if not np.isfinite(heights := problem.heights(unknowns[None], [0])[0]).all():
        raise ValueError("The simulation diverges with the task's own material; begin from a harder one.")
    for _ in range(ITERATIONS):
        weights, spread = _weights(heights), _spread(heights)
        slopes = _centred(problem.slopes(unknowns, 0), weights)
        holds = _noise(spread, weights) / _PRIORS[free] ** 2
        information = slopes * weights @ slopes.T / weights.sum() + np.diag(holds)
        pull = slopes * weights @ heights / weights.sum() + holds * (unknowns - problem.guess)[free]
        # From a bold step to a cautious one, all in one batch.
        trials = np.tile(unknowns, (5, 1))
        for trial, damping in zip(trials, np.trace(information) * np.array([1e-3, 1e-2, 0.1, 0.5, 3]), strict=True):
            step = -np.linalg.solve(information + damping * np.eye(len(free)), pull)
            trial[free] += 1.5 * step / max(1, 1.5 * np.abs(step).max() / _LONGEST_STEP)
            trial[:] = problem.allowed(trial)
        tried = np.vstack([heights, problem.heights(trials, [0] * len(trials))])
        costs = np.log1p(np.square((tried - np.median(tried, 1, keepdims=True)) / (3 * spread))).mean(1)
        trials = np.vstack([unknowns, trials])
        costs += np.square(trials - problem.guess)[:, free] @ holds / (3 * spread) ** 2
        best = int(np.nanargmin(costs))
        unknowns, heights = trials[best], tried[best]
        report(_spread(heights))
        if costs[best] > 0.999 * costs[0]:
            break
    return _refined(problem, unknowns)


def _refined(problem: Problem, unknowns: np.ndarray) -> Estimate:
    """One more step for each of several samples of particles like the task's. How those differ is part of the error."""
    heights = problem.heights(np.tile(unknowns, (_SAMPLES, 1)), range(_SAMPLES), even=False)
    heights = heights[np.isfinite(heights).all(1)]
    weights, spread, free = _weights(heights.mean(0)), _spread(heights.mean(0)), problem.free
    each = np.stack([_centred(problem.slopes(unknowns, sample), weights) for sample in range(_SAMPLES_FOR_SLOPES)])
    # Only what the slopes of different samples agree on is information. The rest is the simulation's own noise.
    total, count = each.sum(0), len(each)
    shared = (total * weights @ total.T - (each * weights @ each.swapaxes(1, 2)).sum(0)) / (count * (count - 1))
    strengths, directions = np.linalg.eigh(shared / weights.sum())
    noise, holds = _noise(spread, weights), _PRIORS[free] ** -2
    covariance = np.linalg.inv(directions * strengths.clip(0) @ directions.T / noise + np.diag(holds))
    pulls = heights * weights @ total.T / (count * weights.sum() * noise) + (unknowns - problem.guess)[free] * holds
    steps = -pulls @ covariance
    found, errors = unknowns.copy(), np.zeros(len(unknowns))
    found[free] += steps.mean(0) / max(1, np.abs(steps.mean(0)).max() / _LONGEST_STEP)
    errors[free] = np.sqrt(covariance.diagonal() + steps.var(0, ddof=1) * (1 + 1 / len(steps)))
    return Estimate(problem.allowed(found), errors, spread)
