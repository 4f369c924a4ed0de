"""MBPO and its controls on the random tasks, with the pictures of docs/random-tasks.md.

Runs that benchmarks/results/random-tasks.json records are not repeated, so delete it to run all anew.
"""

import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from common import DOCS, HERE, publish, record, restore, run_jobs, table

from plasticine_srl_envs.agents import MBPO
from plasticine_srl_envs.storage import files
from plasticine_srl_envs.study import pictures
from plasticine_srl_envs.study.playing import play_episode
from plasticine_srl_envs.study.report import findings
from plasticine_srl_envs.study.scheduling.graph import Job
from plasticine_srl_envs.tasks.names import RANDOM_TASKS, TEST_EPISODES
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import BlindObservation, CentroidObservation, KeypointObservation

RUNS = Path("runs/random-tasks").absolute()
RESULTS = HERE / "results" / "random-tasks.json"
OBSERVATIONS = {"Keypoints": KeypointObservation, "Centroid": CentroidObservation, "Blind": BlindObservation}
UNLEARNED = {"Random actions": 1, "No action": 0}
SEEDS = range(3)


def finer(name, **settings):
    """With four times the task's particles."""
    return KeypointObservation(gym.make(f"Plasticine{name}-v0", n_particles=4 * Task(name).n_particles, **settings))


def learned(name, observation, seed, out):
    start = time.process_time()
    agent = MBPO(OBSERVATIONS[observation](gym.make(f"Plasticine{name}-v0")), seed=seed).learn()
    seconds, outcome = time.process_time() - start, agent.evaluate()
    results = {"progress": outcome.progress, "success": outcome.success, "minutes": seconds / 60}
    agent.save(out / "policy.safetensors")
    if observation == "Keypoints":
        results["finer"] = MBPO.load(out / "policy.safetensors", finer(name)).evaluate().progress
    files.write_json(out / "results.json", results)


def unlearned(name, scale, seed, out):
    task, generator = Task(name), torch.Generator().manual_seed(seed)
    state = task.reset(episode=range(TEST_EPISODES))
    for _ in range(task.episode_steps):
        state = task.step(state, scale * (2 * torch.rand(state.batch, task.action_size, generator=generator) - 1))
    info = task.info(state)
    files.write_json(out / "results.json", {"progress": info["progress"].mean(), "success": info["is_success"].mean()})


def job(name, row, seed):
    out = RUNS / name.lower() / f"{row.lower().replace(' ', '-')}-{seed}"
    play = partial(learned, name, row) if row in OBSERVATIONS else partial(unlearned, name, UNLEARNED[row])
    return Job(out, partial(play, seed, out))


def report(planned):
    def each(jobs, key, style):
        return ", ".join(format(value, style) for value in findings.spread(jobs, key).values)

    columns = {"progress": ".2f", "success": ".0%", "finer": ".2f", "minutes": ".1f"}
    rows = [[*key, *(each(jobs, *column) for column in columns.items())] for key, jobs in planned.items()]
    header = ["Task", "Policy", "Progress", "Success", "Progress, 4 × particles", "Minutes"]
    publish("random-tasks.md", "results", table(header, rows))


def draw(name):
    """The first test episodes, as the policy of seed 0 plays them."""
    env = finer(name, render_mode="rgb_array", camera={"width": 200, "height": 200})
    agent = MBPO.load(job(name, "Keypoints", 0).folder / "policy.safetensors", env)
    played = [play_episode(env, agent, episode=episode) for episode in range(6)]
    rows = {"Start": [each.frames[0] for each in played], "End": [each.frames[-1] for each in played]}
    titles = [f"{each.info['progress']:.2f}, {'success' if each.info['is_success'] else 'failure'}" for each in played]
    pictures.write_rows(DOCS / "images" / f"{name.lower()}.png", rows, titles, side=1.4)
    return [each.frames for each in played[:4]]


def film(episodes):
    """The tasks side by side. Each holds its last frame until the others end."""
    turns = zip(*episodes, strict=True)
    frames = [np.hstack([own[min(step, len(own) - 1)] for own in turn]) for turn in turns for step in range(32)]
    pictures.write_video(DOCS / "images" / "random-tasks.gif", frames)


if __name__ == "__main__":
    planned = {
        (name, row): [job(name, row, seed) for seed in (SEEDS if row != "No action" else SEEDS[:1])]
        for name in RANDOM_TASKS
        for row in (*OBSERVATIONS, *UNLEARNED)
    }
    every = sorted((job for jobs in planned.values() for job in jobs), key=lambda job: job.name[-1])
    restore(RESULTS, every)
    try:
        run_jobs(every)
    finally:
        record(RESULTS, every)
        report(planned)
    if all((job(name, "Keypoints", 0).folder / "policy.safetensors").exists() for name in RANDOM_TASKS):
        film([draw(name) for name in RANDOM_TASKS])
