"""Whatever the user gave to be scored, as a function from a view to latents."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ...agents.chain import Chain, unwrap
from ...support.isolation import seeded
from ...tasks.state import EpisodeState
from ...tasks.task import Task
from ...wrappers import TorchObservation
from ...wrappers.base import Batch
from ..recipes import Observation, Recipe

#: Rounding, even in bfloat16, changes a latent by less than this share.
_ROW_ERROR = 0.03

type Wrap = Callable[[Any], Any]


class Latents(NamedTuple):
    """Of the material and of the goal, each (batch, width)."""

    now: Tensor
    goal: Tensor


def resolve(encoder: Any, task: str, network: str | None = None, any_task: bool = False) -> tuple[str, Wrap]:
    """Its name, and what puts it on an env."""
    if isinstance(encoder, str | os.PathLike):
        text = os.fspath(encoder)
        chosen = Observation(encoder="keypoints" if text == "privileged" else text, network=network, any_task=any_task)
        observation, path = Recipe(task, observation=chosen).observation, Path(text.rpartition(":")[2]).absolute()
        assert observation
        return path.parent.name if path.name == "encoder.safetensors" else path.stem, observation.wrap
    if isinstance(encoder, gym.Env | torch.nn.Module) or not callable(encoder):
        raise ValueError(
            f"score takes a wrapper's class, a function that wraps an env, a checkpoint or a shipped name, and not "
            f"a {type(encoder).__name__} that is already built."
        )
    if network or any_task:
        raise ValueError("network and any_task are for a checkpoint or a shipped name; pass them to your wrapper.")
    name = getattr(getattr(encoder, "func", encoder), "__name__", "<lambda>")
    return "Yours" if name == "<lambda>" else name, encoder


class Subject:
    """An encoder on top of an env. It is given observations as that env would give them."""

    def __init__(self, wrap: Wrap, env: gym.Env) -> None:
        with seeded(0):  # Random weights must be the same each time that it is built.
            self._env = wrap(env)
        self._layers: list[Any] = []
        layer = self._env
        while layer is not env:
            if not isinstance(layer, gym.Wrapper):
                raise ValueError(f"The encoder must wrap the env that it is given, but it gave {self._env!r:.80}.")
            self._layers.insert(0, layer)
            layer = layer.env
        (below,), (chain,) = unwrap(env), unwrap(self._env)
        own = chain.wrappers[len(below.wrappers) :]
        self._chain = Chain(chain.task, 1, chain.horizon, wrappers=own, flat=chain.flat)
        self.is_privileged = any(wrapper.is_privileged for wrapper in own)
        self._parts = None if any(not each.only_reward for each in chain.obstacles) else self._chain.parts
        if not self._parts:
            self._check_plain(chain)
        self._still = {key: np.full(space.shape, 0.5, np.float32) for key, space in env.observation_space.items()}
        self._still["tools"] = np.float32(chain.task.scene.tool_state)

    def _check_plain(self, chain: Chain) -> None:
        """Gymnasium's own kind of observation wrapper will do, if `observation` is all that it changes."""
        unfollowed = {each.name for each in chain.obstacles if not each.only_reward}
        for layer in self._layers:
            kind = type(layer)
            base = TorchObservation if isinstance(layer, TorchObservation) else gym.ObservationWrapper
            if kind.__name__ in unfollowed and (
                self.is_privileged or (kind.step, kind.reset) != (base.step, base.reset)
            ):
                raise ValueError(
                    f"{kind.__name__} cannot be scored, as what it gives does not follow from one observation alone. "
                    "Subclass LatentObservation, whose encode may use NumPy."
                )

    def seed(self, rng: np.random.Generator) -> None:
        self._chain.seed_noise(rng)

    def __call__(self, observation: Batch, state: EpisodeState) -> Latents:
        if self._parts:
            flat = self._chain.transform({key: value.clone() for key, value in observation.items()}, state)
            latents = Latents(flat[:, self._parts["latent"]], flat[:, self._parts["goal"]])
        else:
            latents = Latents(*(torch.stack(list(map(self._plainly, observation[key]))) for key in ("points", "goal")))
        if not all(part.isfinite().all() for part in latents):
            raise ValueError("The encoder gave NaN or infinity for a finite cloud, so it cannot be scored.")
        return latents

    def check_rows(self, task: Task) -> None:
        """Episodes are scored in batches, so a latent that depends on its batch would score as it does nowhere else."""
        state = task.reset(episode=range(4))
        with seeded(0):
            together, again, alone = (self(task.observe(each), each).now for each in (state, state, state[0]))
        if together.equal(again) and (alone[0] - together[0]).norm() > _ROW_ERROR * together.norm():
            raise ValueError("A cloud's latent depends on the other clouds of its batch. Reduce over axis 1, not 0.")

    def _plainly(self, cloud: Tensor) -> Tensor:
        """Nothing says which part of the output is the latent, so all else that the wrapper is given is held still."""
        observation: Any = {key: value.copy() for key, value in self._still.items()} | {"points": cloud.numpy().copy()}
        for layer in self._layers:
            observation = layer.observation(observation) if isinstance(layer, gym.ObservationWrapper) else observation
        parts = observation.values() if isinstance(observation, dict) else [observation]
        return torch.from_numpy(np.concatenate([np.ravel(part) for part in parts], dtype=np.float32))
