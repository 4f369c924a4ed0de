"""What a real sensor does to a cloud: it has fewer points, they are noisy, and some are nowhere near."""

import numpy as np
import torch
from torch import Tensor

from ..pointcloud.chamfer import select


def orders(batch: int, n: int, generator: np.random.Generator) -> np.ndarray:
    return generator.permuted(np.tile(np.arange(n), (batch, 1)), axis=1)


def thinned(clouds: Tensor, count: int, generator: np.random.Generator) -> Tensor:
    """`count` random points of each cloud (batch, n, 3), or the clouds themselves if they have no more."""
    if count >= clouds.shape[1]:
        return clouds
    chosen = generator.random(clouds.shape[:2], np.float32).argpartition(count)[:, :count]
    return select(clouds, torch.from_numpy(chosen).to(clouds.device))


def disturbed(
    clouds: Tensor, noise: float | np.ndarray, outliers: float | np.ndarray, generator: np.random.Generator
) -> Tensor:
    """Clouds (batch, n, 3) with Gaussian `noise` on each coordinate, and a fraction of `outliers` that lie anywhere in
    the world. Each is a number, or an array (batch,)."""
    batch, n, _ = clouds.shape
    if np.any(noise):
        offsets = np.reshape(noise, (-1, 1, 1)) * generator.standard_normal(clouds.shape)
        clouds = (clouds + torch.from_numpy(offsets).to(clouds)).clamp(0, 1)
    if np.any(outliers):
        # Rounded at random, so that the fraction is right on average however few the points are.
        counts = np.floor(np.reshape(outliers, (-1, 1)) * n + generator.random((batch, 1)))
        stray = torch.from_numpy(orders(batch, n, generator) < counts).to(clouds.device)
        clouds = torch.from_numpy(generator.random(clouds.shape)).to(clouds).where(stray[..., None], clouds)
    return clouds
