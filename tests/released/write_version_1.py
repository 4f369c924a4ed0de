"""Wrote version-1.tar.xz: a file of each stored format, and the numbers that the release got from them.

It runs only with commit cf05125 installed:  python write_version_1.py NEW_FOLDER
"""

import contextlib
import json
import os
import shutil
import socket
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from torch import nn

from plasticine_srl_envs import cli
from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.agents.base import Agent
from plasticine_srl_envs.representation import Encoder, arithmetic
from plasticine_srl_envs.representation.encoder import decoder_weights
from plasticine_srl_envs.representation.networks import PointDecoder
from plasticine_srl_envs.representation.trainer import Trainer
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.storage.datasets import SPLITS, Dataset
from plasticine_srl_envs.study import policies, workers
from plasticine_srl_envs.wrappers import CameraObservation, DownsampleObservation, LearnedObservation

TASK = """\
version: 1
name: Nudge
material: {youngs_modulus: 4e3, yield_stress: 60}
floor_friction: 0.5
reference_particles: 2000
bodies:
  lump: {shape: points, file: lump.csv, offset: [0, 0.003, 0]}
tools:
  right: {shape: sphere, radius: 0.03, position: [0.57, 0.03, 0.5], action_scale: [0.01, 0.01, 0.01]}
  left: {shape: sphere, radius: 0.03, position: [0.43, 0.03, 0.5], action_scale: [0.01, 0.01, 0.01]}
  pillar: {shape: cylinder, radius: 0.1, half_height: 0.2, position: [0.5, 0, 0.2]}
target:
  bodies:
    ball: {shape: sphere, radius: 0.04, center: [0.5, 0.04, 0.42]}
camera: {width: 16, height: 16}
variants:
  - {}
  - target: {bodies: {ball: {center: [0.5, 0.04, 0.58]}}}
"""
MINE = """\
from torch import nn

from plasticine_srl_envs.wrappers import LatentObservation


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 8)

    def forward(self, points):
        return self.layer(points).tanh().mean(1)


class Reduced(LatentObservation):
    def __init__(self, env, how="mean", gain=2):
        super().__init__(env)
        self.how, self.gain = how, gain

    def encode(self, points):
        return self.gain * getattr(points, self.how)(1)
"""
SMALL = "--n-particles 16"
COMMANDS = {
    "data": f"collect nudge.yaml --windows 150 --iterations 5 {SMALL}",
    "autoencoder": "train data --method autoencoder --epochs 1 --batch-size 25",
    "own-network": "train data --method inverse --network released_classes.py:Small --epochs 2 --batch-size 25",
    "mbpo": f"mbpo nudge.yaml --episodes 3 --encoder autoencoder {SMALL}",
    "td3": f"td3 nudge.yaml --episodes 2 --random-steps 90 --n-points 2 {SMALL}",
    "optimize": f"optimize nudge.yaml --episodes 3 {SMALL}",
    "study": "study --preset quick --windows 150 --iterations 5 --epochs 1 --decoder-epochs 0 --test-windows 2 "
    "--ablation-seeds 0 --mbpo-episodes 2 --td3-episodes 1 --td3-random-steps 50 --methods downsample "
    f"--tasks nudge.yaml --workers 1 {SMALL}",
}
#: Stopped at the third call of a method, and finished in a copy.
UNFINISHED = {
    "unfinished-mbpo": (f"mbpo nudge.yaml --episodes 4 --n-points 2 {SMALL}", Agent, "learn"),
    "unfinished-td3": (f"td3 nudge.yaml --episodes 3 --random-steps 95 --n-points 2 {SMALL}", Agent, "learn"),
    "unfinished-train": (COMMANDS["own-network"], Trainer, "update"),
}


