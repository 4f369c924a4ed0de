"""An encoder of your own that needs no training: subclass `LatentObservation` and write `encode`.

plasticine score RandomPush --encoder examples/frozen_encoder.py:SoftOccupancy --out runs/occupancy
"""

import gymnasium as gym
import torch
from torch import Tensor

from plasticine_srl_envs.wrappers import LatentObservation


class SoftOccupancy(LatentObservation):
    """How much material lies over each square of the floor."""

    def __init__(self, env: gym.Env, cells: int = 12) -> None:
        super().__init__(env)
        self.cells = cells

    def encode(self, points: Tensor) -> Tensor:
        centers = torch.linspace(0, 1, self.cells).to(points)
        x, z = (torch.exp(-(((points[..., axis, None] - centers) * self.cells) ** 2)) for axis in (0, 2))
        return (x.mT @ z).flatten(1) * self.cells / points.shape[1]
