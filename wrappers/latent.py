"""From a cloud to a flat vector."""

import itertools
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from plasticine_srl_envs.envs.episodes import cloud_space
from plasticine_srl_envs.sensors import TrackedPoints
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.support.isolation import own_settings, seeded
from plasticine_srl_envs.tasks.probes import KEYPOINTS
from plasticine_srl_envs.tasks.state import EpisodeState

from .base import Batch, TorchObservation


class LatentObservation(TorchObservation):
    """Replaces the cloud by a latent: the observation is a flat `Box` of the latent, then the tools' state.

    If the env gives a goal and the time, it is the latent, the goal's latent, the tools' state and the time.
    A new encoder is one method. It then works with TD3, MBPO and vector envs.

    Example:
        >>> class Moments(LatentObservation):
        ...     def encode(self, points):
        ...         return torch.cat([points.mean(1), points.std(1)], -1)
        >>> Moments(gym.make("PlasticineRope-v0")).observation_space.shape
        (27,)
    """

    #: Where "latent" and "tools" are in the observation, and "goal" and "time" if the env gives them.
    parts: dict[str, slice]
    #: The last goal, and its latent.
    _goal: tuple[Tensor, Tensor] | None = None

    def encode(self, points: Tensor) -> Tensor:
        """(batch, n, 3) -> (batch, d). It may give a NumPy array, but then MBPO gets no gradient."""
        raise NotImplementedError(f"{type(self).__name__} needs an encode(self, points) method.")

    def latent(self, observation: Batch) -> Tensor:
        return self.encode(observation["points"])

    def goal_latent(self, goal: Tensor) -> Tensor:
        """(batch, m, 3) -> (batch, d). It is called only when the goal has changed, and without gradients."""
        return self.encode(goal)

    def transform(self, observation: Batch) -> Tensor:
        tools = observation["tools"]
        parts = [torch.as_tensor(self.latent(observation)).to(tools)]
        if "goal" in self.parts:
            parts.append(self._kept_goal_latent(observation["goal"]).to(tools))
        parts.append(tools)
        if "time" in self.parts:
            parts.append(observation["time"].to(tools))
        return torch.cat(parts, -1)

    def _kept_goal_latent(self, goal: Tensor) -> Tensor:
        kept = self._goal
        if kept is None or (kept[0].dtype, kept[0].device) != (goal.dtype, goal.device) or not kept[0].equal(goal):
            with own_settings(grad=False, device=goal.device):  # Copies, as the caller or `encode` may write to it.
                latent = torch.as_tensor(self.goal_latent(goal.detach().clone()))
                kept = self._goal = goal.detach().clone(), latent.detach()
        return kept[1]

    def has_gradient(self) -> bool:
        """Whether the latent can be differentiated with respect to the points."""
        with own_settings(grad=True, device=self.task.device), seeded(0, self.task.device):
            probe = self._probe()
            points = probe["points"].requires_grad_()
            try:
                latent = torch.as_tensor(self.latent(probe))
            except RuntimeError:  # It encoded these very points when it was built, so the gradient is the cause.
                return False
            return latent.requires_grad and torch.autograd.grad(latent.sum(), points, allow_unused=True)[0] is not None

    def _width(self, part: str, probe: Batch) -> int:
        """Of "latent" or "goal"."""
        points = probe["points" if part == "latent" else "goal"]
        latent = self.latent(probe) if part == "latent" else self.goal_latent(points)
        is_array = isinstance(latent, Tensor | np.ndarray)
        if not (is_array and latent.ndim == 2 and len(latent) == 2):
            found = f"shape {tuple(latent.shape)}" if is_array else f"a {type(latent).__name__}"
            raise ValueError(
                f"{type(self).__name__}.encode must give a tensor (batch, d), but for points {tuple(points.shape)} "
                f"it gave {found}."
            )
        return latent.shape[1]

    def _finish(self, given: dict[str, Any], arguments: dict[str, Any]) -> None:
        super()._finish(given, arguments)
        with torch.no_grad(), seeded(0, self.task.device):  # A probe should not cost the caller random numbers.
            probe = self._probe()
            widths = {
                part: self._width(part, probe) if part in ("latent", "goal") else probe[part].shape[1]
                for part in ("latent", *(key for key in ("goal", "tools", "time") if key in probe))
            }
        edges = [0, *itertools.accumulate(widths.values())]
        self.parts = {part: slice(*ends) for part, ends in zip(widths, itertools.pairwise(edges), strict=True)}
        self.latent_size, largest = widths["latent"], np.finfo(np.float32).max
        self.observation_space = spaces.Box(-largest, largest, (edges[-1],), np.float32)


def at_least(count: int, points: Tensor) -> Tensor:
    """Clouds (batch, m, 3) with their points repeated if they are fewer. A camera's cloud may outnumber a goal's."""
    return points if points.shape[1] >= count else points.repeat(1, -(-count // points.shape[1]), 1)[:, :count]


class DownsampleObservation(LatentObservation):
    """The coordinates of a fixed random subset of the particles, tracked in order. Nothing is learned.

    Args:
        n_points: 400 by default, or every particle if there are fewer.
    """

    def __init__(self, env: gym.Env, n_points: int | None = None, seed: int = 0) -> None:
        super().__init__(env)
        available = self.points_space.shape[0]
        self.n_points = limits.count("n_points", min(400, available) if n_points is None else n_points, available)
        self.sensor = TrackedPoints(n_points=self.n_points, subset_seed=limits.count("seed", seed, least=0))

    def encode(self, points: Tensor) -> Tensor:
        return self.sensor.observe(points).flatten(1)

    def goal_latent(self, goal: Tensor) -> Tensor:
        return self.encode(at_least(self.n_points, goal))

    def _identity(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return super()._identity(arguments) | {"n_points": self.n_points, "out_of": self.points_space.shape[0]}

    def _fingerprint_1(self) -> str:
        return f"Downsample({self.n_points} of {self.points_space.shape[0]}, seed {self.sensor.subset_seed})"


class KeypointObservation(LatentObservation):
    """A privileged control: where eight fixed parts of the material are, and where they belong, from the simulator.

    No sensor could tell that, so it shows how well a policy can do when seeing is no problem.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        keypoints = cloud_space(self.task, KEYPOINTS)
        self.input_spaces |= {key: keypoints for key in ("points", "goal") if key in self.input_spaces}

    def privileged(self, state: EpisodeState) -> Batch:
        own = {"points": state.keypoints} | ({"goal": state.goals.keypoints} if state.goals else {})
        return {key: self.task.units.outward(places) for key, places in own.items()}

    def encode(self, points: Tensor) -> Tensor:
        return points.flatten(1)


class CentroidObservation(LatentObservation):
    """A control that shows where the material is, and nothing of its shape: the mean point."""

    def encode(self, points: Tensor) -> Tensor:
        return points.mean(1)


class BlindObservation(LatentObservation):
    """A control that shows neither the material nor the goal: both latents have no width."""

    def encode(self, points: Tensor) -> Tensor:
        return points[:, 0, :0]
