"""Running jobs that need each other's results, as many at once as there are workers."""

import contextlib
import dataclasses
import itertools
import json
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import torch

from ...storage import files, runs
from ...support import memory

_ONE_AT_A_TIME = threading.Lock()
#: How often `run` yields when nothing ends, in seconds.
_TICK = 5.0


def _nothing(*_: int) -> float:
    return 0.0


class Cost(NamedTuple):
    """Estimates. `seconds` times small jobs when it is first called. `disk` is in bytes, and so is `memory`, by the
    study's number of particles."""

    seconds: Callable[[], float] = _nothing
    disk: float = 0.0
    memory: Callable[[int], float] = _nothing


@dataclass(frozen=True)
class Job:
    """`function` writes a run folder, resuming it if it can.

    Attributes:
        needs: the folders of the jobs that must finish first, and of those that they need.
        stage: what kind of job it is.
        code: a digest of the user's source that decides its result.
        reads_unseen: whether it may read files that only running it shows. If so it is called even when it has
            finished, and its run folder tells whether anything has changed.
    """

    folder: Path
    function: Callable[[], object]
    needs: tuple[Path, ...] = ()
    cost: Cost = Cost()  # noqa: RUF009
    stage: str = ""
    code: str = ""
    reads_unseen: bool = False

    @property
    def name(self) -> str:
        return "/".join(self.folder.parts[-2:])

    @property
    def basis(self) -> str:
        """A digest of what its result would rest on now: the user's code, and the files of the jobs that it needs."""
        return files.digest(json.dumps([self.code, *map(runs.outputs, self.needs)]).encode())

    @property
    def results(self) -> dict[str, Any] | None:
        """None unless it has finished, and on what it would rest on now."""
        if not (results := runs.results(self.folder)) or not (written := runs.read_ledger(self.folder)):
            return results
        if "basis" in written.notes:
            return results if written.notes["basis"] == self.basis else None
        # The first release noted no basis. Its results hold while they rest on its own.
        is_old = all(runs.outputs(run) and runs.is_version_1(run) for run in (self.folder, *self.needs))
        return results if is_old else None

    @property
    def finished(self) -> bool:
        return self.results is not None

    def note_basis(self) -> None:
        """Of a finished job of the first release, so that a change from now on is seen."""
        written = runs.read_ledger(self.folder) if self.finished else None
        if written and "basis" not in written.notes:
            runs.add_note(self.folder, basis=self.basis, is_old=True)

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.txt"

    @property
    def lock(self) -> Path:
        return self.log.with_suffix(".lock")


class Outcome(NamedTuple):
    """`seconds` are the processor's."""

    job: Job
    seconds: float = 0.0
    error: str | None = None


def execute(job: Job) -> Outcome:
    """What a worker does. Jobs seed global generators, and the number of threads changes how sums round,
    so a process runs one job at a time on one thread. Results then do not depend on who ran what."""
    job.log.parent.mkdir(parents=True, exist_ok=True)
    # A cluster may still be running this job for a study that was killed, so it waits its turn.
    with _ONE_AT_A_TIME, filelock.FileLock(job.lock), job.log.open("a", encoding="utf-8") as log:
        torch.set_num_threads(1)
        memory.keep_freed()
        start = time.process_time()
        try:
            with contextlib.redirect_stderr(log), contextlib.redirect_stdout(log):
                _call(job)
        except (Exception, SystemExit) as error:
            traceback.print_exc(file=log)
            return Outcome(job, time.process_time() - start, _one_line(error))
        return Outcome(job, time.process_time() - start)


def _call(job: Job) -> None:
    basis, written = job.basis, runs.read_ledger(job.folder)
    notes = written.notes if written else {}
    if notes.get("basis", basis) != basis and "identity" not in notes and notes.get("is_old"):
        runs.set_aside(job.folder)  # Its own record has too little to tell.
    try:
        job.function()
    except runs.OtherRun:  # Its data or code has changed. Nobody asked to overwrite, so the old files are kept.
        traceback.print_exc()
        runs.set_aside(job.folder)
        job.function()
    if runs.read_ledger(job.folder):
        runs.add_note(job.folder, basis=basis)


def _one_line(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}:", *str(error).split()])


def run(jobs: Sequence[Job], executor: Executor, slots: int | None = None) -> Iterator[Outcome | None]:
    """Yields each unfinished job's outcome, and None now and then while it waits.

    A failure costs only the jobs that need the failed one.

    Args:
        jobs: each after those that it needs. Earlier ones start first.
        slots: how many to hand to the executor at once. Default: all that are ready.
    """
    waiting = {job.folder: job for job in jobs if job.reads_unseen or not job.finished}
    unfinished, failed, running = set(waiting), set[Path](), dict[Future[Outcome], Job]()
    while waiting or running:
        for job in list(waiting.values()):
            if missing := failed.intersection(job.needs):
                failed.add(job.folder)
                yield Outcome(waiting.pop(job.folder), error=f"It needs {min(missing).name}, which failed.")
        ready = [job for job in waiting.values() if unfinished.isdisjoint(job.needs)]
        for job in itertools.islice(ready, slots and slots - len(running)):
            # A cost's functions cannot be sent to a worker, which has no use for them.
            running[executor.submit(execute, dataclasses.replace(job, cost=Cost()))] = waiting.pop(job.folder)
        for future in wait(running, _TICK, FIRST_COMPLETED).done:
            job = running.pop(future)
            try:
                outcome = future.result()._replace(job=job)
            except Exception as error:  # The worker itself was lost.
                outcome = Outcome(job, error=_one_line(error))
            if outcome.error:
                failed.add(job.folder)
            else:
                unfinished.remove(job.folder)
            yield outcome
        yield None
