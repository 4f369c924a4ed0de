"""TD3, SAC and PPO on the shipped DiffSRL encoders, beside MBPO and the controls, all with their defaults.

    python benchmarks/model_free.py ROPE.npy CHOPSTICKS.npy [WORD ...]

The files are PlasticineLab's variant 1 targets. With words, it runs only the jobs that have one in their name. Those
that benchmarks/results/model-free.json records are not repeated, so delete it to run all anew.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import DOCS, HERE, publish, record, restore, run_jobs, table
from matplotlib.figure import Figure

from plasticine_srl_envs.agents import MBPO, TD3Agent
from plasticine_srl_envs.storage import files
from plasticine_srl_envs.study import pictures, policies
from plasticine_srl_envs.study.recipes import Env, Observation, Recipe
from plasticine_srl_envs.study.scheduling.graph import Job

RUNS = Path("runs/model-free").absolute()
RESULTS = HERE / "results" / "model-free.json"
FIXED, COMPARED = ("Rope", "Chopsticks"), "RandomPush"
TITLES = {"td3": "TD3", "sac": "SAC", "ppo": "PPO", "mbpo": "MBPO", "blind": "TD3, blind"}
#: PlasticineLab's own TD3 after 200 episodes, read by eye from its charts.
THEIR_TD3 = {"Rope": 38, "Chopsticks": 30}
CHECKS, ENVS = 10, 16


def summary(outcome):
    return {"return": float(outcome.returns.mean()), "progress": outcome.progress, "success": outcome.success}


def train(out, task, name, seed, env, episodes):
    recipe = Recipe(task, env, Observation(encoder="blind" if name == "blind" else "diffsrl"))
    if name == "mbpo":
        agent = MBPO(recipe.make(), seed)
    else:
        agent = TD3Agent(recipe.make(ENVS if recipe.varies else 1), seed, algorithm=name.replace("blind", "td3"))
    seconds, curve = 0.0, []
    for count in np.diff(np.linspace(0, episodes or agent.default_episodes, CHECKS + 1).round()):
        start = time.process_time()
        agent.learn(int(count))
        seconds += time.process_time() - start
        curve.append({"steps": agent.num_timesteps, "minutes": seconds / 60} | summary(agent.validate()))
    last = float(np.mean(agent.returns[-10:]))
    files.write_json(out / "results.json", {"test": summary(agent.evaluate()), "last ten": last, "curve": curve})


def random(out, task, env):
    files.write_json(out / "results.json", {"return": policies.random_return(Recipe(task, env), 20)})


def experiments(targets):
    def jobs(task, name, seeds, env=None, episodes=None):
        folders = [RUNS / f"{task.lower()}-{'theirs' if env else name}-{seed}" for seed in range(seeds)]
        return [
            Job(out, partial(train, out, task, name, seed, env or Env(), episodes)) for seed, out in enumerate(folders)
        ]

    for task in (*FIXED, "RandomPush"):
        yield (task, "td3"), jobs(task, "td3", 5)
    for task, target in zip(FIXED, targets, strict=True):
        yield (task, "theirs"), jobs(task, "td3", 1, Env(target=Path(target)), 200)
        for name, env in (("random", Env()), ("theirs-random", Env(target=Path(target)))):
            out = RUNS / f"{task.lower()}-{name}"
            yield (task, name), [Job(out, partial(random, out, task, env))]
    for name in ("sac", "ppo", "mbpo", "blind"):
        yield (COMPARED, name), jobs(COMPARED, name, 1)


def report(planned):
    found = {key: [job.results for job in jobs if job.finished] for key, jobs in planned.items()}

    def row(task, name, key, style, baseline, theirs=""):
        values = [each["test"][key] for each in found[task, name]]
        best = [max(check[key] for check in each["curve"]) for each in found[task, name]]
        last = "" if key == "success" else f"{np.mean([each['last ten'] for each in found[task, name]]):.0f}"
        return [
            format(np.mean(values), style),
            ", ".join(format(each, style) for each in values),
            "" if key == "success" else f"{np.mean(best):.0f}",
            last,
            baseline,
            theirs,
        ]

    def chance(task, name):
        return "".join(f"random actions: {each['return']:.0f}" for each in found[task, name])

    rows = [[f"{task}, 500 episodes", *row(task, "td3", "return", ".0f", chance(task, "random"))] for task in FIXED]
    blind = "".join(f"blind: {each['test']['success']:.0%}" for each in found["RandomPush", "blind"])
    rows.append(["RandomPush, success", *row("RandomPush", "td3", "success", ".0%", blind)])
    for task in FIXED:
        own = row(task, "theirs", "return", ".0f", chance(task, "theirs-random"), THEIR_TD3[task])
        rows.append([f"{task}, their target, 200 episodes", *own])
    header = [
        "",
        "Mean",
        "Each seed",
        "Best of ten checks",
        "Last ten episodes, with noise",
        "Control",
        "PlasticineLab's TD3",
    ]
    publish("model-free.md", "td3", table(header, rows))

    figure, rows = Figure((11, 3.8), layout="constrained"), []
    pair = figure.subplots(1, 2, sharey=True)
    for name, title in TITLES.items():
        seeds = found[COMPARED, name]
        steps, minutes, success = (
            np.mean([[check[part] for check in each["curve"]] for each in seeds], 0)
            for part in ("steps", "minutes", "success")
        )
        half = [[f"{steps[i]:,.0f}", f"{minutes[i]:.1f}"] for i in np.flatnonzero(success >= 0.5)] or [["", ""]]
        tested = [np.mean([each["test"][key] for each in seeds]) for key in ("success", "progress")]
        rows.append(
            [
                title,
                len(seeds),
                f"{tested[0]:.0%}",
                f"{tested[1]:.2f}",
                f"{steps[-1]:,.0f}",
                f"{minutes[-1]:.1f}",
                *half[0],
            ]
        )
        for axes, x, label in zip(pair, (steps, minutes), ("Steps", "Minutes of one core"), strict=True):
            axes.plot(x, 100 * success, "o-", label=title, markersize=3)
            axes.set_xlabel(label)
            axes.spines[["top", "right"]].set_visible(False)
    pair[0].set_ylabel("Success in validation (%)")
    figure.legend(*pair[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    header = ["", "Seeds", "Success", "Progress", "Steps", "Minutes", "Steps to 50%", "Minutes to 50%"]
    publish("model-free.md", "compared", table(header, rows))
    pictures.write_figure(DOCS / "images" / "model-free.png", figure)


if __name__ == "__main__":
    planned, words = dict(experiments(sys.argv[1:3])), sys.argv[3:] or [""]
    every = [job for jobs in planned.values() for job in jobs]
    restore(RESULTS, every)
    try:
        run_jobs(list({job.name: job for word in words for job in every if word in job.folder.name}.values()))
    finally:
        record(RESULTS, every)
    if all(job.finished for job in every):
        report(planned)
