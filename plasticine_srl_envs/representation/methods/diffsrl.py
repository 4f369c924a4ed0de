from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ...storage.datasets import Windows
from ...support import limits
from ..regulator import regulate, roll_out, step_distances
from .base import Context, Method, MethodSettings

DISCOUNT = 0.99


@dataclass(frozen=True, kw_only=True)
class DiffSRLSettings(MethodSettings):
    """DiffSRL's own settings.

    Attributes:
        horizon: the steps that are simulated.
        non_penetration, matching: the two stages of the regulator.
        pretraining_epochs: of the autoencoder that is trained first, if there is no `init`.
    """

    horizon: int = 7
    non_penetration: bool = True
    matching: bool = True
    pretraining_epochs: int | None = None


class DiffSRL(Method):
    """DiffSRL (Chen et al. 2022): a reconstruction should move under the true actions as the true cloud did."""

    Settings = DiffSRLSettings
    settings: DiffSRLSettings
    needs_state = True
    has_decoder = True
    epochs = 1
    batch_size = 16
    learning_rate = 1e-3
    in_paper: ClassVar[Mapping[str, float]] = {"epochs": 20, "batch_size": 8, "learning_rate": 1e-5}

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.steps = limits.count("horizon", self.settings.horizon)

    def beta(self, progress: float) -> float:
        """The paper's 0.99 · 0.9^epoch over its 20 epochs, stretched or compressed to the length of this run."""
        return 0.99 * 0.9 ** (19 * progress)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        assert batch.start is not None
        simulator, settings, decoded = self.context.simulator, self.settings, self.decode(self.encode(batch, 0))
        start = regulate(decoded, batch.start, simulator, settings.non_penetration, settings.matching)
        rollout, sound = roll_out(simulator, start.state, batch.actions)
        if decoded.requires_grad:
            decoded.register_hook(lambda gradient: self._drop_unsound(gradient, sound))
        discounts = DISCOUNT ** torch.arange(1, self.steps + 1).to(decoded)
        multi_step = step_distances(rollout, batch.points[:, 1:], sound) @ discounts
        beta = self.beta(progress)
        self.log(rollout=multi_step[sound], penetration=start.penetration, mismatch=start.mismatch)
        losses = (1 - beta) * multi_step + beta * (start.penetration + start.mismatch)
        return losses[sound].mean() if sound.any() else losses.mean() * torch.nan

    def _drop_unsound(self, gradient: Tensor, sound: Tensor) -> Tensor:
        sound = sound & gradient.sum((1, 2)).isfinite()
        self.dropped += int((~sound).sum())
        return gradient.where(sound[:, None, None], 0)
