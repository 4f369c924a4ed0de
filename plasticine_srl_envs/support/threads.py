"""One thread count for torch, the simulator and SciPy."""

import contextlib
import ctypes
import functools
import math
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psutil
import torch

from . import memory

_PAUSE_OPENMP = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


def cores() -> int:
    """The processors that this process may use: those that it may run on, or fewer if it has a quota of time."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.floor(min(allowed, _quota())))


@functools.cache
def _quota() -> float:
    """In cores. It is read once, as every step of the simulator asks."""
    quotas = [math.inf]
    for folder in memory.control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max" in version 2, and -1 in version 1.
                time, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                quotas += [time / period] if time > 0 else []
    return min(quotas)


def count() -> int:
    """As many as torch has, so that `torch.set_num_threads` governs all."""
    return torch.get_num_threads()


@functools.cache
def share_cores() -> None:
    """Once, in a worker process, drop to one thread: its siblings need the rest. `OMP_NUM_THREADS` overrides this."""
    if multiprocessing.parent_process() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)


def rest_torch() -> None:
    """Torch's OpenMP threads spin for milliseconds after an operation. Stop them, when others need the cores."""
    if _PAUSE_OPENMP:
        _PAUSE_OPENMP(1)  # omp_pause_soft: they come back by themselves.


def _confine(thread: int, index: int, among: int) -> None:
    """Keep a thread, or with 0 this one, to its own share of the processors.

    Linux often wakes two on one processor while another idles, and a short job then takes twice as long.
    """
    if sys.platform == "linux" and (share := sorted(os.sched_getaffinity(0))[index::among]):
        os.sched_setaffinity(thread, share)


@contextlib.contextmanager
def kept_apart(expected: int) -> Iterator[None]:
    """Share the processors out among the threads that the block starts, if they are as many as expected."""
    before = psutil.Process().threads()
    yield
    started = {each.id for each in psutil.Process().threads()} - {each.id for each in before}
    for index, thread in enumerate(started if len(started) == expected else ()):
        _confine(thread, index, expected)


def parallel_map[T](function: Callable[..., T], *arguments: Iterable[Any]) -> list[T]:
    """For functions that release the interpreter's lock. The threads end with the call, so none meets a fork."""
    columns = [list(each) for each in arguments]
    if (size := min(len(columns[0]), count())) <= 1:
        return list(map(function, *columns))
    rest_torch()
    indices = iter(range(size))
    with ThreadPoolExecutor(size, initializer=lambda: _confine(0, next(indices), size)) as pool:
        return list(pool.map(function, *columns))


if hasattr(os, "register_at_fork"):  # Torch's thread pool does not survive a fork, and would hang.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
