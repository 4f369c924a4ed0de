"""Every method's default learning rate is the best of four short runs on RandomRope. This makes them.

A run is judged by a linear read-out of the keypoints through the score's sensor, on the validation split.
"""

import gymnasium as gym
import numpy as np
import torch
from common import publish, table
from shipped_encoders import collection

from plasticine_srl_envs.representation import Training, methods
from plasticine_srl_envs.representation.building import build_method
from plasticine_srl_envs.representation.trainer import Trainer
from plasticine_srl_envs.storage.datasets import Dataset
from plasticine_srl_envs.study.recipes import SENSOR
from plasticine_srl_envs.study.scoring import directions, readouts
from plasticine_srl_envs.wrappers import CameraObservation

RATES = (1e-3, 3e-3, 1e-2, 3e-2)
#: DiffSRL goes on from the best autoencoder, so its rates are a tenth of those, and its updates far slower.
UPDATES, DIFFSRL_UPDATES = 750, 60


def judge(dataset):
    camera = CameraObservation(gym.make("PlasticineRandomRope-v0"), **SENSOR)
    windows = dataset.windows("validation")
    batch = dataset.read(windows, 3, torch.zeros(()), dataset.offsets(windows, 3, np.random.default_rng(0)))
    camera.seed_noise(0)
    seen = camera.sensor.observe(batch.points.flatten(0, 1), camera.task.simulator.tools, batch.tools.flatten(0, 1))
    true, fitted = batch.keypoints.flatten(0, 1).flatten(1).double(), 1400

    @torch.no_grad()
    def error(encoder):
        latents = encoder(seen)
        latents = directions.Directions(latents[:fitted])(latents)
        misses = readouts.ridge(latents[:fitted], true[:fitted])(latents[fitted:]) - true[fitted:]
        return misses.unflatten(1, (-1, 3)).norm(dim=-1).mean().item()

    return error


def trained(dataset, kind, rate, updates, start=None):
    settings = Training(epochs=1, learning_rate=rate)
    trainer = Trainer(dataset, build_method(dataset, kind, settings), settings)
    trainer.epochs, trainer.steps_per_epoch = max(1, updates // 150), min(150, updates)
    if start:
        trainer.method.load_state_dict(start.state_dict())
    for _ in range(trainer.updates):
        trainer.update()
    return trainer.method


if __name__ == "__main__":
    dataset = Dataset(collection("RandomRope").function())
    error, rows, best = judge(dataset), [], {}
    for name, kind in sorted(methods.METHODS.items()):
        if kind is methods.DiffSRL:
            runs = [trained(dataset, kind, rate / 10, DIFFSRL_UPDATES, best["autoencoder"]) for rate in RATES]
        else:
            runs = [trained(dataset, kind, rate, UPDATES) for rate in RATES]
        errors = [error(run.encoder) for run in runs]
        best[name] = runs[np.argmin(errors)]
        rows.append([kind.__name__, *(f"**{e:.4f}**" if e == min(errors) else f"{e:.4f}" for e in errors)])
        print(*rows[-1], flush=True)
    publish("encoders.md", "rates", table(["Rate", *map(str, RATES)], rows))
