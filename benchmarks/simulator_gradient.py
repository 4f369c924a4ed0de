"""Does the simulator's gradient make a better latent than an autoencoder with as many updates?

    python benchmarks/simulator_gradient.py

It resumes from runs/ship. Jobs that benchmarks/results/simulator-gradient.json records are not repeated.
"""

from functools import partial

import numpy as np
from common import HERE, publish, record, restore, run_jobs, table
from shipped_encoders import collection, folder, job, training

from plasticine_srl_envs.representation import Encoder
from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.study.scoring import measuring, result, subject
from plasticine_srl_envs.study.scoring.rows import Estimate

RESULTS = HERE / "results" / "simulator-gradient.json"
#: Its tools grip the material, and hide much of it from the camera.
TASK = "RandomChopsticks"
WIDTHS, SEEDS, PAIR = (8, 32, 256), range(3), ("autoencoder", "diffsrl")


def measure(name, start, out):
    row = measuring.measure(name, subject.resolve(folder(TASK, name), TASK)[1], TASK)
    after, before = (Encoder.load(folder(TASK, each)).network.state_dict() for each in (name, start))
    moved = sum((after[key] - before[key]).square().sum() for key in before) / sum(
        w.square().sum() for w in before.values()
    )
    found = {"progress": row.progress.mean(0).round(4).tolist(), "success": row.success.mean()}
    files.write_json(out / "results.json", found | {"camera": row.errors["camera"].mean, "moved": moved.sqrt().item()})


def jobs(width, seed):
    yield training(TASK, start := f"start-{width}-{seed}", "autoencoder", latent_size=width, seed=seed)
    for method in PAIR:
        yield training(TASK, name := f"{method}-{width}-{seed}", method, start, seed=seed)
        yield job(TASK, f"{name}-score", partial(measure, name, start), name, start, "data")


def line(width):
    def both(key):
        found = [[runs.results(folder(TASK, f"{method}-{width}-{seed}-score")) for seed in SEEDS] for method in PAIR]
        return np.array([[each[key] for each in seeds] for seeds in found])

    def means(key, style):
        return " / ".join(format(each.mean(), style) for each in both(key))

    lead, camera = Estimate.of(np.diff(both("progress"), axis=0)[0]), both("camera")
    changes = ", ".join(f"{change:+.1%}" for change in camera[1] / camera[0] - 1)
    return [
        width,
        means("progress", ".3f"),
        result.cell(lead, 3),
        means("success", ".0%"),
        changes,
        means("moved", ".0%"),
    ]


if __name__ == "__main__":
    every = [collection(TASK), *(each for seed in SEEDS for width in WIDTHS for each in jobs(width, seed))]
    scores = [each for each in every if each.name.endswith("-score")]
    restore(RESULTS, scores)
    needed = {need for each in scores if not each.finished for need in (each.folder, *each.needs)}
    try:
        run_jobs([each for each in every if each.folder in needed])
    finally:
        record(RESULTS, scores)
    header = ["Latent", "Progress", "DiffSRL's lead", "Success", "Change in keypoint error", "Weights moved"]
    publish("results.md", "gradient", table(header, map(line, WIDTHS)))
