"""Runs `plasticine study --preset laptop`, and writes its figures into docs/results.md.

    python benchmarks/laptop_study.py [--tasks Rope] [--publish-only]

It resumes from runs/laptop-study. Jobs that benchmarks/results/laptop-study records are not repeated, so delete that
folder to run all anew.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from common import DOCS, HERE, publish, record, restore, table

from plasticine_srl_envs.storage import files
from plasticine_srl_envs.study.conduct import Scope, Study
from plasticine_srl_envs.study.report import figures, findings, standings
from plasticine_srl_envs.study.scheduling.plan import STAGES
from plasticine_srl_envs.study.scheduling.sizes import PRESETS
from plasticine_srl_envs.support.reporting import duration

RUNS = Path("runs/laptop-study").absolute()
RESULTS = HERE / "results" / "laptop-study"
TIMES = RUNS / "jobs" / "times.json"
COLUMNS = {
    "method": ("Method", ""),
    "rollout_chamfer": ("Rollout Chamfer", ".4f"),
    "published_chamfer": ("Paper", ".3f"),
    "reward_mse": ("Reward MSE", ".3f"),
    "published_mse": ("Paper", ".3f"),
    "mbpo_return": ("MBPO return", ".0f"),
    "td3_return": ("TD3 return", ".0f"),
}


def take_up(study):
    """Make the study's folder hold what is recorded."""
    with study.claim():
        restore(RESULTS / "jobs.json", study.jobs)
        if (RESULTS / TIMES.name).exists():
            files.write_bytes(TIMES, (RESULTS / TIMES.name).read_bytes())


def method_table(plan):
    rows = list(findings.table(plan))
    levels = {"rollout_chamfer": rows[0]["resampling_level"], "reward_mse": rows[0]["reward_variance"]}
    rows.append({"method": "Resampling level; the reward's variance", **levels})
    cells = [[findings.number(row.get(key), style) for key, (_, style) in COLUMNS.items()] for row in rows]
    return table([title for title, _ in COLUMNS.values()], cells)


def time_table(study, times):
    def minutes(stage, plan):
        return round(sum(times.get(job.name, 0) for job in plan.jobs.values() if job.stage == stage) / 60)

    stages = [stage for stage in STAGES if any(minutes(stage, plan) for plan in study.plans)]
    rows = [[plan.task.file.name, *(minutes(stage, plan) or "" for stage in stages)] for plan in study.plans]
    done = f"{sum(job.finished for job in study.jobs)} of {len(study.jobs)} jobs took {duration(times['wall'])}."
    return f"{done}\n\n{table(['Minutes of one core', *stages], rows)}"


def publish_ranking(plans):
    """By each measure that has finished."""
    whole = [ranking for ranking in standings.rankings(plans) if len(ranking.standings) == len(ranking.entries)]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(figures.ranking(Path(folder), whole), DOCS / "images" / "study-ranking.png")
    for ranking in whole:
        shown = slice(-len(plans) if ranking.title == "Score" else None)  # score.md has each task's.
        header, *rows = (line[shown] for line in standings.table(ranking))
        publish("results.md", ranking.title.lower(), table(header, rows))


def publish_experiments(fixed):
    with tempfile.TemporaryDirectory() as name:
        for path in (figures.ablations(Path(name), fixed[0]), *(figures.curves(Path(name), plan) for plan in fixed)):
            shutil.copy(path, DOCS / "images" / path.name.replace("figure", "study"))
    publish("results.md", "claim", "\n".join(f"- **{p.task.file.name}.** {findings.central_claim(p)}" for p in fixed))
    for plan in fixed:
        publish("results.md", plan.folder.name, method_table(plan))
    rows = [
        [f"Fig. {row['figure']}", row["setting"], row["measure"], format(row["value"], findings.style(row["measure"]))]
        for row in findings.ablations(fixed[0])
    ]
    publish("results.md", "ablations", table(["The paper's", "Setting", "Measure", "Value"], rows))


def report(study):
    times = json.loads(TIMES.read_bytes())
    record(RESULTS / "jobs.json", study.jobs)
    files.write_json(RESULTS / TIMES.name, {name: round(seconds, 1) for name, seconds in times.items()})
    ranked, fixed = ([plan for plan in study.plans if plan.task.varies == varies] for varies in (True, False))
    publish_ranking(ranked)
    if all(job.finished for plan in fixed for job in plan.jobs.values()):
        publish_experiments(fixed)
    publish("results.md", "time", time_table(study, times))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=Scope.tasks)
    parser.add_argument("--publish-only", action="store_true", help="what has finished, also while the study runs")
    arguments, whole = parser.parse_args(), Study(RUNS, PRESETS["laptop"])
    if not RUNS.exists():
        take_up(whole)
    if not arguments.publish_only:
        for name, error in Study(RUNS, whole.sizes, Scope(tasks=tuple(arguments.tasks))).run().items():
            print(f"{name} failed. {error}")
    report(whole)
