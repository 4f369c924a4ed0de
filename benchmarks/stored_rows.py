"""Writes the tables about the score's stored rows and the shipped encoders, from what is in assets, and the example."""

import shutil
import tempfile

import numpy as np
import torch
from common import DOCS, publish, table
from scipy.stats import spearmanr

from plasticine_srl_envs import score
from plasticine_srl_envs.representation import Encoder
from plasticine_srl_envs.sensors import flaws
from plasticine_srl_envs.study.scoring import readouts, result, stored
from plasticine_srl_envs.tasks.names import RANDOM_TASKS, TEST_EPISODES
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import LatentObservation

ROWS = {task: stored.rows(task) for task in RANDOM_TASKS}


class Moments(LatentObservation):
    def encode(self, points):
        return torch.cat([points.mean(1), points.std(1)], -1)


def control(name):
    return [f"{result.cell(rows[name].control, 3)}, {rows[name].success.mean():.0%}" for rows in ROWS.values()]


def agreement(key, names):
    """Between a small error and much progress, over the rows of each task."""
    pairs = ([(-rows[name].errors[key].mean, rows[name].control.mean) for name in names] for rows in ROWS.values())
    return ", ".join(f"{spearmanr(each).statistic:.2f}" for each in pairs)


def unsteadiness(task, method):
    encoder, starts = Encoder.load(method, task=task), Task(task).reset(episode=range(TEST_EPISODES)).points
    clean, flawed = encoder(starts), encoder(flaws.disturbed(starts, 0.003, 0.01, np.random.default_rng(0)))
    return f"{(flawed - clean).norm(dim=1).mean() / torch.pdist(clean).mean():.2f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print(example := score(Moments, "RandomRope", folder))
        shutil.copyfile(f"{folder}/score.png", DOCS / "images" / "score.png")
    publish("score.md", "verdict", f"> {example.verdict}")
    order = sorted(stored.TITLES, key=lambda name: -sum(rows[name].control.mean for rows in ROWS.values()))
    publish("score.md", "rows", table(["", *RANDOM_TASKS], [[stored.TITLES[name], *control(name)] for name in order]))
    trained = [name for name in (*stored.METHODS, "supervised") if name != "forward"]
    titles = readouts.READOUTS | {key: f"Keypoints, {title.lower()}" for key, title in readouts.VIEWS.items()}
    lines = [[title, agreement(key, stored.TITLES), agreement(key, trained)] for key, title in titles.items()]
    publish("score.md", "agreement", table(["Read-out", "All rows", "Trained encoders, without Forward"], lines))
    lines = [[stored.TITLES[m], *(unsteadiness(task, m) for task in RANDOM_TASKS)] for m in ("diffsrl", "untrained")]
    publish("shipped-encoders.md", "steady", table(["", *RANDOM_TASKS], lines))
