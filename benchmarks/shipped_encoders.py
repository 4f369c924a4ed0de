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
from plasticine_srl_envs.study import entries, published
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.evaluation import Evaluation, evaluate
from plasticine_srl_envs.study.graph import Job
from plasticine_srl_envs.study.recipes import Observation, Simulation

RUNS = Path("runs/ship").absolute()
TASKS = ("Rope", "Chopsticks")
SMALL, FULL = 1024, 8192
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


def jobs(task):
    def job(name, function, *needs):
        return Job(folder(task, name), partial(function, out=folder(task, name)), tuple(folder(task, n) for n in needs))

    def training(name, method, *needs, **settings):
        return job(
            name, partial(train, folder(task, SMALL), method=method, settings=Training(**settings)), SMALL, *needs
        )

    for n in (SMALL, FULL):  # With one seed, both have the same actions in the same splits.
        yield job(n, partial(collect, task, settings=Collection(windows=4800), simulation=Simulation(n_particles=n)))
    # E2C rebuilds two frames of each window.
    trainings = {name: training(name, name, epochs=2 if name == "e2c" else 4) for name in methods.METHODS}
    for e in (entries.DIFFSRL, entries.AS_MANY_UPDATES):
        trainings[e.method] = training(e.method, e.method, "start", init=folder(task, "start"), epochs=1, **e.settings)
    missing = {name: job for name, job in trainings.items() if not shipped.path(task, name).exists()}
    if missing.keys() & {"diffsrl", "autoencoder"}:
        yield training("start", "autoencoder", epochs=3)
    yield from missing.values()
    for entry in SCORED:
        yield job(f"{entry.name}-metrics", partial(measure, task, entry), FULL, *missing.keys() & {entry.method})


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
