"""What scaling time changes, what a mesh costs, and plans between real scans.

    OMP_NUM_THREADS=1 python benchmarks/real_dough.py SCANS [time] [tools] [plans]

SCANS has RoboCook's files, as dough/B0.ply and tools/gripper_l.stl.
"""

import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
import trimesh
import yaml
from common import example_dough, milliseconds, output_of, publish, table

from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.tasks.task import Task

RUNS = Path("runs/real-dough").absolute()


def example(**changes):
    path = example_dough().absolute()
    return yaml.safe_load(path.read_text().replace("file: ", f"file: {path.parent}/")) | changes


def scaled_time(_):
    """The example's gripper pinches the block and opens again. Each step is cut in ten, for true time to fit."""
    ends = {}
    for scale in (1, "auto", 60):
        document = example(episode_steps=180)
        document["workspace"] |= {"step_duration": 0.01, "time_scale": scale}
        document["tools"]["hand"]["action_scale"] = [0, 0, 0, 0, 0, 0, 0.0004]
        if scale == 60:  # In steps that short, the material would count as too soft.
            document["workspace"]["step_duration"], document["tools"]["hand"]["action_scale"][6] = 0.1, 0.004
        env = gym.make("Plasticine-v0", task=document)
        start, parts = env.reset()[0]["points"], 1 if scale == 60 else 10
        for sign in [1] * 15 * parts + [-1] * 3 * parts:
            points = env.step(sign * env.action_space.high)[0]["points"]
        ends[env.unwrapped.task.units.time_scale] = points
    rows = []
    for scale, points in ends.items():
        errors, moves = (1e3 * np.linalg.norm(points - other, axis=1) for other in (ends[1], start))
        inertia = 1098 * (scale * 0.02) ** 2 / 11e3
        rows.append(
            [
                f"{scale:.0f}",
                f"{inertia:.1%}",
                f"{moves.mean():.1f}",
                f"{errors.mean():.2f}",
                f"{np.quantile(errors, 0.99):.2f}",
            ]
        )
    header = ["`time_scale`", "ρv² / σ", "Mean move (mm)", "Mean error (mm)", "99% are within (mm)"]
    publish("real-dough.md", "time", table(header, rows))


def tool_costs(scans):
    RUNS.mkdir(parents=True, exist_ok=True)
    trimesh.creation.icosphere(4, 0.015).export(RUNS / "ball.stl")
    moves = {"position": [0.4, -0.05, 0.035], "action_scale": [0.002] * 3}
    tools = {
        "A sphere": {"shape": "sphere", "radius": 0.015} | moves,
        "The same as a mesh": {"shape": "mesh", "file": RUNS / "ball.stl"} | moves,
        "A gripper with RoboCook's fingers": robocook(scans) | {"gap": 0.035},
    }
    rows = []
    for name, tool in tools.items():
        document = example(tools={"it": tool}, substeps=60)
        document["workspace"]["time_scale"] = 20
        rows.append([name, *step_costs(Task(document))])
    ratios = [[name, f"{alone / rows[0][1]:.2f}", f"{both / rows[0][2]:.2f}"] for name, alone, both in rows[1:]]
    publish("real-dough.md", "tools", table(["", "A step", "With its gradient"], ratios))


def step_costs(task):
    state = task.reset()
    action = torch.full_like(state.action, -0.2)
    alone = milliseconds(lambda: task.step(state, action), 31, time.process_time)
    action.requires_grad_()
    return alone, milliseconds(lambda: task.step(state, action).points.sum().backward(), 31, time.process_time)


def robocook(scans):
    """A flat finger and a round one, which hang from above and close along y."""
    return {
        "shape": "gripper",
        "fingers": [{"shape": "mesh", "file": f"{scans}/tools/gripper_{each}.stl"} for each in ("r_wall", "l")],
        "gap": 0.06,
        "position": [0.4, -0.053, 0.075],
        "quaternion": [0, 1, 1, 0],
        "action_scale": [0.002, 0.002, 0, 0, 0, 0.03, 0.004],
    }


def plans(scans):
    RUNS.mkdir(parents=True, exist_ok=True)
    rows = []
    for letter in "BC":
        start, goal = ({"dough": {"shape": "scan", "file": f"{scans}/dough/{letter}{k}.ply"}} for k in (0, 1))
        document = example(bodies=start, target={"bodies": goal}, tools={"hand": robocook(scans)})
        (path := RUNS / f"{letter}.yaml").write_text(yaml.safe_dump(document, sort_keys=False))
        begun = os.times().children_user + os.times().children_system
        output_of(Path(sys.executable).with_name("plasticine"), "optimize", path, "--out", RUNS / letter, "--overwrite")
        minutes = (os.times().children_user + os.times().children_system - begun) / 60
        rows.append(
            [f"A block to the letter {letter}", f"{runs.results(RUNS / letter)['progress']:.2f}", f"{minutes:.1f}"]
        )
    publish("real-dough.md", "plans", table(["", "Progress", "Minutes"], rows))


if __name__ == "__main__":
    parts = {"time": scaled_time, "tools": tool_costs, "plans": plans}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]).absolute())
