import torch
from torch import Tensor

from ...storage.datasets import Windows
from .forward import Forward


class CFM(Forward):
    """Contrastive forward modelling (Yan et al. 2020): InfoNCE on the predicted next latent."""

    learning_rate = 1e-2
    in_paper = Forward.in_paper

    def scores(self, batch: Windows) -> Tensor:
        """−‖prediction − z‖² (batch, batch): the item's next latent on the diagonal, others' current ones off it."""
        now, later = self.encode(batch, 0), self.encode(batch, 1)
        predicted = self.predict(now, batch.actions[:, 0])
        distances = (predicted[:, None] - now).square().sum(-1)
        return -distances.diagonal_scatter((predicted - later).square().sum(-1))

    def loss(self, batch: Windows, progress: float) -> Tensor:
        return -torch.log_softmax(self.scores(batch), 1).diagonal().mean()
