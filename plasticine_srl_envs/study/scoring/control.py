"""How well a policy does on a frozen latent, when it learns by imitating a teacher that sees the true keypoints."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from ...agents.policies import knots
from ...agents.rollout import Rollout, roll_out
from ...representation.regression import regress
from ...tasks.state import EpisodeState
from ...wrappers import CameraObservation
from ..recipes import SENSOR
from ..teachers import Teacher
from . import directions
from .subject import Subject, Wrap

_WIDTH, _PHASES, _UPDATES, _ROWS, _RATE = 128, 6, 1500, 256, 3e-3
#: A wide latent's directions are found from at most this many frames.
_FITTED_FRAMES = 2500


class Seen(NamedTuple):
    """All that a student is given, each (frames, ...)."""

    now: Tensor
    goal: Tensor
    tools: Tensor
    time: Tensor


class Student(nn.Module):
    """128-128, on the latent's and the goal's leading directions, the tools and the time."""

    def __init__(self, seen: Seen, actions: Tensor) -> None:
        super().__init__()
        rows = torch.randperm(len(actions))[:_FITTED_FRAMES]
        self._now, self._goal = directions.for_both(seen.now[rows], seen.goal[rows[: len(rows) // 8]])
        self._tools = directions.Standard(seen.tools)
        inputs = self._inputs(seen)
        hidden = nn.Linear(inputs.shape[1], _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()
        self.network = nn.Sequential(*hidden, nn.Linear(_WIDTH, actions.shape[1]))

        def error(rows: Tensor) -> Tensor:
            return (self.network(inputs[rows]) - actions[rows]).square().mean()

        regress(self.network, error, len(inputs), _UPDATES, rows=_ROWS, rate=_RATE)

    def _inputs(self, seen: Seen) -> Tensor:
        latents = self._now(seen.now), self._goal(seen.goal)
        return torch.cat([*latents, self._tools(seen.tools).float(), 2 * knots(seen.time, _PHASES)], 1)

    def forward(self, seen: Seen) -> Tensor:
        return self.network(self._inputs(seen))


class Control:
    def __init__(self, wrap: Wrap, env: gym.Env, teacher: Teacher) -> None:
        self._camera, self._teacher = CameraObservation(env, **SENSOR), teacher
        self._subject = Subject(wrap, self._camera)

    def _viewer(self, rng: np.random.Generator) -> Callable[[EpisodeState], Seen]:
        self._camera.seed_noise(int(rng.integers(2**31)))
        self._subject.seed(rng)

        def see(state: EpisodeState) -> Seen:
            observation = self._camera.transform(self._teacher.task.observe(state))
            return Seen(*self._subject(observation, state), observation["tools"], observation["time"])

        return see

    def lesson(self, rollout: Rollout, rng: np.random.Generator) -> list[tuple[Seen, Tensor]]:
        """At each step, what the student sees, and what the teacher would do if it had no noise."""
        see = self._viewer(rng)
        return [(see(state), self._teacher.act(state)) for state in rollout.states[:-1]]

    def test(
        self, lessons: Sequence[tuple[Seen, Tensor]], start: EpisodeState, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        """Train a student, and give the last `info` of each episode that it then plays."""
        seen, actions = zip(*lessons, strict=True)
        student = Student(Seen(*map(torch.cat, zip(*seen, strict=True))), torch.cat(actions))
        see, teacher = self._viewer(rng), self._teacher
        return teacher.task.info(roll_out(teacher.chain, lambda _, state: student(see(state)), start).states[-1])
