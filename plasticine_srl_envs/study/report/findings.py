"""What a study's finished jobs say, as rows of numbers."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..scheduling import entries
from ..scheduling.graph import Job
from ..scheduling.paper import PaperPlan
from ..scheduling.plan import AGENTS, Plan
from . import published

Row = dict[str, Any]


@dataclass(frozen=True)
class Spread:
    """A figure over the seeds that gave one, of `planned`."""

    values: Sequence[float]
    planned: int

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.values) if self.values else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.values) if len(self.values) > 1 else None

    def __format__(self, style: str) -> str:
        if not self.values:
            return "missing" if self.planned else ""
        text = " ± ".join(format(value, style) for value in (self.mean, self.deviation) if value is not None)
        return text if len(self.values) == self.planned else f"{text} ({len(self.values)} of {self.planned} seeds)"


def number(value: object, style: str) -> str:
    return "" if value is None else format(value, style)


def style(measure: str) -> str:
    """How to write an ablation's value."""
    return ".4f" if "Chamfer" in measure else ".1f" if "return" in measure else "g"


def results(jobs: Sequence[Job]) -> list[Row]:
    return [found for job in jobs if (found := job.results)]


def spread(jobs: Sequence[Job], name: str) -> Spread:
    """A run of version 1 may lack the figure."""
    return Spread([found[name] for found in results(jobs) if found.get(name) is not None], len(jobs))


def final_return(jobs: Sequence[Job]) -> Spread:
    last = published.LAST_EPISODES
    return Spread([statistics.fmean(found["returns"][-last:]) for found in results(jobs)], len(jobs))


def _total(jobs: Sequence[Job], name: str) -> int | None:
    return sum(found[name] for found in results(jobs)) if results(jobs) else None


def returns_compare(plan: PaperPlan) -> bool:
    """Whether the policies ran in the authors' setting, on their target."""
    return plan.recipe.env == published.setting(plan.recipe.env) and published.has_their_target(plan.task)


def table(plan: PaperPlan) -> Iterator[Row]:
    """The paper's Table II, with each agent's final return and progress."""
    task = plan.task.file
    returns = published.RETURNS[task.identity] if returns_compare(plan) else {}
    for entry in plan.entries:
        evaluations = plan.metrics.get(entry.name, [])
        chamfer, error = published.METRICS.get(task.identity, {}).get(entry.name, (None, None))
        yield {
            "task": task.name,
            "method": entry.title,
            "rollout_chamfer": spread(evaluations, "rollout_chamfer"),
            "published_chamfer": chamfer,
            "resampling_level": spread(evaluations, "resampling_level").mean,
            "reward_mse": spread(evaluations, "reward_mse"),
            "published_mse": error,
            "reward_variance": spread(evaluations, "reward_variance").mean,
            **{f"{agent}_return": final_return(plan.curves[agent].get(entry.name, [])) for agent in AGENTS},
            **{f"{agent}_progress": spread(plan.curves[agent].get(entry.name, []), "progress") for agent in AGENTS},
            "published_mbpo_return": returns.get(entry.name),
            "collapsed_seeds": _total(evaluations, "collapsed"),
            "dropped_training_windows": _total(plan.training.get(entry.name, []), "dropped_windows"),
            "diverged_test_windows": _total(evaluations, "diverged_windows"),
        }


def ablations(plan: PaperPlan) -> Iterator[Row]:
    """The paper's Figs. 7 to 9."""

    def row(figure: int, setting: str, measure: str, value: Spread) -> Row:
        return {"task": plan.task.file.name, "figure": figure, "setting": setting, "measure": measure, "value": value}

    for share, jobs in plan.shares.items():
        yield row(7, f"The encoder sees {share}% of the particles", "MBPO return", final_return(jobs))
    for agent, policies in plan.regulated.items():
        for title, jobs in policies.items():
            yield row(8, title, f"{agent.upper()} return", final_return(jobs))
    for title, (training, evaluations) in plan.regulators.items():
        yield row(8, title, "Rollout Chamfer", spread(evaluations, "rollout_chamfer"))
        yield row(8, title, "Training windows that gave NaN", spread(training, "dropped_windows"))
    for horizon, jobs in plan.horizons.items():
        yield row(9, f"Trained at a horizon of {horizon}", "10-step rollout Chamfer", spread(jobs, "rollout_chamfer"))


def central_claim(plan: PaperPlan) -> str:
    """Does DiffSRL beat an autoencoder given as many updates, by more than the spread over seeds?"""
    ours, theirs = (
        spread(plan.metrics.get(entry.name, []), "rollout_chamfer")
        for entry in (entries.DIFFSRL, entries.AS_MANY_UPDATES)
    )
    if ours.mean is None or theirs.mean is None:
        return "No answer: it takes results of both DiffSRL and the autoencoder."
    figures = f"DiffSRL has {ours:.4f} and the autoencoder {theirs:.4f}"
    if ours.deviation is None or theirs.deviation is None:
        return f"No answer from one seed. {figures}."
    gain, noise = theirs.mean - ours.mean, max(ours.deviation, theirs.deviation)
    if abs(gain) <= noise:
        return f"No. {figures}: the difference is within the spread."
    return f"Yes. {figures}." if gain > 0 else f"No, the autoencoder is better. {figures}."


def metrics(plan: Plan) -> Iterator[Row]:
    """Every evaluation as it was reported."""
    for name, job in plan.jobs.items():
        if "rollout_chamfer" in (found := job.results or {}):
            yield {"task": plan.task.file.name, "job": name, **found}


def returns(plan: Plan) -> Iterator[Row]:
    """Every episode of every policy."""
    for name, job in plan.jobs.items():
        for episode, value in enumerate((job.results or {}).get("returns", ()), 1):
            yield {"task": plan.task.file.name, "job": name, "episode": episode, "return": round(value, 2)}