def repeat_units(layer, reset=nn.Linear.reset_parameters):
    """Wide layers repeat four units. Training keeps them alike, so that the archive is small."""
    reset(layer)
    rows, columns = (torch.arange(size) % (4 if size >= 128 else size) for size in layer.weight.shape)
    with torch.no_grad():
        layer.weight.copy_(layer.weight[rows][:, columns] / (8 if layer.in_features >= 128 else 1))
        if layer.bias is not None:
            layer.bias.copy_(layer.bias[rows])


def run(command, out):
    cli.main([*command.split(), "--out", out])


def interrupt(command, out, owner, name):
    real, calls = getattr(owner, name), iter(range(10**6))

    def stop_at_the_third(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments)

    setattr(owner, name, stop_at_the_third)
    with contextlib.suppress(SystemExit):
        run(command, out)
    setattr(owner, name, real)
    run(command, str(shutil.copytree(out, "../finished")))
    results = runs.results(Path("../finished"))
    shutil.rmtree("../finished")
    return results


def main(folder):
    (folder / "version-1").mkdir(parents=True)
    os.chdir(folder / "version-1")
    torch.set_num_threads(1)
    nn.Linear.reset_parameters, socket.gethostname = repeat_units, lambda: "host"
    arithmetic.has_bfloat16, runs.Progress.shortest_interval = lambda device: False, 0
    workers.LocalWorkers = ThreadPoolExecutor  # So that jobs run with the settings above.
    Path("nudge.yaml").write_text(TASK)
    Path("released_classes.py").write_text(MINE)
    cloud = np.random.default_rng(0).uniform([0.46, 0, 0.46], [0.54, 0.05, 0.54], (40, 3))
    np.savetxt("lump.csv", cloud, "%.4f", ",", header="x,y,z", comments="")
    for out, command in COMMANDS.items():
        run(command, out)
    numbers = {"commands": COMMANDS | {out: entry[0] for out, entry in UNFINISHED.items()}}
    numbers["resumed"] = {out: interrupt(entry[0], out, *entry[1:]) for out, entry in UNFINISHED.items()}

    def make():
        return gym.make("Plasticine-v0", task="nudge.yaml", n_particles=16)

    env = make()
    numbers["task"] = {"start": env.reset()[0]["points"].tolist()}
    numbers["task"]["rewards"] = [env.step([-0.3, 0, -0.5, 0.3, 0, -0.5])[1] for _ in range(10)]

    dataset = Dataset("data")
    numbers["dataset"] = {}
    for split in SPLITS:
        batch = dataset.read(dataset.windows(split), 7, torch.zeros(()))
        arrays = [batch.points, batch.tools, batch.actions, batch.losses, *batch.start]
        numbers["dataset"][split] = [[list(array.shape), array.double().abs().sum().item()] for array in arrays]

    points = torch.tensor(cloud, dtype=torch.float32)[None]
    numbers["latents"] = {
        name: Encoder.load(name).encode(points[0]).tolist() for name in ("autoencoder", "own-network")
    }
    encoder, decoder = Encoder.load("autoencoder"), PointDecoder(1024, torch.zeros(16, 3))
    decoder.load_state_dict(decoder_weights("autoencoder"))
    numbers["decoded"] = encoder.denormalize(decoder(encoder.features(points)))[0].tolist()

    from released_classes import Reduced

    agents = {
        "mbpo": MBPO(Reduced(CameraObservation(make(), n_points=8), how="amax"), seed=0).learn(3),
        "td3": TD3Agent(DownsampleObservation(make(), 2), seed=0, episodes=2, random_steps=90).learn(2),
        "trajectory": TrajectoryOptimizer(LearnedObservation(make(), "autoencoder"), seed=0).learn(3),
    }
    numbers["policies"] = {}
    for name, agent in agents.items():
        agent.save(f"{name}.safetensors")
        numbers["policies"][name] = {"returns": agent.returns, "played": policies.play_episode(agent.env, agent).total}

    Path("numbers.json").write_text(json.dumps(numbers))
    with tarfile.open("../version-1.tar.xz", "w:xz", preset=9) as archive:
        archive.add(".", filter=lambda entry: None if "__pycache__" in entry.name else entry)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
