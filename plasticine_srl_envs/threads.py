"""One thread count for torch, the simulator and SciPy."""

import functools
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

_T = TypeVar("_T")


def cores() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count() -> int:
    """As many as torch has, so that `torch.set_num_threads` governs all."""
    return torch.get_num_threads()


@functools.cache
def share_cores() -> None:
    """Once, in a worker process, drop to one thread: its siblings need the rest. `OMP_NUM_THREADS` overrides this."""
    if multiprocessing.parent_process() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)


def parallel_map(function: Callable[..., _T], *arguments: Iterable[Any]) -> list[_T]:
    """For functions that release the interpreter's lock. The threads end with the call, so none meets a fork."""
    with ThreadPoolExecutor(count()) as pool:
        return list(pool.map(function, *arguments))


if hasattr(os, "register_at_fork"):  # Torch's thread pool does not survive a fork, and would hang.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
