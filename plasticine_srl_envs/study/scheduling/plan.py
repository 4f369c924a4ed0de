"""One task's jobs, and where the report finds each result."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..recipes import Recipe
from .entries import Entry
from .graph import Cost, Job
from .sizes import Sizes

AGENTS = ("mbpo", "td3")
#: The kinds of job, in the order that they start.
STAGES = ("Data", "Training", "Metrics", "Score", *(agent.upper() for agent in AGENTS))

#: One job for each seed.
Seeds = list[Job]


class Plan:
    """A job that two experiments share runs once.

    Args:
        recipe: the task, and the env of its policies.
    """

    #: The policies, by agent and the entry's name.
    curves: dict[str, dict[str, Seeds]]

    def __init__(self, folder: Path, recipe: Recipe, sizes: Sizes, chosen: Sequence[Entry]) -> None:
        self.folder, self.recipe, self.sizes, self.entries = folder, recipe, sizes, chosen
        self.task = recipe.make().unwrapped.task
        #: Each after those that it needs.
        self.jobs: dict[str, Job] = {}

    @property
    def record(self) -> dict[str, Any]:
        """What the task's folder must keep as it was, beyond what the study's does."""
        return {}

    def _add(
        self, stage: str, name: str, function: Callable[..., object], cost: Cost, *needs: Job, of: Entry | None = None
    ) -> Job:
        folder = self.folder / name
        folders = dict.fromkeys([*(need.folder for need in needs), *(each for need in needs for each in need.needs)])
        code, reads_unseen = (of.code, of.is_users_wrapper) if of else ("", False)
        job = Job(folder, partial(function, out=folder), tuple(folders), cost, stage, code, reads_unseen)
        return self.jobs.setdefault(name, job)


def seeds(count: int, job: Callable[..., Job], *arguments: object, **options: object) -> Seeds:
    return [job(*arguments, seed=seed, **options) for seed in range(count)]
