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


def pinch(scale, cells):
    """Each particle's move in mm, as the example's gripper closes and opens. True time needs shorter steps."""
    parts, document = 1 if scale == "auto" else 10, example(episode_steps=180, cells=cells)
    document["workspace"] |= {"step_duration": 0.1 / parts, "time_scale": scale}
    document["tools"]["hand"]["action_scale"] = [0, 0, 0, 0, 0, 0, 0.004 / parts]
    env = gym.make("Plasticine-v0", task=document)
    start = env.reset(options={"points": Task(example()).start_points})[0]["points"]
    for sign in [1] * 15 * parts + [-1] * 3 * parts:
        points = env.step(sign * env.action_space.high)[0]["points"]
    return env.unwrapped.task.units.time_scale, 1e3 * (points - start)


def scaled_time(_):
    rows, true = [], None
    for scale, cells in ((1, 32), (3, 32), ("auto", 32), (1, 48)):
        used, moves = pinch(scale, cells)
        true = moves if true is None else true
        lengths, errors = (np.linalg.norm(each, axis=1) for each in (moves, moves - true))
        figures = [f"{each:.1f}" for each in (lengths.mean(), errors.mean(), np.quantile(errors, 0.99))]
        rows.append([f"`auto`, which is {used:.0f}" if scale == "auto" else scale, cells, *figures])
    header = ["`time_scale`", "Cells", "Mean move (mm)", "Mean difference (mm)", "99% are within (mm)"]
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
