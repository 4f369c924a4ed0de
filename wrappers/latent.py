"""From a cloud to a flat vector."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from plasticine_srl_envs.rendering.sensors import subset

from .base import Batch, TorchObservation


class LatentObservation(TorchObservation):
    """Replaces the cloud by a latent: the observation is a flat `Box` of the latent, then the tools' state.

    A new encoder is one method. It then works with TD3, MBPO and vector envs.

    Example:
        >>> class Moments(LatentObservation):
        ...     def encode(self, points):
        ...         return torch.cat([points.mean(1), points.std(1)], -1)
        >>> Moments(gym.make("PlasticineRope-v0")).observation_space.shape
        (27,)
    """

    def encode(self, points: Tensor) -> Tensor:
        """(batch, n, 3) -> (batch, d). Use torch operations, so that MBPO gets a gradient."""
        raise NotImplementedError(f"{type(self).__name__} needs an encode(self, points) method.")

    def latent(self, observation: Batch) -> Tensor:
        return self.encode(observation["points"])

    def transform(self, observation: Batch) -> Tensor:
        return torch.cat([self.latent(observation).to(observation["tools"]), observation["tools"]], -1)

    def _probe(self) -> Batch:
        """A batch of two start observations, made without the simulator."""
        points = np.resize(self.task.start_points, (2, *self.points_space.shape))
        return self._tensors({"points": points, "tools": np.array([self.task.scene.tool_state] * 2)})

    def has_gradient(self) -> bool:
        """Whether the latent can be differentiated with respect to the points."""
        probe = self._probe()
        points = probe["points"].requires_grad_()
        try:
            with torch.enable_grad():
                latent = self.latent(probe)
        except RuntimeError:  # It encoded these very points when it was built, so the gradient is the cause.
            return False
        return latent.requires_grad and torch.autograd.grad(latent.sum(), points, allow_unused=True)[0] is not None

    def _latent_size(self) -> int:
        points = self._probe()["points"]
        with torch.no_grad():
            latent = self.encode(points)
        if not (isinstance(latent, Tensor) and latent.ndim == 2 and len(latent) == 2):
            found = f"shape {tuple(latent.shape)}" if isinstance(latent, Tensor) else f"a {type(latent).__name__}"
            raise ValueError(
                f"{type(self).__name__}.encode must give a tensor (batch, d), but for points {tuple(points.shape)} "
                f"it gave {found}."
            )
        return latent.shape[1]

    def _finish(self, arguments: dict[str, Any]) -> None:
        super()._finish(arguments)
        self.latent_size = self._latent_size()
        largest = np.finfo(np.float32).max
        self.observation_space = spaces.Box(-largest, largest, (self.latent_size + self.task.tools_size,), np.float32)


class DownsampleObservation(LatentObservation):
    """The coordinates of a fixed random subset of the particles, tracked in order. Nothing is learned.

    Args:
        n_points: 400 by default, or every particle if there are fewer.
    """

    def __init__(self, env: gym.Env, n_points: int | None = None, seed: int = 0) -> None:
        super().__init__(env)
        self.n_points, self.subset_seed = min(400, self.points_space.shape[0]) if n_points is None else n_points, seed

    def encode(self, points: Tensor) -> Tensor:
        return subset(points, self.n_points, self.subset_seed).flatten(1)

    def fingerprint(self) -> str:
        return f"Downsample({self.n_points} of {self.points_space.shape[0]}, seed {self.subset_seed})"
