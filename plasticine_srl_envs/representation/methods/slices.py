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

    That is a target of fixed size which needs no decoder and no matching, and its error is the sliced Wasserstein
    distance. Unlike the Chamfer distance, it is averaged over many points, and weighs all of the material alike.
    """

    steps = 0
    learning_rate = 3e-2
    in_paper = Method.in_paper

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.head = nn.Linear(context.latent_size, probes.shadows(np.zeros((1, probes.PROBES, 3))).size)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        points = self.encoder.normalize(flaws.thinned(batch.points[:, 0], probes.PROBES, sensing.generator()))
        repeated = points.numpy(force=True).take(range(probes.PROBES), 1, mode="wrap")  # If there are fewer.
        slices = torch.from_numpy(probes.shadows(repeated)).flatten(1).to(points)
        return (self.head(self.encode(batch, 0)) - slices).square().mean(1).sqrt().mean()
