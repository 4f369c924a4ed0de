"""A whole study: plan it, estimate it, run what is left of it, and report."""

import bisect
import contextlib
import itertools
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..storage import files, runs
from ..support import footprints, limits, memory, threads
from ..support.reporting import Reporter, duration
from ..tasks import files as task_files
from ..tasks.names import RANDOM_TASKS
from .recipes import Env, Recipe
from .report import published
from .report.page import FILES, write_report
from .scheduling import entries, graph, workers
from .scheduling.graph import Job
from .scheduling.paper import PaperPlan
from .scheduling.plan import STAGES, Plan
from .scheduling.ranking import RankingPlan
from .scheduling.sizes import Sizes

_OUTPUTS = ("jobs/times.json", *(f"report/{name}" for name in FILES))


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What to compare, and on what."""

    tasks: tuple[str, ...] = (*RANDOM_TASKS, "Rope", "Chopsticks")
    """Names or task files. Those that vary rank the encoders, and the fixed ones have the paper's experiments."""
    methods: tuple[str, ...] = entries.BUILT_IN
    """Which of the built-in ones."""
    encoders: tuple[str, ...] = ()
    """Your own: a checkpoint; file.py:Class of a LatentObservation, Method or network; or NETWORK+METHOD."""
    targets: tuple[Path, ...] = ()
    """For the policies, one for each fixed task, in place of its own: a grid or a cloud."""
    published: bool = False
    """Run the policies in the DiffSRL authors' setting. Give PlasticineLab's variant 1 grids as --targets."""


@dataclass(frozen=True, kw_only=True)
class Machines:
    """Where to run."""

    workers: int | None = None
    """Local processes, of one thread each. Default: one for each core, as far as memory goes."""
    scheduler: str | None = None
    """A Dask scheduler's address, to use its workers instead. They must see --out at the same path."""
    device: str = "cpu"
    """cpu, cuda, cuda:N, or auto for a GPU where there is one."""


