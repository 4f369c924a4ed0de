"""Running jobs that need each other's results, as many at once as there are workers."""

import contextlib
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import filelock
import torch

from ...storage import runs
from ...support import memory

_ONE_AT_A_TIME = threading.Lock()
#: How often `run` yields when nothing ends, in seconds.
_TICK = 5.0


@dataclass(frozen=True)
class Job:
    """`function` writes a run folder, resuming it if it can.

    Attributes:
        needs: the folders of the jobs that must finish first.
        seconds, disk: estimates, the second in bytes.
        stage: what kind of job it is.
    """

    folder: Path
    function: Callable[[], object]
    needs: tuple[Path, ...] = ()
    seconds: float = 0.0
    disk: float = 0.0
    stage: str = ""

    @property
    def name(self) -> str:
        return "/".join(self.folder.parts[-2:])

    @property
    def finished(self) -> bool:
        return runs.results(self.folder) is not None

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.txt"


class Outcome(NamedTuple):
    job: Job
    seconds: float = 0.0
    error: str | None = None


def execute(job: Job) -> Outcome:
    """What a worker does. Jobs seed global generators, and the number of threads changes how sums round,
    so a process runs one job at a time on one thread. Results then do not depend on who ran what."""
    job.log.parent.mkdir(parents=True, exist_ok=True)
    # A cluster may still be running this job for a study that was killed, so it waits its turn.
    with _ONE_AT_A_TIME, filelock.FileLock(job.log.with_suffix(".lock")), job.log.open("a", encoding="utf-8") as log:
        torch.set_num_threads(1)
        memory.keep_freed()
        start = time.monotonic()
        try:
            with contextlib.redirect_stderr(log), contextlib.redirect_stdout(log):
                job.function()
        except (Exception, SystemExit) as error:
            traceback.print_exc(file=log)
            return Outcome(job, time.monotonic() - start, _one_line(error))
        return Outcome(job, time.monotonic() - start)


def _one_line(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}:", *str(error).split()])


def run(jobs: Sequence[Job], executor: Executor, slots: int | None = None) -> Iterator[Outcome | None]:
    """Yields each unfinished job's outcome, and None now and then while it waits.

    A failure costs only the jobs that need the failed one.

    Args:
        jobs: each after those that it needs. Earlier ones start first.
        slots: how many to hand to the executor at once. Default: all that are ready.
    """
    waiting = {job.folder: job for job in jobs if not job.finished}
    unfinished, failed, running = set(waiting), set[Path](), dict[Future[Outcome], Job]()
    while waiting or running:
        for job in list(waiting.values()):
            if missing := failed.intersection(job.needs):
                failed.add(job.folder)
                yield Outcome(waiting.pop(job.folder), error=f"It needs {min(missing).name}, which failed.")
        ready = [job for job in waiting.values() if unfinished.isdisjoint(job.needs)]
        for job in itertools.islice(ready, slots and slots - len(running)):
            running[executor.submit(execute, job)] = waiting.pop(job.folder)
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
