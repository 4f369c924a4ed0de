"""A network of your own and a method of your own. Either works without the other.

plasticine train DATA --method autoencoder --network examples/trainable_encoder.py:PointNet --out runs/pointnet
plasticine train DATA --method examples/trainable_encoder.py:LossPrediction --out runs/prediction
"""

from torch import Tensor, nn

from plasticine_srl_envs.representation import Context, Method
from plasticine_srl_envs.storage.datasets import Windows


class PointNet(nn.Module):
    """Any module that maps (batch, n, 3) to (batch, latent)."""

    def __init__(self) -> None:
        super().__init__()
        self.per_point = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.head = nn.Linear(64, 32)

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.per_point(points).mean(1))


class LossPrediction(Method):
    """Train the latent to predict the task's loss."""

    steps = 0  # Single frames.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.head = nn.Linear(context.latent_size, 1)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        return (self.head(self.encode(batch, 0))[:, 0] - batch.losses[:, 0]).square().mean()
