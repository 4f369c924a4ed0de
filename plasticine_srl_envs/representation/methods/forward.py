import torch
from torch import Tensor

from ...storage.datasets import Windows
from ..networks import head
from .base import Context, Method


class Forward(Method):
    """The squared error of the next latent, predicted from latent and action. A constant latent minimises it."""

    learning_rate = 1e-3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.dynamics = head(context.latent_size + context.action_size, context.latent_size)

    def predict(self, latents: Tensor, actions: Tensor) -> Tensor:
        return latents + self.dynamics(torch.cat([latents, actions], -1))

    def loss(self, batch: Windows, progress: float) -> Tensor:
        return (self.predict(self.encode(batch, 0), batch.actions[:, 0]) - self.encode(batch, 1)).square().mean()
