from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor

from ...storage.datasets import Windows
from .base import Method


class AutoEncoder(Method):
    """The Chamfer distance from a cloud to its reconstruction."""

    steps = 0
    has_decoder = True
    in_paper: ClassVar[Mapping[str, float]] = {"batch_size": 16, "learning_rate": 1e-5}

    def loss(self, batch: Windows, progress: float) -> Tensor:
        return self.reconstruction_error(self.encode(batch, 0), batch.points[:, 0]).mean()
