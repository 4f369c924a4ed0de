"""Times a GPU beside the CPU of the same machine, and writes that table of docs/performance.md."""

import json
import sys
import time
from unittest import mock

import gymnasium as gym
import torch
from common import milliseconds, output_of, processor, publish, step_times, table, with_gradient

from plasticine_srl_envs.agents import MBPO
from plasticine_srl_envs.physics.compiler.runtime import Kernel
from plasticine_srl_envs.pointcloud.chamfer import chamfer
from plasticine_srl_envs.wrappers import CameraObservation, DiffSRLObservation, KeypointObservation

SIZES = [
    ("Rope", 10_000, 1),
    ("Rope", 10_000, 64),
    ("Rope", 100_000, 1),
    ("RandomRope", 256, 8),
    ("RandomRope", 256, 1024),
]


def launches(function, steps):
    with mock.patch.object(Kernel, "launch", autospec=True, side_effect=Kernel.launch) as counted:
        function()
    return counted.call_count // steps


def rows(device):
    def make(name, n, envs, **settings):
        return gym.make_vec(f"Plasticine{name}-v0", envs, n_particles=n, device=device, **settings)

    start = time.perf_counter()
    with_gradient((task := make("Rope", 1000, 1).task), task.reset())
    yield "Starting and compiling, forward and backward", f"{time.perf_counter() - start:.0f} s"
    state, action = task.reset(64), torch.zeros(64, 6, requires_grad=True)
    forward = launches(lambda: task.reward(task.step(state, action)), 1)
    both = launches(lambda: task.reward(task.step(state, action)).sum().backward(), 1)
    yield "Launches of the simulator in a step, and with backward", f"{forward} and {both}"
    for name, n, envs in SIZES:
        env, label = make(name, n, envs), f"{name}, {envs:,} × {n:,} particles"
        yield f"{label}: `step`", f"{envs * step_times(env, episodes=1, steps=20).mean():.4g} ms"
        both = milliseconds(lambda env=env: with_gradient(env.task, env.state, 10), 1) / 10
        yield f"{label}: step, loss and backward", f"{both:.4g} ms"
    env = make("Rope", 8192, 16, render_mode="rgb_array")
    for name, wrapper in {"DiffSRLObservation": DiffSRLObservation, "CameraObservation": CameraObservation}.items():
        yield (
            f"`{name}`, 16 × 8,192: `step`",
            f"{16 * step_times(wrapper.vector(env), episodes=1, steps=10).mean():.4g} ms",
        )
    yield "A 512×512 frame", f"{milliseconds(lambda: env.task.render(env.state[0])):.4g} ms"
    clouds = env.state.points
    yield "Chamfer distance, 16 × 8,192", f"{milliseconds(lambda: chamfer(clouds, clouds + 0.01).cpu()):.4g} ms"
    for batch in (8, 256):
        agent = MBPO(KeypointObservation(gym.make("PlasticineRandomRope-v0", device=device)), seed=0, batch=batch)
        yield f"An update of MBPO on RandomRope, batch {batch}", f"{milliseconds(lambda a=agent: a.learn(1), 2):.0f} ms"


if __name__ == "__main__":
    if len(sys.argv) > 1:  # Taichi has one device in a process.
        print(json.dumps(dict(rows(sys.argv[1]))))
    else:
        gpu, cpu = (json.loads(output_of(sys.executable, __file__, device)) for device in ("cuda", "cpu"))
        text = table(["", "GPU", "CPU"], [(name, gpu[name], cpu[name]) for name in gpu])
        publish("performance.md", "gpu", f"{text}\n\n{torch.cuda.get_device_name()}; {processor()}.")
