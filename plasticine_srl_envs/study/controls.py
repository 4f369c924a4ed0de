"""Observations that show what a score is worth: one that was never trained, and one that shows no material."""

from pathlib import Path

import gymnasium as gym
import torch
from torch import Tensor

from ..representation import Training, methods
from ..representation.building import build_method
from ..representation.networks import PointEncoder
from ..representation.trainer import Trainer
from ..storage import runs
from ..storage.datasets import Dataset
from ..support.isolation import seeded
from ..wrappers import LatentObservation


def write_untrained(data: Path, out: Path, seed: int = 0) -> None:
    """As a run: the standard encoder with the weights that every method starts from, standardised on a dataset."""
    dataset, settings = Dataset(data), Training(seed=seed)
    record = {"dataset": dataset.digest, "seed": seed}
    with runs.open_run(out, "untrained", record, outputs=["encoder.safetensors"]):
        if not runs.results(out):
            trainer = Trainer(dataset, build_method(dataset, methods.Forward, settings), settings)
            trainer.calibrate()
            encoder = trainer.method.encoder
            encoder.description = encoder.description.model_copy(update={"method": "untrained"})
            encoder.save(out / "encoder.safetensors")
            runs.Progress(out).finish({"updates": 0})


class Untrained(LatentObservation):
    """The paper's encoder with the random weights that its methods start from."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        start = torch.tensor(self.task.start_points, dtype=torch.float32)
        self.center, self.scale = start.mean(0), float((start - start.mean(0)).square().mean().sqrt())
        with seeded(0):
            self.network = PointEncoder()

    def encode(self, points: Tensor) -> Tensor:
        return self.network((points - self.center.to(points)) / self.scale)


class ToolsOnly(LatentObservation):
    """A constant latent. Every episode starts alike, so a policy can do well without seeing the material."""

    def encode(self, points: Tensor) -> Tensor:
        return 0 * points[:, 0, :1]
