"""Trains the PointNets that ship, into assets/encoders, and measures the score's stored rows, into assets/scores.

    python benchmarks/shipped_encoders.py

It resumes from runs/ship, and makes only the files and rows that are missing from assets.
"""

import json
from functools import partial
from pathlib import Path

import filelock
from common import run_jobs

from plasticine_srl_envs.representation import Encoder, Training, methods, shipped, train
from plasticine_srl_envs.representation.encoder import decoder_weights
from plasticine_srl_envs.storage import files
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.controls import write_untrained
from plasticine_srl_envs.study.recipes import Simulation
from plasticine_srl_envs.study.scheduling.graph import Job
from plasticine_srl_envs.study.scheduling.ranking import AS_DIFFSRL
from plasticine_srl_envs.study.scoring import measuring, stored, subject
from plasticine_srl_envs.tasks.names import RANDOM_TASKS

RUNS = Path("runs/ship").absolute()
FIXED_TASKS = ("Rope", "Chopsticks")


def folder(task, name):
    return RUNS / f"{task.lower()}-{name}"


def job(task, name, function, *needs):
    return Job(folder(task, name), partial(function, out=folder(task, name)), tuple(folder(task, n) for n in needs))


def collection(task):
    fixed = {"settings": Collection(windows=3000, iterations=15), "simulation": Simulation(n_particles=1024)}
    return job(task, "data", partial(collect, task, **(fixed if task in FIXED_TASKS else {})))


def training(task, name, method, start=None, **settings):
    if start:
        settings |= AS_DIFFSRL | {"init": folder(task, start)}
    function = partial(train, folder(task, "data"), method=method, settings=Training(**settings))
    return job(task, name, function, "data", *filter(None, [start]))


def ship(task, name, out):
    """In float16."""
    encoder, decoder = Encoder.load(folder(task, name)), decoder_weights(folder(task, name))
    encoder.save(shipped.path(task, name), half=True, decoder=decoder)
    files.write_json(out / "results.json", {"bytes": shipped.path(task, name).stat().st_size})


def recorded(task):
    return json.loads(stored.path(task).read_bytes()) if stored.path(task).exists() else {}


def measure(task, name, out):
    row = measuring.measure(stored.TITLES[name], subject.resolve(stored.source(name, task), task)[1], task)
    with filelock.FileLock(RUNS / "rows.lock"):
        rows = recorded(task) | {name: row.record()}
        lines = ",\n".join(f'"{key}": {json.dumps(rows[key], separators=(",", ":"))}' for key in sorted(rows))
        files.write_bytes(stored.path(task), f"{{\n{lines}\n}}\n".encode())
    files.write_json(out / "results.json", {"control": row.control})


def jobs(task):
    trained = [name for name in methods.METHODS if name != "supervised" or task in RANDOM_TASKS]
    missing = [
        name for name in trained + ["untrained"] * (task in RANDOM_TASKS) if not shipped.path(task, name).exists()
    ]
    if missing:
        yield collection(task)
    if {"diffsrl", "autoencoder"}.intersection(missing):
        yield training(task, "start", "autoencoder")
    for name in missing:
        if name == "untrained":
            yield job(task, name, partial(write_untrained, folder(task, "data")), "data")
        else:
            yield training(task, name, name, "start" if name in ("diffsrl", "autoencoder") else None)
        yield job(task, f"{name}-file", partial(ship, task, name), name)
    for name in stored.TITLES if task in RANDOM_TASKS else ():
        if name not in recorded(task):
            yield job(task, f"{name}-row", partial(measure, task, name), *[f"{name}-file"] * (name in missing))


if __name__ == "__main__":
    run_jobs([each for task in (*RANDOM_TASKS, *FIXED_TASKS) for each in jobs(task)])
