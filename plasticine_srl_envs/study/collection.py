"""Collecting a dataset from random actions and from the iterates of trajectory optimisation."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..agents import TrajectoryOptimizer
from ..agents.chain import Chain
from ..agents.rollout import Rollout, roll_out
from ..physics.state import CONSTANT
from ..storage import datasets, runs
from ..storage.datasets import Episode
from ..support import devices, footprints, limits, memory
from ..support.reporting import Reporter
from ..tasks.task import Task
from . import splits
from .recipes import Env, Recipe, Simulation

WINDOW_STEPS = 7
#: Of the density and sdf losses, in the value that a dataset stores for each frame.
_GRID_WEIGHT = 10.0
#: How often a held-out group is drawn, at most, for it to have enough clouds that training has not.
_DRAWS = 6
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
    """Of each trajectory optimisation, up to five of which are kept."""
    seed: int = 0


def collect(
    task: str,
    out: Path,
    settings: Collection = Collection(),
    simulation: Simulation = Simulation(),
    overwrite: bool = False,
) -> Path:
    """Write a dataset over all of a task's variants, a group of episodes at a time."""
    limits.count("iterations", settings.iterations, least=splits.EPISODES_IN_GROUP)
    limits.count("seed", settings.seed, least=0)
    splits.episodes(settings.windows)
    recipe = Recipe(task, Env(**dataclasses.asdict(simulation)))
    n = limits.count("n_particles", recipe.env.n_particles, limits.PARTICLES)
    device = devices.resolve(simulation.device)
    memory.require("Collecting", "n_particles", n, lambda n: footprints.collection(n, settings.windows), device)
    first: Task = recipe.make().unwrapped.task
    limits.count("For collecting, the task's episode_steps", first.episode_steps, least=WINDOW_STEPS)
    if not first.has_target:
        raise ValueError("Collecting optimises actions toward the task's target, and this task has none.")
    variants = [variant for variant, scene in enumerate(first.file.scenes, 1) if scene.moves_like(first.scene)]
    groups = splits.plan(settings.windows, variants)
    outputs = ["dataset.json", *(datasets.group_path(out, index).name for index in range(len(groups)))]
    with recipe.open_run(out, "collect", dataclasses.asdict(settings), overwrite, outputs=outputs) as folder:
        if runs.results(folder):
            datasets.Dataset(folder)  # A damaged one is an error.
            return folder
        if not (folder / "dataset.json").exists():
            if runs.is_version_1(folder) and any(folder.glob("group-*.h5")):
                raise ValueError(
                    f"{folder / 'dataset.json'} is missing, and an earlier release laid out the groups; "
                    "add --overwrite to collect anew."
                )
            plan = {"variants": variants, "collection": dataclasses.asdict(settings), "groups": groups}
            datasets.write_description(folder, describe(first) | plan)
        # A dataset goes on as it was laid out. The first release had five episodes a group, and variants in turn.
        groups = [
            {"variant": variants[index % len(variants)], "episodes": splits.EPISODES_IN_GROUP} | group
            for index, group in enumerate(datasets.read_description(folder)["groups"])
        ]
        _write_groups(folder, recipe, first, groups, settings)
        dataset = datasets.Dataset(folder)
        runs.Progress(folder).finish({split: len(dataset.windows(split)) for split in datasets.SPLITS})
    return folder


def describe(first: Task) -> dict[str, Any]:
    """What a dataset's description says of the task."""
    return {
        "task": first.file.identity,
        "n_particles": first.n_particles,
        "particle_mass": first.particle_mass,
        "softness": first.softness,
        "world": first.scene.world_as_written(),
        "camera": first.scene.camera.model_dump(),
        "volume": first.scene.volume,
        "window_steps": WINDOW_STEPS,
    }


def _write_groups(
    folder: Path, recipe: Recipe, first: Task, groups: Sequence[Mapping[str, Any]], settings: Collection
) -> None:
    """Those that are missing, a split at a time, since each split keeps apart from those before it."""
    particles, known = splits.compared_particles(first.n_particles), list[np.ndarray]()
    done = sum(datasets.group_path(folder, index).exists() for index in range(len(groups)))
    with Reporter("Collecting", len(groups), done, folder) as reporter:
        for split in datasets.SPLITS:
            indices = [index for index, group in enumerate(groups) if group["split"] == split]
            for index in indices:
                if not datasets.group_path(folder, index).exists():
                    rng = np.random.default_rng([settings.seed, index])
                    episodes, best = _group(recipe, first, groups[index], settings.iterations, rng, known)
                    datasets.write_group(folder, index, episodes)
                    reporter.advance(**{"return": best})
                    del episodes  # Or two groups would be in memory at once.
            own = [frames for index in indices for frames in datasets.read_particles(folder, index, particles)]
            if known and not own:
                raise ValueError(
                    f"No {split} episode has a cloud that the splits before it have not, as the tools do not move "
                    "the material. Start them nearer to it, or raise their action_scale or --iterations."
                )
            known += own


