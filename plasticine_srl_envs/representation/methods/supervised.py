from torch import Tensor, nn

from ...storage.datasets import Windows
from ...tasks.probes import KEYPOINTS
from .base import Context, Method


class Supervised(Method):
    """A control: the distance from the true keypoints, which no sensor gives, to those predicted from the latent."""

    steps = 0
    learning_rate = 3e-2
    in_paper = Method.in_paper

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.head = nn.Linear(context.latent_size, 3 * KEYPOINTS)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        if batch.keypoints is None:
            raise ValueError("This dataset has no keypoints, as an earlier release wrote it. Collect it again.")
        predicted = self.encoder.denormalize(self.head(self.encode(batch, 0)).unflatten(1, (-1, 3)))
        return (predicted - batch.keypoints[:, 0]).norm(dim=-1).mean()
