import numpy as np
import torch
from torch import Tensor, nn

from ...sensors import flaws
from ...storage.datasets import Windows
from ...tasks import probes
from .. import sensing
from .base import Context, Method


class Slices(Method):
    """From a flawed view, predict where each slice of the whole cloud lies along each of 16 directions.

    The latent is itself a fixed random projection of those slices. So the distance between two latents follows the
    sliced Wasserstein distance between their shapes, and no direction of the latent is left free to carry noise.
    """

    steps = 0
    learning_rate = 3e-2
    in_paper = Method.in_paper
    projection: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        shape = probes.shadows(np.zeros((1, probes.PROBES, 3))).size, context.latent_size
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(shape), 4 / context.latent_size**0.5))

    def loss(self, batch: Windows, progress: float) -> Tensor:
        points = self.encoder.normalize(flaws.thinned(batch.points[:, 0], probes.PROBES, sensing.generator()))
        repeated = points.numpy(force=True).take(range(probes.PROBES), 1, mode="wrap")  # If there are fewer.
        slices = torch.from_numpy(probes.shadows(repeated)).flatten(1).to(points)
        return (self.encode(batch, 0) - slices @ self.projection).norm(dim=1).mean()
