"""How the encoders stand against each other on the tasks that vary."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..scheduling.entries import UNTRAINED
from ..scheduling.plan import AGENTS
from ..scheduling.ranking import RankingPlan
from ..scoring import stored
from ..scoring.result import clauses, listed
from ..scoring.rows import Estimate, Row
from . import findings, intervals

#: What an encoder is judged by, and the titles of those.
MEASURES = {"score": "Score", **{agent: agent.upper() for agent in AGENTS}}


class Played(NamedTuple):
    """On one task: the progress of each seed on each test episode, and the share of them that succeeded."""

    progress: np.ndarray
    success: float


def _played(plan: RankingPlan, measure: str, name: str) -> Played | None:
    """None unless every seed has finished, so that all rows rest on the same ones."""
    if measure in AGENTS:
        found = findings.results(jobs := plan.curves[measure][name])
        if len(found) < len(jobs):
            return None
        progress = np.array([each["progress_by_episode"] for each in found])
        return Played(progress, float(np.mean([each["success"] for each in found])))
    if name not in plan.scores:
        rows = [stored.rows(plan.task.file.name)[name]]
    elif len(rows := [Row.read(each) for each in findings.results(plan.scores[name])]) < len(plan.scores[name]):
        return None
    # With several encoders of each method, the seeds that count are theirs and not their students'.
    count, progress = plan.sizes.ranking_encoder_seeds, rows[0].progress
    if count > 1:
        progress = np.broadcast_to([row.progress.mean(0) for row in rows], (count, progress.shape[1]))
    return Played(progress, float(np.mean([row.success for row in rows])))


@dataclass(frozen=True)
class Standing:
    """One encoder's figures. `beaten_by` counts the others that beat it, if there are seeds enough to tell."""

    progress: Estimate
    success: float
    beaten_by: int | None


class Ranking:
    """By one measure. An encoder beats another if the interval of its lead, on the tasks that both have, is above 0."""

    def __init__(self, plans: Sequence[RankingPlan], measure: str) -> None:
        plans = [plan for plan in plans if measure in AGENTS or plan.has_score]
        self.title, self.tasks = MEASURES[measure], [plan.task.file.name for plan in plans]
        self.entries = {entry.name: entry for plan in plans for entry in plan.entries}
        #: By the entry's name and then by task, as far as they have finished.
        self.played: dict[str, dict[str, Played]] = {name: {} for name in self.entries}
        for plan in plans:
            for entry in plan.entries:
                if found := _played(plan, measure, entry.name):
                    self.played[entry.name][plan.task.file.name] = found

    def lead(self, name: str, other: str) -> Estimate | None:
        """None if they share no task, or if one seed gives no interval."""
        ours, theirs = self.played[name], self.played.get(other, {})
        if not (shared := [task for task in ours if task in theirs]):
            return None
        found = intervals.lead_of(*([each[task].progress for task in shared] for each in (ours, theirs)))
        return None if math.isnan(found.low) else found

    def _beats(self, name: str, other: str) -> bool:
        return (lead := self.lead(name, other)) is not None and lead.verdict == "beats"

    @functools.cached_property
    def standings(self) -> dict[str, Standing]:
        """Of those that have every task, the best first."""
        whole = {name: list(own.values()) for name, own in self.played.items() if len(own) == len(self.tasks)}
        found = {}
        for name, own in whole.items():
            can_tell = any(self.lead(name, other) for other in whole if other != name)
            beaten_by = sum(self._beats(other, name) for other in whole) if can_tell else None
            progress = intervals.mean_of([each.progress for each in own])
            found[name] = Standing(progress, float(np.mean([each.success for each in own])), beaten_by)
        return dict(sorted(found.items(), key=lambda item: -item[1].progress.mean))

    def verdict(self, name: str) -> str:
        """Whom it beats, ties and loses to."""
        groups: dict[str, list[str]] = {"beats": [], "ties": [], "loses to": []}
        for other in self.standings | self.entries:
            if other != name and (lead := self.lead(name, other)):
                groups[lead.verdict].append(self.entries[other].title)
        if not any(groups.values()):
            return f"{self.entries[name].title} has no verdict, which takes two seeds of it and of another encoder."
        where = "" if name in self.standings else f"On {listed(list(self.played[name]))}, "
        return f"{where}{self.entries[name].title} {clauses(groups)}."

    @property
    def verdicts(self) -> list[str]:
        """Of the best encoder that is no control, and of each of the user's."""
        best = [name for name in self.standings if name not in stored.CONTROLS][:1]
        own = [name for name, entry in self.entries.items() if entry.code]
        return [self.verdict(name) for name in dict.fromkeys([*best, *own])]


def rankings(plans: Sequence[RankingPlan]) -> list[Ranking]:
    return [ranking for measure in MEASURES if (ranking := Ranking(plans, measure)).tasks]


def order(found: Sequence[Ranking]) -> dict[str, str]:
    """Each entry's title by its name, as the first measure has them."""
    entries = {name: entry for ranking in found for name, entry in ranking.entries.items()}
    return {name: entries[name].title for name in found[0].standings | entries}


def cell(estimate: Estimate | None, style: str = ".3f") -> str:
    if estimate is None:
        return ""
    mean, low, high = (format(value, style) for value in estimate)
    return mean if math.isnan(estimate.low) else f"{mean} [{low}, {high}]"


def table(ranking: Ranking) -> list[list[str]]:
    """Of text, with its header first."""
    lines = [["Encoder", "Beaten by", "Progress", "Lead over untrained", *ranking.tasks]]
    for name in ranking.standings | ranking.entries:
        own, played = ranking.standings.get(name), ranking.played[name]
        lead = ranking.lead(name, UNTRAINED.name) if own and name != UNTRAINED.name else None
        overall = [findings.number(own.beaten_by, "d"), cell(own.progress), cell(lead, "+.3f")] if own else [""] * 3
        absent = "" if ranking.entries[name].task and played else "missing"  # A checkpoint is of one task.
        cells = {task: f"{each.progress.mean():.2f}, {each.success:.0%}" for task, each in played.items()}
        lines.append([ranking.entries[name].title, *overall, *(cells.get(task, absent) for task in ranking.tasks)])
    return lines


def rows(found: Sequence[Ranking]) -> Iterator[dict[str, Any]]:
    """For a spreadsheet: each encoder by each measure, over all tasks and on each."""
    for ranking in found:
        for name, entry in ranking.entries.items():
            own = ranking.standings.get(name)
            parts = {"all": own} if own else {}
            for task, played in ranking.played[name].items():
                parts[task] = Standing(intervals.mean_of([played.progress]), played.success, None)
            for task, each in parts.items():
                mean, low, high = (None if math.isnan(value) else value for value in each.progress)
                figures = {
                    "beaten_by": each.beaten_by,
                    "progress": mean,
                    "low": low,
                    "high": high,
                    "success": each.success,
                }
                yield {"measure": ranking.title, "task": task, "encoder": entry.title, **figures}
