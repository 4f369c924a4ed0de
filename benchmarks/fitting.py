"""How well `fit` finds a material, from a guess three times off and one noisy camera.

    OMP_NUM_THREADS=1 python benchmarks/fitting.py FOLDER [WORD ...]

FOLDER has recordings of PlasticineLab, as in tests/recordings. With words, it runs only the cases that have one in
their name. Cases that benchmarks/results/fitting.json records are not repeated.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import HERE, example_dough, publish, table, working_actions

from plasticine_srl_envs import Recording, fit
from plasticine_srl_envs.sensors import CameraPoints, views
from plasticine_srl_envs.storage import files
from plasticine_srl_envs.study.recipes import Simulation
from plasticine_srl_envs.tasks import bodies
from plasticine_srl_envs.tasks import files as task_files
from plasticine_srl_envs.tasks.task import Task

RESULTS = HERE / "results" / "fitting.json"
EXAMPLES = HERE.parent / "examples"
#: In widths of the world.
NOISE, OUTLIERS = 0.002, 0.01


def seen(task, tools, particles):
    """`tools` (steps + 1, k) and `particles` by step are in the simulator's units."""
    sensor = CameraPoints(
        cameras=views(task.scene.camera, 1), volume=task.scene.volume, n_points=1024, noise=NOISE, outliers=OUTLIERS
    )
    sensor.seed(0)
    shapes = task.simulator.tools
    clouds = {
        step: task.units.outward(
            sensor.observe(torch.as_tensor(points)[None], shapes, torch.as_tensor(tools[[step]]))[0]
        )
        for step, points in particles.items()
    }
    return Recording(task.units.tools_outward(tools, shapes), clouds)


def of_ours(name, actions=None):
    task = Task(name)
    other = bodies.scattered(list(task.scene.bodies.values()), task.n_particles, task.scene.resolution, 1000)[0]
    states = [task.reset(points=task.units.outward(other))]  # Not the particles that the fit has.
    for action in working_actions(task) if actions is None else actions:
        states.append(task.step(states[-1], [action]))
    steps = np.linspace(0, len(states) - 1, 11).round().astype(int)[1:].tolist()
    tools = np.array([state.tools[0].numpy() for state in states])
    return task, seen(task, tools, {step: states[step].points[0] for step in steps})


def of_theirs(path):
    recorded = np.load(path)
    task = Task(str(recorded["task"]).removesuffix("3D"), n_particles=len(recorded["x0"]))
    return task, seen(task, recorded["tool_state"], dict(zip(recorded["steps"].tolist(), recorded["x"], strict=True)))


def measure(task, recording, factors, out):
    """`factors` are those by which the guess's modulus and yield stress are off."""
    true = task.scene.material.as_written(task.units)
    guess = {
        name: str(true[name] * factor) for name, factor in zip(("youngs_modulus", "yield_stress"), factors, strict=True)
    }
    with tempfile.TemporaryDirectory() as folder:
        path, start = task_files.copy(task.file, Path(folder), material=guess), time.process_time()
        found = fit(path, recording, out, simulation=Simulation(n_particles=task.n_particles), overwrite=True)
    print(found, flush=True)
    values = {name: [true[name], *each] for name, each in found.values.items()}
    return {"factors": factors, "seconds": time.process_time() - start, "values": values}


def cell(true, value, low, high, determined):
    return (
        "{:,g} ({:,g} to {:,g})".format(*(float(f"{each:.3g}") for each in (value, low, high)))
        if determined
        else "not determined"
    )


if __name__ == "__main__":
    theirs, words = Path(sys.argv[1]), sys.argv[2:] or [""]
    press = [[0, -0.6, 0]] * 25 + [[0, 0.6, 0]] * 15
    grip = [[0, 0, 0, 0, 0, 0, 1]] * 12 + [[0, 0, 0, 0, 0, 0, -1]] * 4
    cases = {
        "press.yaml": (lambda: of_ours(EXAMPLES / "press.yaml", press), (1, 3)),
        "Rope": (lambda: of_ours("Rope"), (3, 1 / 3)),
        "Chopsticks": (lambda: of_ours("Chopsticks"), (1 / 3, 1 / 3)),
        "dough.yaml": (lambda: of_ours(example_dough(), grip), (1, 1 / 3)),
        "PlasticineLab's Rope": (lambda: of_theirs(theirs / "rope_v1_soft666_n2000.npz"), (1, 3)),
        "PlasticineLab's Chopsticks": (lambda: of_theirs(theirs / "chopsticks_v1_soft666_n2000.npz"), (1, 1 / 3)),
        "PlasticineLab's RollingPin": (lambda: of_theirs(theirs / "rollingpin_v1_soft666_n2000.npz"), (1, 3)),
    }
    results = files.read_json(RESULTS, "result") if RESULTS.exists() else {}
    for index, (name, (build, factors)) in enumerate(cases.items()):
        if name not in results and any(word in name for word in words):
            results[name] = measure(*build(), factors, Path("runs/fitting") / str(index))
            files.write_json(RESULTS, results)
    rows = []
    for name in filter(results.__contains__, cases):
        own = results[name]
        (true, value, *_, determined), stiffness = own["values"]["yield_stress"], own["values"]["youngs_modulus"]
        off = f"{value / true - 1:+.1%}" if determined else ""
        rows.append(
            [
                name,
                f"{true:,g}",
                cell(*own["values"]["yield_stress"]),
                off,
                f"{stiffness[0]:,g}",
                cell(*stiffness),
                round(own["seconds"]),
            ]
        )
    header = ["Recording", "Yield stress", "Fit", "Off by", "Young's modulus", "Fit", "Seconds"]
    publish("fitting.md", "fits", table(header, rows))
