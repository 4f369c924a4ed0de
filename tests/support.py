"""What several test files need."""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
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


def lump(**changes):
    """A short task as a dict. It has Rope's tools, so no other kernels are compiled for it."""
    ball = {"shape": "sphere", "radius": 0.03, "action_scale": [0.01, 0.01, 0.01]}
    return {
        "n_particles": 64,
        "reference_particles": 1000,
        "episode_steps": 8,
        "bodies": {"lump": cube(0.5, 0.7)},
        "tools": {
            "left": ball | {"position": [0.41, 0.03, 0.7]},
            "right": ball | {"position": [0.59, 0.03, 0.7]},
            "pillar": {"shape": "cylinder", "radius": 0.1, "half_height": 0.2, "position": [0.2, 0, 0.2]},
        },
        "target": {"bodies": {"lump": cube(0.55, 0.7)}},
        "camera": {"width": 32, "height": 32},
    } | changes


def varying(**changes):
    """`lump`, with a start, a goal and a material that are drawn for each episode."""
    drawn = {"bodies": {"lump": cube("0.49..0.51", "0.68..0.72")}, "material": {"yield_stress": "30..70"}}
    return lump(**drawn | {"target": {"bodies": {"lump": cube("0.53..0.57", 0.7)}}} | changes)


def cube(x, z, **more):
    return {"shape": "box", "size": [0.08, 0.08, 0.08], "center": [x, 0.043, z]} | more


#: An action of `lump` that pinches it between the balls.
SQUEEZE = np.float32([0.8, 0.1, 0.2, -0.6, 0, -0.1])


def own(task, num_envs=None, **settings):
    """An env, or a vector env, of a dict or a `Task`."""
    if num_envs:
        return gym.make_vec("Plasticine-v0", num_envs, task=task, **settings)
    return gym.make("Plasticine-v0", task=task, **settings)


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
        "RandomRope": [0.1, 0, -0.7, -0.1, 0, -0.7, 0, 0, 0.7],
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


def quick_if(condition, value, **options):
    """A test's parameter, which otherwise is left to `make test-all`."""
    return pytest.param(value, marks=() if condition else pytest.mark.slow, **options)
