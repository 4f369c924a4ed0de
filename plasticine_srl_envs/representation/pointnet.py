"""The standard encoder, a small PointNet, and the decoder that goes with it."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..pointcloud.chamfer import chamfer
from .networks import mlp
from .regression import ROWS, regress, standardized, take_unstandardized

LATENT_SIZE = 32
#: A loss compares clouds by at most this many points.
COMPARED_POINTS = 256
_FIT_EPOCHS = 12
_GOLDEN = (5**0.5 - 1) / 2


class PointNet(nn.Module):
    """Per point 3→64→64, a weighted mean, then 64→128→latent: (batch, n, 3) -> (batch, latent).

    A mean depends far less than a maximum on how many points there are. Each point's weight is learned, so the
    network can give none to an outlier.

    Args:
        most_points: of a larger cloud it looks at only this many, spread evenly over the cloud's order.
    """

    def __init__(self, latent_size: int = LATENT_SIZE, width: int = 64, most_points: int = 1024) -> None:
        super().__init__()
        self.latent_size, self.width, self.most_points = latent_size, width, most_points
        self.lift, self.local, self.gate = nn.Linear(3, width), nn.Linear(width, width), nn.Linear(width, 1, bias=False)
        self.head = mlp(width, 2 * width, latent_size)
        for layer in (self.local, self.head[0], self.head[2]):
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        # Where in its stretch of the cloud each chosen point is. A fixed stride could follow a scan's columns.
        self.places: Tensor
        self.register_buffer("places", (torch.arange(most_points) * _GOLDEN % 1 * 1024).long(), persistent=False)

    def forward(self, points: Tensor) -> Tensor:
        n = points.shape[1]
        if torch.compiler.is_exporting() or n > self.most_points:
            count: Any = torch.sym_min(n, self.most_points)
            rows = torch.arange(count, device=points.device)
            points = points.index_select(1, (1024 * rows + self.places[rows]) * n // (1024 * count))
        features = self.local(self.lift(points).relu_()).relu_()
        return self.head((self.gate(features).mT.softmax(-1) @ features)[:, 0])


class BlobDecoder(nn.Module):
    """latent→128→128 gives the centres and axes of 16 ellipsoids, which are then filled evenly.

    So it makes any number of points, and none of them stands for a particular particle.

    Args:
        template: a cloud (n, 3). The untrained decoder gives roughly that, and by default as many points.
    """

    BLOBS = 16

    def __init__(self, latent_size: int, template: Tensor) -> None:
        super().__init__()
        self.n_points, self.blobs = len(template), mlp(latent_size, 128, 128, 12 * self.BLOBS)
        centers = template[torch.linspace(0, len(template) - 1, self.BLOBS).long()].cpu().float()
        start = torch.cat([centers[:, None], 0.3 * torch.eye(3).expand(self.BLOBS, 3, 3)], 1)
        with torch.no_grad():
            self.blobs[-1].get_parameter("bias").copy_(start.flatten())
            self.blobs[-1].get_parameter("weight").mul_(0.1)

    def fit(self, latents: Tensor, clouds: Tensor) -> None:
        """To frozen latents (m, latent) and their clouds (m, n, 3), by the Chamfer distance."""
        inputs, n = standardized(latents), clouds.shape[1]
        updates = _FIT_EPOCHS * len(inputs) // ROWS + 1
        regress(self, lambda rows: chamfer(self(inputs[rows], n), clouds[rows]).mean(), len(inputs), updates)
        take_unstandardized(self.blobs[0], latents)

    def forward(self, latents: Tensor, n_points: int | None = None) -> Tensor:
        """(batch, latent) -> (batch, n_points, 3)."""
        n = n_points or self.n_points
        blobs = self.blobs(latents).unflatten(1, (self.BLOBS, 4, 3))
        ball = _ball(-(-n // self.BLOBS) * self.BLOBS).to(latents).unflatten(0, (self.BLOBS, -1))
        return (blobs[:, :, :1] + ball @ blobs[:, :, 1:]).transpose(1, 2).flatten(1, 2)[:, :n]


def _ball(count: int) -> Tensor:
    """Points (count, 3) of which any stretch fills the unit ball evenly (Roberts's sequence)."""
    steps = 1.2207440846 ** -torch.arange(1, 4, dtype=torch.float64)
    volume, height, turn = ((0.5 + torch.arange(count)[:, None] * steps) % 1).T
    height, angle = 2 * height - 1, 2 * math.pi * turn
    ring = (1 - height**2).sqrt()
    return volume[:, None] ** (1 / 3) * torch.stack([ring * angle.cos(), height, ring * angle.sin()], 1)
