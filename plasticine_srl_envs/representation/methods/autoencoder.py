from torch import Tensor

from ...pointcloud.chamfer import chamfer
from ...storage.datasets import Windows
from .base import Method


class AutoEncoder(Method):
    """The Chamfer distance from a cloud to its reconstruction."""

    steps = 0
    has_decoder = True
    batch_size = 16
    learning_rate = 1e-5

    def loss(self, batch: Windows, progress: float) -> Tensor:
        return chamfer(self.decode(self.encode(batch, 0)), batch.points[:, 0]).mean()
