"""Collecting a dataset from random actions and from the iterates of trajectory optimisation."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..agents import TrajectoryOptimizer
from ..agents.chain import Chain
from ..agents.rollout import Rollout, roll_out
from ..storage import datasets, runs
from ..storage.datasets import Episode
from ..support import limits
from ..support.reporting import Reporter
from ..tasks.names import EPISODE_STEPS
from ..tasks.task import GRID_WEIGHT, Task
from .recipes import Env, Recipe, Simulation

WINDOW_STEPS = 7
_WINDOWS_IN_EPISODE = 10
_EPISODES_IN_GROUP = 5
_WINDOWS_IN_GROUP = _WINDOWS_IN_EPISODE * _EPISODES_IN_GROUP
#: Each optimisation aims at a variant's target moved by up to this many cells, so that no two are alike.
_TARGET_SHIFT = 3
#: Actions are optimised with at most this many particles, which is several times faster, and then replayed.
PLANNING_PARTICLES = 1024


@dataclass(frozen=True, kw_only=True)
class Collection:
    """What to collect."""

    windows: int = 6000
    """Stretches of 7 steps, rounded up to a multiple of 50 and to at least 150. The default takes 6 GB of disk."""
    iterations: int = 20
    """Of each trajectory optimisation, five of which are kept."""
    seed: int = 0


def plan(windows: int) -> list[dict[str, str]]:
    """Each group's source and split: 30% random, and 10:1:1 by group."""
    count = max(3, -(-limits.count("windows", windows, 5_000_000) // _WINDOWS_IN_GROUP))
    random, held_out = round(0.3 * count), max(1, round(count / 12))
    splits = ["train"] * count
    for index in range(held_out):
        end = (index + 1) * count // held_out
        splits[end - 2 : end] = "validation", "test"
    return [{"source": "random" if i < random else "optimised", "split": split} for i, split in enumerate(splits)]


def collect(
    task: str,
    out: Path,
    settings: Collection = Collection(),
    simulation: Simulation = Simulation(),
    overwrite: bool = False,
) -> Path:
    """Write a dataset over all of a task's variants, a group of episodes at a time."""
    limits.count("iterations", settings.iterations, least=_EPISODES_IN_GROUP)
    limits.count("seed", settings.seed, least=0)
    groups, recipe = plan(settings.windows), Recipe(task, Env(**dataclasses.asdict(simulation)))
    first: Task = recipe.make().unwrapped.task
    variants = [variant for variant, scene in enumerate(first.file.scenes, 1) if scene.moves_like(first.scene)]
    with recipe.open_run(out, "collect", dataclasses.asdict(settings), overwrite) as folder:
        description = {
            "task": first.file.identity,
            "n_particles": first.n_particles,
            "particle_mass": first.particle_mass,
            "softness": first.softness,
            "world": first.scene.world_as_written(),
            "camera": first.scene.camera.model_dump(),
            "volume": first.scene.volume,
            "variants": variants,
            "window_steps": WINDOW_STEPS,
            "collection": dataclasses.asdict(settings),
            "groups": groups,
        }
        datasets.write_description(folder, description)
        missing = [index for index in range(len(groups)) if not datasets.group_path(folder, index).exists()]
        with Reporter("Collecting", len(groups), len(groups) - len(missing), folder) as reporter:
            for index in missing:
                rng, variant = np.random.default_rng([settings.seed, index]), variants[index % len(variants)]
                own: Task = recipe.make(variant=variant).unwrapped.task
                is_random = groups[index]["source"] == "random"
                plans = _random(own, rng) if is_random else _optimised(recipe, own, settings.iterations, rng)
                rollouts = [_play(own, actions) for actions in plans]
                sound = [rollout for rollout in rollouts if len(rollout.actions) == EPISODE_STEPS]
                datasets.write_group(folder, index, [_episode(rollout, first, rng) for rollout in sound])
                reporter.advance(**{"return": max(rollout.returns.item() for rollout in rollouts)})
        dataset = datasets.Dataset(folder)
        runs.Progress(folder).finish({split: len(dataset.windows(split)) for split in datasets.SPLITS})
    return folder


def _play(task: Task, actions: Sequence[Tensor] | Tensor) -> Rollout:
    return roll_out(Chain(task, 1, len(actions), ()), lambda step, _: actions[step].float())


def _random(task: Task, rng: np.random.Generator) -> Iterator[Tensor]:
    """Each action is held for up to 15 steps; drawn afresh at every step, they would seldom reach the material."""
    for _ in range(_EPISODES_IN_GROUP):
        draws = rng.uniform(-1, 1, (EPISODE_STEPS, 1, task.action_size)).astype(np.float32)
        yield torch.from_numpy(draws.repeat(rng.integers(1, 16, EPISODE_STEPS), 0)[:EPISODE_STEPS])


def _optimised(recipe: Recipe, task: Task, iterations: int, rng: np.random.Generator) -> Iterator[list[Tensor]]:
    n = min(task.n_particles, PLANNING_PARTICLES)
    shift = rng.integers(-_TARGET_SHIFT, _TARGET_SHIFT + 1, 3) * [1, 0, 1]
    mass, target = task.particle_mass * (task.n_particles / n), ndimage.shift(task.target.mass, shift, order=0)
    env = recipe.make(variant=task.variant, n_particles=n, particle_mass=mass, target=target)
    optimizer = TrajectoryOptimizer(env, seed=int(rng.integers(2**31)), learning_rate=0.1, spread=0.1)
    for count in np.diff(np.linspace(0, iterations, _EPISODES_IN_GROUP + 1).round()):
        if rollout := optimizer.learn(int(count)).rollout:
            yield rollout.actions


def _episode(rollout: Rollout, first_variant: Task, rng: np.random.Generator) -> Episode:
    losses = torch.cat([GRID_WEIGHT * (loss.density + loss.sdf) for loss in map(first_variant.loss, rollout.states)])
    starts = sorted(rng.choice(EPISODE_STEPS - WINDOW_STEPS + 1, _WINDOWS_IN_EPISODE, replace=False).tolist())
    return Episode(rollout.states, torch.cat(rollout.actions), losses, starts)
