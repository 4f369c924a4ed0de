"""Collecting a dataset from random actions, and from trajectory optimisation or a teacher."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from ..storage import datasets, files, runs
from ..storage.datasets import Episode
from ..support import devices, footprints, limits, memory
from ..support.reporting import Reporter
from ..tasks.task import Task
from . import splits
from .recipes import Env, Recipe, Simulation
from .teachers import Teacher

WINDOW_STEPS = 7
#: Of the density and sdf losses, in the value that a dataset stores for each frame.
_GRID_WEIGHT = 10.0
#: How often a held-out group is drawn, at most, for it to have enough clouds that training has not.
_DRAWS = 6
#: Each optimisation aims at a variant's target moved by up to this many cells, so that no two are alike.
_TARGET_SHIFT = 3
#: Actions are optimised with at most this many particles, which is several times faster, and then replayed.
PLANNING_PARTICLES = 1024
#: A teacher is trained for this many updates for each of `iterations`, and plays with this much noise.
TEACHER_UPDATES, _TEACHER_NOISE = 10, 0.4
#: A teacher's episodes are played at once, up to this many particles.
_MOST_PARTICLES = 20_000


@dataclass(frozen=True, kw_only=True)
class Collection:
    """What to collect."""

    windows: int = 6000
    """Stretches of 7 steps, rounded up to a multiple of 50 and to at least 150. Each takes 130 bytes a particle."""
    iterations: int = 20
    """Of each trajectory optimisation, up to five of which are kept. A task file that varies gets a teacher
    instead, with ten times as many updates."""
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
    groups = splits.plan(settings.windows, variants, first.varies)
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
            datasets.write_description(folder, describe(first, folder) | plan)
        # A dataset goes on as it was laid out. The first release had five episodes a group, and variants in turn.
        groups = [
            {"variant": variants[index % len(variants)], "episodes": splits.EPISODES_IN_GROUP} | group
            for index, group in enumerate(datasets.read_description(folder)["groups"])
        ]
        _write_groups(folder, recipe, first, groups, settings)
        dataset = datasets.Dataset(folder)
        runs.Progress(folder).finish({split: len(dataset.windows(split)) for split in datasets.SPLITS})
    return folder


def describe(first: Task, folder: Path) -> dict[str, Any]:
    """What the description of a dataset in a folder says of the task."""
    copies = {files.file_digest(path): path.relative_to(folder).as_posix() for path in folder.glob("inputs/*")}
    return {
        "task": first.file.identity,
        "n_particles": first.n_particles,
        "particle_mass": first.particle_mass,
        "softness": first.softness,
        "world": first.scene.world_as_written(copies),
        "camera": first.scene.camera.model_dump(),
        "volume": first.scene.volume,
        "window_steps": WINDOW_STEPS,
        "varies": first.varies,
    }


def _write_groups(
    folder: Path, recipe: Recipe, first: Task, groups: Sequence[Mapping[str, Any]], settings: Collection
) -> None:
    """Those that are missing, a split at a time, since each split keeps apart from those before it."""
    particles, known = splits.compared_particles(first.n_particles), list[np.ndarray]()

    @functools.cache
    def teacher(variant: int) -> Teacher:
        env = recipe.make(variant=variant, observe_goal=True)
        return Teacher(env, TEACHER_UPDATES * settings.iterations, settings.seed % 2**31)

    done = sum(datasets.group_path(folder, index).exists() for index in range(len(groups)))
    with Reporter("Collecting", len(groups), done, folder) as reporter:
        for split in datasets.SPLITS:
            indices = [index for index, group in enumerate(groups) if group["split"] == split]
            for index in indices:
                if not datasets.group_path(folder, index).exists():
                    rng = np.random.default_rng([settings.seed, index])
                    episodes, best = (
                        _drawn_group(recipe, first, groups[index], teacher, rng)
                        if first.varies
                        else _group(recipe, first, groups[index], settings.iterations, rng, known)
                    )
                    datasets.write_group(folder, index, episodes)
                    reporter.advance(**{"return": best})
                    del episodes  # Or two groups would be in memory at once.
            if first.varies:
                continue
            own = [frames for index in indices for frames in datasets.read_particles(folder, index, particles)]
            if known and not own:
                raise ValueError(
                    f"No {split} episode has a cloud that the splits before it have not, as the tools do not move "
                    "the material. Start them nearer to it, or raise their action_scale or --iterations."
                )
            known += own


def _drawn_group(
    recipe: Recipe, first: Task, group: Mapping[str, Any], teacher: Callable[[int], Teacher], rng: np.random.Generator
) -> tuple[list[Episode], float]:
    """As `_group`, for a task that varies. Every episode has its own start, so none is like another."""
    task: Task = recipe.make(variant=group["variant"]).unwrapped.task
    episodes, best, most = list[Episode](), -np.inf, max(1, _MOST_PARTICLES // task.n_particles)
    for done in range(0, group["episodes"], most):
        batch = min(most, group["episodes"] - done)
        seeds = rng.integers(2**62, size=batch).tolist()
        if group["source"] == "random":
            rollout = play(task, torch.cat([_random(task, rng) for _ in range(batch)], 1), seeds)
        else:
            rollout = teacher(group["variant"]).play(batch, _TEACHER_NOISE, rng, seeds)
        steps = [rng.permutation(task.episode_steps - WINDOW_STEPS + 1) for _ in range(batch)]
        starts = [
            [] if diverged else sorted(own[: splits.WINDOWS_IN_DRAWN_EPISODE].tolist())
            for own, diverged in zip(steps, rollout.diverged, strict=True)
        ]
        episodes += as_episodes(rollout, first, starts, seed=torch.tensor(seeds)[:, None])
        best = max(best, rollout.returns.max().item())
    return episodes, best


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
    random = (_random(task, rng) for _ in itertools.count())
    plans = random if group["source"] == "random" else _optimised(recipe, task, iterations, count, rng)
    wanted, best, kept = count * splits.WINDOWS_IN_EPISODE, -np.inf, list[tuple[Rollout, np.ndarray]]()
    first_steps = task.episode_steps - WINDOW_STEPS + 1
    for drawn, actions in enumerate(itertools.islice(plans, count * (_DRAWS if known else 1)), 1):
        rollout = play(task, actions)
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
    pairs = zip(kept, starts, strict=True)
    return [episode for (rollout, _), own in pairs for episode in as_episodes(rollout, first, [own])], best


def play(task: Task, actions: Tensor, generator: Any = 0) -> Rollout:
    """Actions (steps, batch, action)."""
    task, batch = task.lasting(len(actions)), actions.shape[1]
    start = task.reset(batch, generator=generator)
    return roll_out(Chain(task, batch, len(actions)), lambda step, _: actions[step].float(), start)


def _random(task: Task, rng: np.random.Generator) -> Tensor:
    """Each action is held for up to 15 steps; drawn afresh at every step, they would seldom reach the material."""
    steps = task.episode_steps
    draws = rng.uniform(-1, 1, (steps, 1, task.action_size)).astype(np.float32)
    return torch.from_numpy(draws.repeat(rng.integers(1, 16, steps), 0)[:steps])


def _optimised(recipe: Recipe, task: Task, iterations: int, kept: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """`kept` iterates in each `iterations`, for as long as more are asked for."""
    n, shift = min(task.n_particles, PLANNING_PARTICLES), rng.integers(-_TARGET_SHIFT, _TARGET_SHIFT + 1, 3) * [1, 0, 1]
    target, mass = ndimage.shift(task.target.mass, shift, order=0), task.particle_mass * (task.n_particles / n)
    env = recipe.make(variant=task.variant, n_particles=n, particle_mass=mass, target=target)
    optimizer = TrajectoryOptimizer(env, seed=int(rng.integers(2**31)), learning_rate=0.1, spread=0.1)
    for count in itertools.cycle(np.diff(np.linspace(0, iterations, kept + 1).round())):
        rollout = optimizer.learn(int(count)).rollout
        assert rollout
        yield torch.stack(rollout.actions)


def as_episodes(
    rollout: Rollout, first_variant: Task, starts: Sequence[Sequence[int]], **more: Tensor
) -> list[Episode]:
    """Their losses are all against one goal, so that they follow from the cloud alone."""
    goals, states = first_variant.goals, rollout.states
    assert goals
    goals = goals.repeat(len(starts))
    losses = [first_variant.loss(state.replace(goals=goals)) for state in states]
    variants = first_variant.file.variants
    return datasets.episodes(
        states,
        starts,
        constants=any(each.varies or any(body.material for body in each.scene.bodies.values()) for each in variants),
        actions=torch.stack(rollout.actions, 1),
        losses=torch.stack([_GRID_WEIGHT * (loss.density + loss.sdf) for loss in losses], 1),
        keypoints=torch.stack([state.keypoints for state in states], 1),
        **more,
    )