class Study:
    """Building one checks its input and plans its jobs, and writes nothing."""

    def __init__(self, out: Path, sizes: Sizes, scope: Scope = Scope(), machines: Machines = Machines()) -> None:
        self.out, self.sizes, self.scope, self.machines = out.absolute(), sizes, scope, machines
        if machines.workers is not None:
            limits.count("workers", machines.workers, 1024)
        self._own = entries.users(scope.encoders)
        self.recipes = self._recipes()
        self.plans = self._plan(self.recipes)
        self._check_plans()

    def _recipes(self) -> dict[Path, Recipe]:
        scope, recipes = self.scope, {}
        if not scope.tasks:
            raise ValueError("--tasks needs at least one task.")
        fixed = [task for task in scope.tasks if not task_files.load(task).variant(1).varies]
        if scope.targets and len(scope.targets) != len(fixed):
            raise ValueError(f"--targets needs one file for each fixed task, in order: {', '.join(fixed) or 'none'}.")
        if scope.published and not scope.targets:
            raise ValueError("--published needs PlasticineLab's variant 1 grids as --targets; they do not ship.")
        targets = dict(zip(fixed, scope.targets, strict=False))
        for task in scope.tasks:
            env, name = Env(device=self.machines.device), task_files.load(task).name
            if task in fixed:
                env = Env(n_particles=self.sizes.n_particles, target=targets.get(task), device=env.device)
                env = published.setting(env) if scope.published else env
            if (folder := self.out / "jobs" / entries.slug(name)) in recipes:
                raise ValueError(f"Two of the tasks are named {name}; change `name` in one's file.")
            recipes[folder] = Recipe(task, env)
        return recipes

    def _plan(self, recipes: dict[Path, Recipe]) -> list[Plan]:
        """A task on which none of the encoders runs is left out. The ablations run on the first fixed one."""
        plans: list[Plan] = []
        for folder, recipe in recipes.items():
            if chosen := entries.choose(self.scope.methods, self._own, task_files.load(recipe.task)):
                common, is_first = (folder, recipe, self.sizes, chosen), all(plan.task.varies for plan in plans)
                plans.append(RankingPlan(*common) if recipe.varies else PaperPlan(*common, ablations=is_first))
        return plans

    def _check_plans(self) -> None:
        planned = {entry.code for plan in self.plans for entry in plan.entries}
        for entry in self._own:
            if entry.code not in planned:
                raise ValueError(f"{entry.frozen} was trained on {entry.task}, which is not among --tasks.")
        if not self.plans:
            raise ValueError(
                "None of --methods and --encoders runs on these tasks. slices needs a task that varies, and "
                "downsample a fixed one."
            )

    @property
    def jobs(self) -> list[Job]:
        """A stage at a time, so that an unfinished study has whole columns of its tables."""
        jobs = [job for plan in self.plans for job in plan.jobs.values()]
        return sorted(jobs, key=lambda job: STAGES.index(job.stage))

    def _left(self, overwrite: bool) -> list[Job]:
        if overwrite and not runs.is_replacing(self.out):
            return self.jobs
        return [job for job in self.jobs if not job.finished]

    def workers(self, jobs: Sequence[Job]) -> int:
        """How many local ones run these jobs."""
        if self.machines.workers is not None:
            return self.machines.workers
        fit = bisect.bisect_right(_memory_of_workers(jobs, self.sizes.n_particles), 0.95 * memory.available())
        return max(1, min(threads.cores(), fit) if jobs else threads.cores())

    def estimate(self, overwrite: bool = False) -> str:
        """Of what is left to do."""
        left, ends, total = self._left(overwrite), dict[Path, float](), 0.0
        for job in left:
            total += (seconds := job.cost.seconds())
            ends[job.folder] = seconds + max((ends.get(need, 0) for need in job.needs), default=0)
        longest, count = max(ends.values(), default=0), self.workers(left)
        wall = f"{duration(max(longest, total / count))} on {count} workers"
        if self.machines.scheduler:
            wall = f"{duration(total)} of one worker, and at least {duration(longest)} on any number"
        disk, most = (
            sum(job.cost.disk for job in left) / 1e9,
            max(_memory_of_workers(left, self.sizes.n_particles)[:1], default=0),
        )
        return (
            f"{len(left)} of {len(self.jobs)} jobs to run: about {wall}, {disk:.1f} GB of disk, "
            f"and {memory.amount(most)} of memory for the largest."
        )

    def run(self, overwrite: bool = False) -> dict[str, str]:
        """Run the unfinished jobs and write the report. Returns the errors of those that failed, by name."""
        self.check(overwrite)
        address = self.machines.scheduler
        count = None if address else self.workers(self._left(overwrite))
        with workers.cluster(address) if address else workers.LocalWorkers() as executor, self.claim(overwrite):
            clock = _Clock(self.out)
            failures = self._follow(graph.run(self.jobs, executor, count), clock)
            write_report(self.out / "report", self.plans, failures, clock.times)
            if not failures:  # The same command tries those again, and must not remove the rest.
                runs.settle(self.out)
        return failures

    def check(self, overwrite: bool = False) -> None:
        """Refuse a study that the disk cannot hold, whose largest job cannot fit, or that has too many workers."""
        self._check_disk()
        if not self.machines.scheduler and (left := self._left(overwrite)):
            n, totals = self.sizes.n_particles, _memory_of_workers(left, self.sizes.n_particles)
            memory.require("The study", "n_particles", n, lambda n: _memory_of_workers(left, n)[0])
            memory.require("The study", "workers", self.workers(left), lambda count: totals[:count][-1])

    @contextlib.contextmanager
    def claim(self, overwrite: bool = False) -> Iterator[None]:
        """Make or reopen the study's folder, and keep other processes out of it."""
        record = {"sizes": self.sizes.of_paper, "published": self.scope.published}
        reads = [path for recipe in self.recipes.values() for path in recipe.sources]
        with contextlib.ExitStack() as stack:
            stack.enter_context(runs.open_run(self.out, "study", record, overwrite, reads, outputs=_OUTPUTS))
            # Jobs read the folder's own copies of task files and targets, which every worker can see.
            for plan in self.plans:
                recipe = self.recipes[plan.folder]
                stack.enter_context(recipe.open_run(plan.folder, "study task", plan.record, overwrite=False))
            self.plans = self._plan(
                {plan.folder: Recipe.of_run(plan.folder, self.machines.device) for plan in self.plans}
            )
            for plan in self.plans:
                jobs = plan.jobs.values()
                logs = [path for job in jobs for path in (job.log, job.lock)]
                runs.add_parts(plan.folder, [job.folder for job in jobs], logs)
                for job in jobs:
                    job.note_basis()
            yield

    def _check_disk(self) -> None:
        needed = sum(job.cost.disk for job in self.jobs if not job.folder.exists())
        free = shutil.disk_usage(next(path for path in (self.out, *self.out.parents) if path.exists())).free
        if needed > free:
            raise OSError(f"The study needs about {needed / 1e9:.1f} GB in {self.out}, and {free / 1e9:.1f} are free.")

    def _follow(self, outcomes: Iterator[graph.Outcome | None], clock: "_Clock") -> dict[str, str]:
        jobs, failures = self.jobs, {}
        done = {job.folder: job.results for job in jobs if job.finished}
        if len(done) == len(jobs) and not any(job.reads_unseen for job in jobs):
            return {}
        with Reporter("Jobs", len(jobs), len(done), self.out) as reporter:
            for outcome in outcomes:
                if outcome and outcome.error:
                    failures[outcome.job.name] = outcome.error
                # A finished job may have been called only to see whether it still holds.
                is_news = outcome and not (
                    outcome.job.folder in done and done[outcome.job.folder] == outcome.job.results
                )
                clock.tick(outcome if is_news else None)
                if outcome and outcome.job.folder not in done:
                    reporter.advance(failed=len(failures))
        return failures


def _memory_of_workers(jobs: Sequence[Job], n_particles: int) -> list[float]:
    """What one worker may need, two, and so on: the largest jobs may all run at once."""
    needs = sorted((footprints.PROCESS + job.cost.memory(n_particles) for job in jobs), reverse=True)
    return list(itertools.accumulate(needs))


class _Clock:
    """The wall time of all runs of the study together, and of each job's last attempt."""

    def __init__(self, out: Path) -> None:
        self._path, self._last = out / "jobs" / "times.json", time.monotonic()
        self.times: dict[str, float] = {"wall": 0.0}
        if self._path.exists():
            self.times |= files.read_json(self._path, "timing")

    def tick(self, outcome: graph.Outcome | None) -> None:
        last, self._last = self._last, time.monotonic()
        self.times["wall"] += self._last - last
        if outcome:
            self.times[outcome.job.name] = outcome.seconds
        files.write_json(self._path, self.times)
