import torch
from torch import Tensor

from ...storage.datasets import Windows
from ..networks import head
from .base import Context, Method


class Inverse(Method):
    """The squared error of the action, predicted from two consecutive latents."""

    learning_rate = 1e-3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.inverse = head(2 * context.latent_size, context.action_size)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        now, later = self.encode(batch, 0), self.encode(batch, 1)
        # One step changes little, so the head gets the change, magnified, in place of the later latent.
        return (self.inverse(torch.cat([now, 10 * (later - now)], -1)) - batch.actions[:, 0]).square().mean()
