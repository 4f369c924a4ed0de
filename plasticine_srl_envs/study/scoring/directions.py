"""Bringing any latent to one scale and width, so that neither favours it."""

import torch
from torch import Tensor

DIRECTIONS = 16
#: A value or a direction that varies by less than this share holds only rounding error.
_ROUNDING = 1e-5
#: Each direction's deviation is divided by this power of itself. At 1, faint noise would be as loud as the rest.
_WHITENING = 0.25
#: Of the result, typically.
_LENGTH = 4.0


class Standard:
    """Gives each value that varies among the samples (m, d) a mean of 0 and a deviation of 1, and drops the rest."""

    def __init__(self, samples: Tensor) -> None:
        samples = samples.double()
        mean = samples.mean(0)
        deviation = (samples - mean).square().mean(0).sqrt()
        self._varies = deviation > _ROUNDING * mean.abs()
        self._mean, self._deviation = mean[self._varies], deviation[self._varies]

    def __call__(self, latents: Tensor) -> Tensor:
        return (latents[..., self._varies].double() - self._mean) / self._deviation


class Directions:
    """Gives the leading principal components of the standardised samples (m, d), padded with zeros to `DIRECTIONS`."""

    def __init__(self, samples: Tensor) -> None:
        self._standard = Standard(samples)
        standard = self._standard(samples)
        self._basis = standard.new_zeros(standard.shape[1], DIRECTIONS)
        if not standard.shape[1]:
            return
        variances, axes = principal(standard)
        count = min(DIRECTIONS, int((variances > _ROUNDING**2 * variances[0]).sum()))
        variances, axes = variances[:count], axes[:, :count]
        signs = (standard @ axes).pow(3).sum(0).sign()  # An axis could as well point the other way.
        gains = variances ** (-_WHITENING / 2)
        self._basis[:, :count] = axes * signs * gains * _LENGTH / (variances * gains**2).sum().sqrt()

    def __call__(self, latents: Tensor) -> Tensor:
        return (self._standard(latents) @ self._basis).float()


def principal(centred: Tensor) -> tuple[Tensor, Tensor]:
    """The variances (k,) of samples (m, d) along their principal axes (d, k), largest first."""
    if centred.shape[1] > len(centred):
        _, values, axes = torch.linalg.svd(centred, full_matrices=False)
        return values**2 / len(centred), axes.T
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    return variances.flip(0).clamp(min=0), axes.flip(1)


def for_both(now: Tensor, goal: Tensor) -> tuple[Directions, Directions]:
    """For the material's latents and the goals'. If they are alike in width they share one, so that they compare."""
    if now.shape[1] != goal.shape[1]:
        return Directions(now), Directions(goal)
    return (shared := Directions(torch.cat([now, goal]))), shared
