"""A network of your own and a method of your own. Either works without the other.

python examples/trainable_encoder.py runs/example
plasticine train DATA --method cfm --network examples/trainable_encoder.py:PointNet --out runs/pointnet
plasticine train DATA --method examples/trainable_encoder.py:LossPrediction --out runs/prediction
"""

import sys
from pathlib import Path

import gymnasium as gym
from torch import Tensor, nn

from plasticine_srl_envs.representation import Context, Method, Training, train
from plasticine_srl_envs.storage.datasets import Windows
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.recipes import Simulation
from plasticine_srl_envs.wrappers import LearnedObservation


class PointNet(nn.Module):
    """Any module that maps (batch, n, 3) to (batch, latent)."""

    def __init__(self) -> None:
        super().__init__()
        self.per_point = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64))

    def forward(self, points: Tensor) -> Tensor:
        return self.per_point(points).amax(1)


class LossPrediction(Method):
    """Train the latent to predict the task's loss."""

    steps = 0  # Single frames.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.head = nn.Linear(context.latent_size, 1)

    def loss(self, batch: Windows, progress: float) -> Tensor:
        return (self.head(self.encode(batch, 0))[:, 0] - batch.losses[:, 0]).square().mean()


if __name__ == "__main__":
    out = Path(sys.argv[1] if sys.argv[1:] else "runs/example")
    data = collect("Rope", out / "data", Collection(windows=150, iterations=5), Simulation(n_particles=128))
    checkpoint = train(data, out / "encoder", LossPrediction, Training(epochs=10), network=PointNet)
    env = LearnedObservation(gym.make("PlasticineRope-v0"), checkpoint)
    print(f"The policy's observation has {env.reset()[0].size} values.")
