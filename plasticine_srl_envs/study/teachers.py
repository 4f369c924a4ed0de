"""Policies that see the true keypoints of a task that varies. They play the episodes of datasets and of the score."""

from importlib import resources
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from ..agents import MBPO
from ..agents.chain import Chain, unwrap
from ..agents.rollout import Rollout, roll_out
from ..tasks.state import EpisodeState
from ..wrappers import KeypointObservation

#: How much of the noise on an action is left a step later.
_PERSISTENCE = 0.7


def path(task: str) -> Path:
    return Path(str(resources.files("plasticine_srl_envs.assets") / "scores" / f"{task.lower()}-teacher.safetensors"))


class Teacher:
    """The one that ships for an env's task, or else one that MBPO trains now, for this many `updates`."""

    def __init__(self, env: gym.Env, updates: int = 0, seed: int = 0) -> None:
        env = KeypointObservation(env)
        self.chain: Chain = unwrap(env)[0]
        self.task = self.chain.task
        agent = MBPO.load(path(self.task.file.name)) if self.task.file.is_built_in else MBPO(env, seed).learn(updates)
        self._policy = agent.model.to(self.task.device, self.task.dtype).requires_grad_(False)

    def act(self, state: EpisodeState) -> Tensor:
        seen = self.chain.observe(state)
        return self._policy(seen, seen, state.steps)

    def play(self, batch: int, noise: float, rng: np.random.Generator, seeds: list[int] | None = None) -> Rollout:
        """New episodes. Each has lasting noise on its actions, with a deviation from none to twice `noise`."""
        deviations, errors = 2 * noise * rng.random((batch, 1)), rng.standard_normal((batch, self.task.action_size))

        def act(step: int, state: EpisodeState) -> Tensor:
            errors[:] = _PERSISTENCE * errors + (1 - _PERSISTENCE**2) ** 0.5 * rng.standard_normal(errors.shape)
            action = self.act(state)
            return (action + torch.from_numpy(deviations * errors).to(action)).clamp(-1, 1)

        return roll_out(self.chain, act, self.task.reset(batch, generator=seeds or rng))
