"""Fitting a small network to latents that are all in memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..support.isolation import own_settings

#: In a batch.
ROWS = 64


def standardization(latents: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and deviation of latents (m, d). A value that hardly varies holds only rounding error, which must
    not be blown up, so the deviation has a floor."""
    deviation, mean = torch.std_mean(latents, 0, correction=0)
    floor = max(0.1 * float(deviation.mean()), 0.01 * float(mean.square().mean().sqrt()), 1e-6)
    return mean, deviation.clamp(min=floor)


def standardized(latents: Tensor) -> Tensor:
    mean, deviation = standardization(latents)
    return (latents - mean) / deviation


@torch.no_grad()
def take_unstandardized(layer: Any, latents: Tensor) -> None:
    """Change a linear layer that was fitted to `standardized(latents)`, to give the same from `latents`."""
    mean, deviation = standardization(latents)
    layer.bias -= layer.weight.div_(deviation) @ mean


@own_settings(grad=True)
def regress(
    network: nn.Module,
    error: Callable[[Tensor], Tensor],
    count: int,
    updates: int,
    after: Callable[[int], None] = lambda update: None,
    rows: int = ROWS,
    rate: float = 1e-3,
) -> None:
    """Adam along a cosine on `error(rows)`, for random rows below `count`. `after` is told of each update."""
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
    for update in range(1, updates + 1):
        error(torch.randint(count, (rows,))).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        after(update)
