"""What several test files need."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch

from plasticine_srl_envs.wrappers import LatentObservation

ROOT = Path(__file__).parent.parent
SMALL = 128

#: Recordings of PlasticineLab with its own targets, which have no licence and so are not in this repository.
REFERENCE = Path(os.environ.get("PLASTICINE_REFERENCE", ROOT.parent / "shared" / "reference"))


class Moments(LatentObservation):
    def encode(self, points):
        return torch.cat([points.mean(1), points.std(1)], -1)


def make(name="Rope", n_particles=SMALL, **settings):
    return gym.make(f"Plasticine{name}-v0", n_particles=n_particles, **{"device": "cpu"} | settings)


def make_vec(task="Rope", num_envs=2, **settings):
    return gym.make_vec(f"Plasticine{task}-v0", num_envs, **{"n_particles": SMALL, "device": "cpu"} | settings)


def small_frames(folder):
    """The built-in Rope as a user's file, with small frames."""
    text = (ROOT / "assets" / "tasks" / "rope.yaml").read_text()
    (folder / "my rope.yaml").write_text(text.replace("camera: {", "camera: {width: 48, height: 48, "))
    return folder / "my rope.yaml"


def push(task, steps, batch=1, seed=0):
    """Random actions (steps, batch, action) that take each tool into the material."""
    actions = np.random.default_rng(seed).uniform(-0.3, 0.3, (steps, batch, task.action_size))
    toward = {
        "Rope": [0.3, 0, -0.7, -0.3, 0, -0.7],
        "Chopsticks": [0.2, 0.3, 0, 0, 0, 0, -0.05],
        "Torus": [0, -0.7, 0],
        "Pinch": [0, -0.7, 0],
        "Table": [0.3, 0, 0.3],
    }
    return torch.tensor(actions + toward.get(task.file.name, 0))


def advance(task, actions, state=None):
    state = task.reset(actions.shape[1]) if state is None else state
    for action in actions:
        state = task.step(state, action)
    return state


def slope(function, x, direction, step=1e-6):
    """The central difference of a scalar function along a direction."""
    with torch.no_grad():
        return float(function(x + step * direction) - function(x - step * direction)) / (2 * step)


def like(tensor, seed=0):
    return torch.randn(tensor.shape, dtype=tensor.dtype, generator=torch.Generator().manual_seed(seed))


def python(code, *arguments):
    """Run a script in a new process. The timeout turns a hang into a failure."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("TI_", "ENABLE_TAICHI", "DISPLAY"))}
    environment["PYTHONPATH"] = str(ROOT / "tests")
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder) / "script.py").write_text(textwrap.dedent(code))
        command = [sys.executable, script, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=folder, env=environment)
    assert result.returncode == 0, result.stderr[-3000:]
    return result
