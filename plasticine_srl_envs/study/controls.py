"""Observations that show what a score is worth: one that was never trained, and one that shows no material."""

import gymnasium as gym
import torch
from torch import Tensor

from ..representation.networks import PointEncoder
from ..support.isolation import seeded
from ..wrappers import LatentObservation


class Untrained(LatentObservation):
    """The methods' encoder with the random weights that they start from."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        start = torch.tensor(self.task.start_points, dtype=torch.float32)
        self.center, self.scale = start.mean(0), float((start - start.mean(0)).square().mean().sqrt())
        with seeded(0):
            self.network = PointEncoder()

    def encode(self, points: Tensor) -> Tensor:
        return self.network((points - self.center.to(points)) / self.scale)


class ToolsOnly(LatentObservation):
    """A constant latent. Every episode starts alike, so a policy can do well without seeing the material."""

    def encode(self, points: Tensor) -> Tensor:
        return 0 * points[:, 0, :1]
