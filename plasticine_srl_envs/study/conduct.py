"""A whole study: plan it, estimate it, run what is left of it, and report."""

import contextlib
import dataclasses
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..storage import files, runs
from ..support import limits, threads
from ..support.reporting import Reporter, duration
from ..tasks import files as task_files
from .recipes import Env, Recipe
from .report import published
from .report.page import write_report
from .scheduling import entries, graph, workers
from .scheduling.graph import Job
from .scheduling.plan import STAGES, Plan
from .scheduling.sizes import Sizes


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What to compare, and on what."""

    tasks: tuple[str, ...] = ("Rope", "Chopsticks")
    """Names or task files. The ablations run on the first."""
    methods: tuple[str, ...] = tuple(entries.BUILT_IN)
    """Which of the built-in ones."""
    encoders: tuple[str, ...] = ()
    """module:Class or file.py:Class of your own LatentObservation, Method or network. Finished jobs are reused."""
    targets: tuple[Path, ...] = ()
    """For the policies, one for each task, in place of its own: a grid or a cloud."""
    published: bool = False
    """Run the policies in the DiffSRL authors' setting. Give PlasticineLab's variant 1 grids as --targets."""


@dataclass(frozen=True, kw_only=True)
class Machines:
    """Where to run."""

    workers: int | None = None
    """Local processes, of one thread each. Default: one for each core."""
    scheduler: str | None = None
    """A Dask scheduler's address, to use its workers instead. They must see --out at the same path."""
    device: str = "cpu"
    """cpu, cuda, cuda:N, or auto for a GPU where there is one."""


class Study:
    """Building one checks its input and plans its jobs, and writes nothing."""

    def __init__(self, out: Path, sizes: Sizes, scope: Scope = Scope(), machines: Machines = Machines()) -> None:
        self.out, self.sizes, self.scope, self.machines = out.absolute(), sizes, scope, machines
        self.workers = limits.count("workers", threads.cores() if machines.workers is None else machines.workers, 1024)
        self.entries = entries.choose(scope.methods, scope.encoders)
        self.recipes = self._recipes()
        self.plans = self._plan(self.recipes)

    def _recipes(self) -> dict[Path, Recipe]:
        scope, recipes = self.scope, {}
        if not scope.tasks:
            raise ValueError("--tasks needs at least one task.")
        if scope.targets and len(scope.targets) != len(scope.tasks):
            raise ValueError(f"--targets needs one file for each of the tasks {', '.join(scope.tasks)}, in that order.")
        if scope.published and not scope.targets:
            raise ValueError("--published needs PlasticineLab's variant 1 grids as --targets; they do not ship.")
        for index, task in enumerate(scope.tasks):
            target = scope.targets[index] if scope.targets else None
            env = Env(n_particles=self.sizes.n_particles, target=target, device=self.machines.device)
            name = task_files.load(task).name
            if (folder := self.out / "jobs" / entries.slug(name)) in recipes:
                raise ValueError(f"Two of the tasks are named {name}; change `name` in one's file.")
            recipes[folder] = Recipe(task, published.setting(env) if scope.published else env)
        return recipes

    def _plan(self, recipes: dict[Path, Recipe]) -> list[Plan]:
        return [Plan(*item, self.sizes, self.entries, ablations=i == 0) for i, item in enumerate(recipes.items())]

    @property
    def jobs(self) -> list[Job]:
        """The table's first, so that an unfinished study has that."""
        jobs = [job for plan in self.plans for job in plan.jobs.values()]
        return sorted(jobs, key=lambda job: STAGES.index(job.stage))

    def estimate(self, overwrite: bool = False) -> str:
        """Of what is left to do."""
        left, ends = [job for job in self.jobs if overwrite or not job.finished], dict[Path, float]()
        for job in left:
            ends[job.folder] = job.seconds + max((ends.get(need, 0) for need in job.needs), default=0)
        total, longest = sum(job.seconds for job in left), max(ends.values(), default=0)
        wall = f"{duration(max(longest, total / self.workers))} on {self.workers} workers"
        if self.machines.scheduler:
            wall = f"{duration(total)} of one worker, and at least {duration(longest)} on any number"
        disk = sum(job.disk for job in left) / 1e9
        return f"{len(left)} of {len(self.jobs)} jobs to run: about {wall}, and {disk:.1f} GB of disk."

    def run(self, overwrite: bool = False) -> dict[str, str]:
        """Run the unfinished jobs and write the report. Returns the errors of those that failed, by name."""
        self._check_disk()
        address = self.machines.scheduler
        with workers.cluster(address) if address else workers.LocalWorkers() as executor, self.claim(overwrite):
            clock = _Clock(self.out)
            failures = self._follow(graph.run(self.jobs, executor, None if address else self.workers), clock)
            write_report(self.out / "report", self.plans, failures, clock.times)
        return failures

    @contextlib.contextmanager
    def claim(self, overwrite: bool = False) -> Iterator[None]:
        """Make or reopen the study's folder, and keep other processes out of it."""
        record = {"sizes": dataclasses.asdict(self.sizes), "published": self.scope.published}
        reads = [path for recipe in self.recipes.values() for path in recipe.sources]
        with contextlib.ExitStack() as stack:
            stack.enter_context(runs.open_run(self.out, "study", record, overwrite, reads))
            # Jobs read the folder's own copies of task files and targets, which every worker can see.
            for folder, recipe in self.recipes.items():
                stack.enter_context(recipe.open_run(folder, "study task", {}, overwrite=False))
            self.plans = self._plan({folder: Recipe.of_run(folder, self.machines.device) for folder in self.recipes})
            yield

    def _check_disk(self) -> None:
        needed = sum(job.disk for job in self.jobs if not job.folder.exists())
        free = shutil.disk_usage(next(path for path in (self.out, *self.out.parents) if path.exists())).free
        if needed > free:
            raise OSError(f"The study needs about {needed / 1e9:.1f} GB in {self.out}, and {free / 1e9:.1f} are free.")

    def _follow(self, outcomes: Iterator[graph.Outcome | None], clock: "_Clock") -> dict[str, str]:
        jobs, failures = self.jobs, {}
        done = sum(job.finished for job in jobs)
        if done == len(jobs):
            return {}
        with Reporter("Jobs", len(jobs), done, self.out) as reporter:
            for outcome in outcomes:
                clock.tick(outcome)
                if outcome:
                    if outcome.error:
                        failures[outcome.job.name] = outcome.error
                    reporter.advance(failed=len(failures))
        return failures


class _Clock:
    """The wall time of all runs of the study together, and of each job's last attempt."""

    def __init__(self, out: Path) -> None:
        self._path, self._last = out / "jobs" / "times.json", time.monotonic()
        self.times: dict[str, float] = json.loads(self._path.read_bytes()) if self._path.exists() else {"wall": 0.0}

    def tick(self, outcome: graph.Outcome | None) -> None:
        last, self._last = self._last, time.monotonic()
        self.times["wall"] += self._last - last
        if outcome:
            self.times[outcome.job.name] = outcome.seconds
        files.write_json(self._path, self.times)
