from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...storage.datasets import Windows
from ...support import limits
from ..networks import head
from ..pointnet import COMPARED_POINTS
from .autoencoder import AutoEncoder
from .base import Context, Method, MethodSettings


@dataclass(frozen=True, kw_only=True)
class E2CSettings(MethodSettings):
    """E2C's own settings.

    Attributes:
        point_noise: each point's distance to the reconstruction is taken as exponential with this mean, which
            turns the Chamfer distance into a log-likelihood that can be weighed against the KL terms.
        consistency: the weight of the KL term from the predicted to the encoded next latent.
    """

    point_noise: float = 0.005
    consistency: float = 0.25

    def __post_init__(self) -> None:
        limits.number("point_noise", self.point_noise, positive=False)
        limits.number("consistency", self.consistency, positive=False)


class E2C(Method):
    """Embed to Control (Watter et al. 2015): a Gaussian latent with locally linear dynamics.

    The encoder gives the mean, which is what policies see.
    """

    Settings = E2CSettings
    settings: E2CSettings
    has_decoder = True
    in_paper = AutoEncoder.in_paper

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        size = context.latent_size
        self.log_variance = nn.Linear(size, size)
        self.transition = head(size, size * (3 + context.action_size))  # v, r, o and the columns of B
        with torch.no_grad():
            self.log_variance.bias.fill_(-12)  # Less noise than an untrained latent has signal.
            for parameter in self.transition[-1].parameters():
                parameter.mul_(0.01)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        mean, next_mean = self.encode(batch, 0), self.encode(batch, 1)
        log_variance, next_log_variance = self.log_variance(mean), self.log_variance(next_mean)
        variance = log_variance.exp()
        z = mean + variance.sqrt() * torch.randn_like(mean)
        v, r, o, *B = self.transition(z).split(z.shape[1], -1)
        push = o + (torch.stack(B, -1) * batch.actions[:, :1]).sum(-1)

        def dot(a: Tensor, b: Tensor) -> Tensor:
            return (a * b).sum(-1, keepdim=True)

        def advance(latent: Tensor) -> Tensor:
            """z' = (I + v rᵀ) z + B a + o"""
            return latent + v * dot(r, latent) + push

        # The predicted covariance is A Σ Aᵀ, with A = I + v rᵀ. Its diagonal and determinant are all that KL needs.
        diagonal = variance * (1 + 2 * v * r) + v * v * dot(r * r, variance)
        log_determinant = log_variance.sum(-1) + 2 * (1 + dot(v, r)[:, 0]).abs().log()
        scaled = (diagonal + (advance(mean) - next_mean).square()) / next_log_variance.exp()
        to_next = 0.5 * ((scaled - 1 + next_log_variance).sum(-1) - log_determinant)
        to_prior = 0.5 * (variance + mean.square() - 1 - log_variance).sum(-1)

        latents, n = torch.stack([z, advance(z)], 1).flatten(0, 1), batch.points.shape[2]
        reconstruction = self.reconstruction_error(latents, batch.points.flatten(0, 1)).view(-1, 2).sum(-1)
        weight = self.settings.point_noise / (n if self.context.paper else min(n, COMPARED_POINTS))
        self.log(reconstruction=reconstruction, to_prior=to_prior, to_next=to_next)
        return (reconstruction + weight * (to_prior + self.settings.consistency * to_next)).mean()
