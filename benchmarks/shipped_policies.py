"""Policies on the shipped DiffSRL encoders of the paper's network.

    python benchmarks/shipped_policies.py ROPE.npy CHOPSTICKS.npy

The files are PlasticineLab's variant 1 targets. Runs resume from runs/shipped-policies. Those that
benchmarks/results/shipped-policies.json records are not repeated, so delete it to run all anew.
"""

import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from common import DOCS, HERE, publish, record, restore, run_jobs, table
from stable_baselines3 import TD3
from stable_baselines3.common.noise import NormalActionNoise

from plasticine_srl_envs.storage import files
from plasticine_srl_envs.study import pictures, policies
from plasticine_srl_envs.study.pictures import Panel
from plasticine_srl_envs.study.recipes import Env, Observation, Recipe
from plasticine_srl_envs.study.report import findings, published
from plasticine_srl_envs.study.scheduling.graph import Job
from plasticine_srl_envs.wrappers import DiffSRLObservation

RUNS = Path("runs/shipped-policies").absolute()
RESULTS = HERE / "results" / "shipped-policies.json"
TASKS = ("Rope", "Chopsticks")
VARIANTS = range(1, 6)
#: PlasticineLab's own TD3 after 200 episodes, read by eye from its charts.
THEIR_TD3 = {"Rope": 38, "Chopsticks": 30}


def job(name, verb, task, env, seed):
    settings = {"seed": seed} | ({"preset": "paper", "episodes": 200} if verb == "td3" else {})
    recipe, out = (
        Recipe(task, env, Observation(encoder="diffsrl", network="pcn")),
        RUNS / f"{task.lower()}-{name}-{seed}",
    )
    return Job(out, partial(policies.learn, verb, recipe, out, 200, settings))


def stock_td3(out):
    """Stable-Baselines3 alone, with the paper's settings."""
    env, noise = (
        DiffSRLObservation(gym.make("PlasticineRope-v0"), network="pcn"),
        NormalActionNoise(np.zeros(6), np.full(6, 0.1)),
    )
    settings = {"learning_rate": 3e-4, "buffer_size": 50_000, "learning_starts": 2500, "action_noise": noise}
    model = TD3("MlpPolicy", env, **settings, seed=0, verbose=1).learn(50_000)
    returns = model.get_env().envs[0].get_episode_rewards()
    files.write_json(
        out / "results.json", {"returns": returns, "random_return": policies.random_return(Recipe("Rope"))}
    )


def experiments(targets):
    yield ("Rope", "stock"), [Job(RUNS / "rope-stock-0", partial(stock_td3, RUNS / "rope-stock-0"))]  # The longest.
    for task, target in zip(TASKS, targets, strict=True):
        setting = published.setting(Env(target=Path(target)))
        yield (task, "variants"), [job("variant", "mbpo", task, Env(variant=v, n_particles=1024), v) for v in VARIANTS]
        yield (task, "published"), [job("published", "mbpo", task, setting, seed) for seed in range(3)]
        yield (task, "td3"), [job("td3", "td3", task, Env(target=Path(target)), 0)]


def report(found):
    def curves(task, name):
        return [results["returns"] for results in findings.results(found[task, name])]

    def row(title, task, name, theirs):
        final, random = findings.final_return(found[task, name]), findings.spread(found[task, name], "random_return")
        return [title, task, f"{final:.0f}", round(random.mean) if random.values else "", theirs]

    rows = [row("MBPO, published setting", task, "published", published.RETURNS[task]["diffsrl"]) for task in TASKS]
    rows += [row("TD3, the paper's preset", task, "td3", THEIR_TD3[task]) for task in TASKS]
    rows += [row("Stock TD3", "Rope", "stock", "")]
    publish("shipped-encoders.md", "policies", table(["", "Task", "Return", "Random actions", "Published"], rows))
    td3 = {
        f"{title} on {task}": curves(task, name)
        for task, name, title in [*((t, "td3", "plasticine td3") for t in TASKS), ("Rope", "stock", "Stock")]
    }
    panels = [
        *(
            Panel(f"MBPO on {task}", {f"Variant {v}": [c] for v, c in enumerate(curves(task, "variants"), 1)})
            for task in TASKS
        ),
        Panel("MBPO in the published setting", {task: curves(task, "published") for task in TASKS}),
        Panel("TD3", td3),
    ]
    drawn = [panel for panel in panels if any(panel.curves.values())]
    pictures.write_panels(DOCS / "images" / "shipped-policies.png", drawn)


if __name__ == "__main__":
    planned = dict(experiments(sys.argv[1:]))
    every = [job for jobs in planned.values() for job in jobs]
    restore(RESULTS, every)
    try:
        run_jobs(every)
    finally:
        record(RESULTS, every)
        report(planned)
