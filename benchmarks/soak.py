"""Rough use for a long time, on every task. Fails on any fault, and writes its figures in docs/reliability.md.

python benchmarks/soak.py [STEPS]
"""

import itertools
import sys
import time
import warnings

import gymnasium as gym
import numpy as np
import torch
from common import publish, table

from plasticine_srl_envs.physics.terms import split
from plasticine_srl_envs.tasks.names import TASKS

KINDS = ("zero", "random", "saturated", "floor", "wall", "together")
SIZES = (500, 1000, 2000, 5000, 10_000)
GRADIENT_EVERY = 23


def policy(kind, task, rng):
    """A function of the step and the observation. The last three kinds crush the material."""
    held, wall = rng.choice([-1.0, 1.0], (5, task.action_size)), rng.choice([-1.0, 1.0]) * np.eye(3)[rng.choice([0, 2])]
    grips = rng.integers(task.n_particles, size=len(task.simulator.tools))

    def act(step, observation):
        if kind in ("zero", "random", "saturated"):
            return {"zero": 0 * held[0], "random": rng.uniform(-1, 1, task.action_size), "saturated": held[step // 10]}[
                kind
            ]
        states, action = split(observation["tools"], [tool.state_size for tool in task.simulator.tools]), []
        # "together" drives every tool at the last one, which in Rope is the pillar, and a lone tool at the middle.
        middle = states[-1][:3] if len(states) > 1 else observation["points"].mean(0)
        for tool, state, grip in zip(task.simulator.tools, states, grips, strict=True):
            push = {"floor": np.array([0, -1.0, 0]), "wall": wall, "together": middle - state[:3]}[kind]
            if step < 12:  # First get behind the material.
                push = observation["points"][grip] - 0.08 * push / (np.abs(push).max() + 1e-9) - state[:3]
            action += [*push / (np.abs(push).max() + 1e-9), *held[0, :3], 1][: len(tool.action_scale)]
        return np.array(action)

    return act


def megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096 / 1e6


def episode(index, name, kind, n):
    """Returns the greatest speed in it."""
    rng = np.random.default_rng(index)
    settings = {"variant": int(rng.integers(1, 6)), "softness": float(rng.choice([0, 666])), "n_particles": n}
    env = gym.make(f"Plasticine{name}-v0", target=np.full((1, 3), 0.5), device="cpu", **settings)
    task, (observation, _), actions, fastest = env.unwrapped.task, env.reset(), [], 0.0
    act = policy(kind, task, rng)
    for step in range(50):
        actions.append(act(step, observation))
        observation, reward, _, truncated, _ = env.step(actions[-1])
        assert observation in env.observation_space, "A particle or tool is outside the cube, or not finite."
        assert np.isfinite(reward)
        assert truncated == (step == 49)
        fastest = max(fastest, float(env.unwrapped.state.velocities.abs().max()))
    assert all(field.isfinite().all() for field in env.unwrapped.state)
    if index % GRADIENT_EVERY == 0:
        actions, state = torch.tensor(np.array(actions)[:, None], requires_grad=True), task.reset()
        sum(task.loss(state := task.step(state, action)).total.sum() for action in actions).backward()
        assert actions.grad.isfinite().all(), "A gradient is not finite."
    return fastest


if __name__ == "__main__":
    warnings.simplefilter("error", RuntimeWarning)
    episodes, start = int(sys.argv[1] if sys.argv[1:] else 100_000) // 50, time.time()
    cases, memory, fastest = itertools.cycle(itertools.product(SIZES[::-1], KINDS, TASKS)), [], 0.0
    for index, (n, kind, name) in enumerate(itertools.islice(cases, episodes)):
        try:
            fastest = max(fastest, episode(index, name, kind, n))
        except (AssertionError, RuntimeWarning) as error:
            raise SystemExit(f"Episode {index} ({name}, {kind}, {n} particles) failed: {error!r}") from error
        memory.append(megabytes())
    quarters = " / ".join(f"{max(part):.0f}" for part in np.array_split(memory, 4))
    assert max(memory) < 1.1 * max(memory[: len(memory) // 2]), f"Memory grows: {quarters} MB"
    rows = [
        ("Steps", f"{50 * episodes:,}"),
        ("Episodes differentiated over all 50 steps", len(range(0, episodes, GRADIENT_EVERY))),
        ("Crashes, non-finite values, particles outside the cube", "none (any one stops the script)"),
        ("Fastest particle, along one axis", f"{fastest:.0f} a second"),
        ("Most memory in each quarter of the run", f"{quarters} MB"),
        ("Time", f"{(time.time() - start) / 60:.0f} minutes"),
    ]
    publish("reliability.md", "soak", table(["Soak", ""], rows))
