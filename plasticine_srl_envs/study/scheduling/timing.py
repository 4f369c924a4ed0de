"""Timing a small piece of each kind of job, with the job's own code, on one thread of this machine."""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...agents import MBPO, TD3Agent, TrajectoryOptimizer
from ...agents.chain import unwrap
from ...representation import Training, methods
from ...representation.building import build_method
from ...representation.networks import LATENT_SIZE, head
from ...representation.regression import ROWS, regress
from ...representation.trainer import Trainer
from ...storage import datasets
from ...support import devices, isolation
from ...tasks import files
from .. import collection, controls, playing
from ..recipes import Env, Observation, Recipe

#: Of the short episodes that are timed.
_STEPS = 3


def _seconds(function: Callable[[], object]) -> float:
    """Of the second call, as the first compiles kernels and allocates."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        function()
        start = time.perf_counter()
        function()
        return time.perf_counter() - start
    finally:
        torch.set_num_threads(threads)


def _remembered(measure: Callable[..., float]) -> Callable[..., float]:
    @functools.cache
    def isolated(*arguments: Any) -> float:
        with isolation.own_settings(grad=True), isolation.seeded(0):
            return measure(*arguments)

    return isolated


def episode_steps(task: str) -> int:
    return files.load(task).scene(1).episode_steps


def _recipe(task: str, device: str, n: int, encodes: bool | None = None) -> Recipe:
    """An encoder costs the same whatever its weights."""
    encoder = f"{controls.__name__}:Untrained" if encodes else "downsample"
    return Recipe(task, Env(n_particles=n, device=device), None if encodes is None else Observation(encoder=encoder))


@_remembered
def played_episode(task: str, device: str, n: int) -> float:
    env = _recipe(task, device, n).make(max_episode_steps=_STEPS)
    return _seconds(lambda: playing.play_episode(env, None)) * episode_steps(task) / _STEPS


@_remembered
def filmed_episode(task: str, device: str, n: int) -> float:
    env = _recipe(task, device, n).make(render_mode="rgb_array")
    env.reset()
    return _seconds(env.render) * episode_steps(task)


@_remembered
def planned_episode(task: str, device: str, n: int) -> float:
    optimizer = TrajectoryOptimizer(_recipe(task, device, n).make(max_episode_steps=_STEPS), seed=0)
    return _seconds(lambda: optimizer.learn(1)) * episode_steps(task) / _STEPS


@_remembered
def mbpo_episode(task: str, device: str, n: int, encodes: bool) -> float:
    agent = MBPO(_recipe(task, device, n, encodes).make(max_episode_steps=_STEPS), seed=0)
    return _seconds(lambda: agent.learn(1)) * episode_steps(task) / _STEPS


@_remembered
def mbpo_update(task: str, device: str) -> float:
    """On a task that varies, with its own particles and through the score's camera."""
    agent = MBPO(Recipe(task, Env(device=device), Observation(encoder="centroid", sensor="score")).make(), seed=0)
    return _seconds(lambda: agent.learn(1))


@_remembered
def td3_update(task: str, device: str) -> float:
    """With a step of so few particles that it does not count."""
    env = _recipe(task, device, 8, True).make(max_episode_steps=_STEPS)
    agent = TD3Agent(env, seed=0, preset="paper", episodes=2, random_steps=0)
    return _seconds(lambda: agent.learn(1)) / _STEPS


@contextlib.contextmanager
def _dataset(task: str, device: str, n: int, steps: int, windows: int) -> Iterator[datasets.Dataset]:
    """One short episode, as often as is needed."""
    first = _recipe(task, device, n).make().unwrapped.task
    actions = np.random.default_rng(0).uniform(-1, 1, (max(steps, collection.WINDOW_STEPS), 1, first.action_size))
    episodes = collection.as_episodes(collection.play(first, torch.from_numpy(actions)), first, [[0] * windows])
    groups = [{"split": split} for split in ("train", "validation")]
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "inputs").mkdir()
        files.copy(first.file, Path(folder) / "inputs")
        datasets.write_description(Path(folder), collection.describe(first, Path(folder)) | {"groups": groups})
        for index in range(len(groups)):
            datasets.write_group(Path(folder), index, episodes)
        yield datasets.Dataset(folder)


@_remembered
def trained_window(task: str, device: str, n: int, method: str, batch_size: int, horizon: int) -> float:
    settings = Training(batch_size=batch_size, preset="paper", horizon=horizon, device=device)
    with _dataset(task, device, n, horizon, batch_size) as dataset:
        trainer = Trainer(dataset, build_method(dataset, methods.find(method), settings), settings)
        return _seconds(trainer.update) / batch_size


@_remembered
def encoded_frame(task: str, device: str, n: int) -> float:
    (chain,) = unwrap(_recipe(task, device, n, True).make())
    state = chain.task.reset()
    return _seconds(torch.no_grad()(lambda: chain.observe(state).cpu()))


@_remembered
def regressed_row(device: str) -> float:
    """One latent's share of an update of a head, as fits the reward or starts a decoder."""
    latents = torch.randn(ROWS, LATENT_SIZE).to(devices.resolve(device))
    network = head(LATENT_SIZE, 1).to(latents)
    fit = functools.partial(regress, network, lambda rows: network(latents[rows]).square().mean(), ROWS, _STEPS)
    return _seconds(fit) / (_STEPS * ROWS)