def _group(
    recipe: Recipe,
    first: Task,
    group: Mapping[str, Any],
    iterations: int,
    rng: np.random.Generator,
    known: Sequence[np.ndarray],
) -> tuple[list[Episode], float]:
    """Its episodes and their best return. No window starts from a cloud of the `known` episodes."""
    task: Task = recipe.make(variant=group["variant"]).unwrapped.task
    count, particles = group["episodes"], splits.compared_particles(first.n_particles)
    plans = _random(task, rng) if group["source"] == "random" else _optimised(recipe, task, iterations, count, rng)
    wanted, best, kept = count * splits.WINDOWS_IN_EPISODE, -np.inf, list[tuple[Rollout, np.ndarray]]()
    first_steps = task.episode_steps - WINDOW_STEPS + 1
    for drawn, (actions, seed) in enumerate(itertools.islice(plans, count * (_DRAWS if known else 1)), 1):
        rollout = play(task, actions, seed)
        best = max(best, rollout.returns.item())
        if not rollout.diverged.any():
            clouds = torch.cat([state.points[:, particles] for state in rollout.states[:first_steps]]).cpu().numpy()
            kept.append((rollout, np.flatnonzero(splits.is_new(clouds, known))))
            kept = sorted(kept, key=lambda each: -len(each[1]))[:count] if len(kept) > count else kept
        if drawn >= count and sum(len(steps) for _, steps in kept) >= wanted:
            break
    # The windows are dealt out in turn, so that what one episode lacks the others make up.
    shuffled = [rng.permutation(steps).tolist() for _, steps in kept]
    dealt = [
        (index, steps[turn]) for turn in range(first_steps) for index, steps in enumerate(shuffled) if steps[turn:]
    ]
    starts = [sorted(step for owner, step in dealt[:wanted] if owner == index) for index in range(len(kept))]
    return [as_episode(rollout, first, own) for (rollout, _), own in zip(kept, starts, strict=True) if own], best


#: Some actions, and the seed of the episode that they are for.
_Plan = tuple[list[Tensor], int]


def play(task: Task, actions: Sequence[Tensor] | Tensor, seed: int = 0) -> Rollout:
    task = task.lasting(len(actions))
    return roll_out(Chain(task, 1, len(actions)), lambda step, _: actions[step].float(), task.reset(generator=seed))


def _random(task: Task, rng: np.random.Generator) -> Iterator[_Plan]:
    """Each action is held for up to 15 steps; drawn afresh at every step, they would seldom reach the material."""
    steps = task.episode_steps
    while True:
        draws = rng.uniform(-1, 1, (steps, 1, task.action_size)).astype(np.float32)
        actions = list(torch.from_numpy(draws.repeat(rng.integers(1, 16, steps), 0)[:steps]))
        yield actions, int(rng.integers(2**31)) if task.varies else 0


def _optimised(recipe: Recipe, task: Task, iterations: int, kept: int, rng: np.random.Generator) -> Iterator[_Plan]:
    """`kept` iterates in each `iterations`, for as long as more are asked for."""
    n, target = min(task.n_particles, PLANNING_PARTICLES), None
    if not task.varies:
        shift = rng.integers(-_TARGET_SHIFT, _TARGET_SHIFT + 1, 3) * [1, 0, 1]
        target = ndimage.shift(task.target.mass, shift, order=0)
    mass = task.particle_mass * (task.n_particles / n)
    env = recipe.make(variant=task.variant, n_particles=n, particle_mass=mass, target=target)
    optimizer = TrajectoryOptimizer(env, seed=int(rng.integers(2**31)), learning_rate=0.1, spread=0.1)
    for count in itertools.cycle(np.diff(np.linspace(0, iterations, kept + 1).round())):
        rollout = optimizer.learn(int(count)).rollout
        assert rollout
        yield rollout.actions, optimizer.seed


def as_episode(rollout: Rollout, first_variant: Task, starts: Sequence[int]) -> Episode:
    """Its losses are all against one goal, so that they follow from the cloud alone."""
    losses = [first_variant.loss(state.replace(goals=first_variant.goals)) for state in rollout.states]
    variants = first_variant.file.variants
    has_own = any(each.varies or any(body.material for body in each.scene.bodies.values()) for each in variants)
    constants = {name: getattr(rollout.states[0], name)[0] for name in CONSTANT if has_own}
    values = torch.cat([_GRID_WEIGHT * (loss.density + loss.sdf) for loss in losses])
    return Episode(rollout.states, torch.cat(rollout.actions), values, starts, constants)
