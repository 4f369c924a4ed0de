"""Where a study's jobs run: local processes, or a Dask cluster."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection, wait
from typing import Any


def _end_with(lifeline: Connection) -> None:
    """In a worker: exit once the pipe's other end closes, as it does even when the study is killed outright."""

    def watch() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the study's to report.
    threading.Thread(target=watch, daemon=True).start()


class LocalWorkers(Executor):
    """A process for each job that runs at once. Each is a pool of its own, so that one's death spares the others."""

    def __init__(self) -> None:
        self._lifeline, self._held = multiprocessing.Pipe(duplex=False)
        self._latest: dict[ProcessPoolExecutor, Future[Any]] = {}

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        for pool, future in list(self._latest.items()):
            if future.done():
                try:
                    self._latest[pool] = pool.submit(fn, *args, **kwargs)
                    return self._latest[pool]
                except BrokenProcessPool:
                    del self._latest[pool]
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _end_with, (self._lifeline,))
        self._latest[pool] = pool.submit(fn, *args, **kwargs)
        return self._latest[pool]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Jobs that are still running end at once."""
        if not all(future.done() for future in self._latest.values()):
            self._held.close()
        for pool in self._latest:
            pool.shutdown(wait)


@contextlib.contextmanager
def cluster(address: str) -> Iterator[Executor]:
    """The workers of a Dask scheduler. It gives a lost worker's job to another."""
    try:
        import distributed
    except ModuleNotFoundError:
        raise ValueError("--scheduler needs Dask: pip install 'plasticine-srl-envs[cluster]'.") from None
    with distributed.Client(address, timeout=15, set_as_default=False) as client:
        executor = client.get_executor(pure=False)
        try:
            yield executor
        finally:
            executor.shutdown(wait=False)
