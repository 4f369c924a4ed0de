"""Trains the encoders that ship, writes them to assets/encoders, and measures them at 8,192 particles.

    python benchmarks/shipped_encoders.py

It resumes from runs/ship, and trains only the encoders that are missing from assets/encoders.
"""

from functools import partial
from pathlib import Path

import torch
from common import HERE, publish, record, run_jobs, table

from plasticine_srl_envs.representation import Encoder, Training, methods, shipped, train
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.storage.datasets import Dataset
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.evaluation import Evaluation, evaluate
from plasticine_srl_envs.study.recipes import Observation, Simulation
from plasticine_srl_envs.study.report import published
from plasticine_srl_envs.study.scheduling import entries
from plasticine_srl_envs.study.scheduling.graph import Job

RUNS = Path("runs/ship").absolute()
TASKS = ("Rope", "Chopsticks")
SMALL, FULL = 1024, 8192
#: For the autoencoder and E2C. Above their default, it moves the encoder further, at a cost to its own decoder.
RATE = 1e-4
EVALUATION = Evaluation(decoder_epochs=0, windows=200)
SCORED = [*(entries.BUILT_IN[name][0] for name in methods.METHODS), entries.BUILT_IN["controls"][0]]


def folder(task, name):
    return RUNS / f"{task.lower()}-{name}"


def export(task, method):
    """Round to float16, and standardise for the default number of particles."""
    encoder, dataset = Encoder.load(folder(task, method)), Dataset(folder(task, FULL))
    for weight in encoder.parameters():
        weight.copy_(weight.half())
    frames = dataset.read(dataset.windows("train")[::13], 0, torch.zeros(())).points[:, 0]
    encoder.calibrate(encoder.features(frames))
    encoder.save(shipped.path(task, method), half=True)


def measure(task, entry, out):
    if entry.method and not shipped.path(task, entry.method).exists():
        export(task, entry.method)
    evaluate(folder(task, FULL), Observation(encoder=entry.method or entry.frozen), out, EVALUATION)


def job(task, name, function, *needs):
    return Job(folder(task, name), partial(function, out=folder(task, name)), tuple(folder(task, n) for n in needs))


def collection(task, n):
    """With one seed, every size has the same actions in the same splits."""
    return job(task, n, partial(collect, task, settings=Collection(windows=4800), simulation=Simulation(n_particles=n)))


def training(task, name, method, *needs, **settings):
    function = partial(train, folder(task, SMALL), method=method, settings=Training(**settings))
    return job(task, name, function, SMALL, *needs)


def start(task):
    return training(task, "start", "autoencoder", epochs=3, learning_rate=RATE)


def jobs(task):
    missing = [name for name in methods.METHODS if not shipped.path(task, name).exists()]
    continued = {entry.method: entry for entry in (entries.DIFFSRL, entries.AS_MANY_UPDATES)}
    yield collection(task, FULL)
    if missing:
        yield collection(task, SMALL)
    if continued.keys() & missing:
        yield start(task)
    for name in missing:
        if name in continued:
            yield training(task, name, name, "start", init=folder(task, "start"), epochs=1, **continued[name].settings)
        elif name == "e2c":  # It rebuilds two frames of each window.
            yield training(task, name, name, epochs=2, learning_rate=RATE)
        else:
            yield training(task, name, name, epochs=4)
    for entry in SCORED:
        yield job(task, f"{entry.name}-metrics", partial(measure, task, entry), FULL, *{entry.method} & {*missing})


def rows(task):
    for entry in SCORED:
        found, paper = runs.results(folder(task, f"{entry.name}-metrics")), published.METRICS[task].get(entry.name)
        chamfer, error = (f"{value:.3f}" for value in paper) if paper else ("", "")
        title = entry.title + " (collapsed)" * found["collapsed"]
        yield [title, f"{found['rollout_chamfer']:.4f}", chamfer, f"{found['reward_mse']:.3f}", error]
    yield [
        "Resampling level; the reward's variance",
        f"{found['resampling_level']:.4f}",
        "",
        f"{found['reward_variance']:.3f}",
        "",
    ]


if __name__ == "__main__":
    every = [job for task in TASKS for job in jobs(task)]
    run_jobs(every)
    record(HERE / "results" / "shipped-encoders.json", [job for job in every if job.name.endswith("-metrics")])
    for task in TASKS:
        header = [task, "Rollout Chamfer", "Paper", "Reward MSE", "Paper"]
        publish("shipped-encoders.md", task.lower(), table(header, rows(task)))
