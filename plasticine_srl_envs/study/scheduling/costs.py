"""Rough seconds on one core, and bytes of disk, for a study's jobs.

Three things are timed on this machine: a step, the encoder, and a product of matrices. The factors
that turn them into whole jobs come from runs of each job.
"""

import functools
import timeit
from collections.abc import Callable
from typing import NamedTuple

import torch

from ...representation.networks import PointEncoder
from ...tasks.names import EPISODE_STEPS
from ...tasks.task import Task
from ..collection import PLANNING_PARTICLES
from .sizes import Sizes

_PROBE_PARTICLES = 2048
#: Of the windows.
_TRAINING_SHARE = 10 / 12
#: An item of a batch, in passes of the encoder.
_PASSES = {"autoencoder": 4.5, "e2c": 9.0, "diffsrl": 7.5}
_PASSES_OF_A_PAIR = 3.0
#: Opening a run, and its closing pictures.
_OVERHEAD = 6.0


class Cost(NamedTuple):
    seconds: float
    disk: float


def _seconds(function: Callable[[], object]) -> float:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            return min(timeit.repeat(function, number=1, repeat=5))
    finally:
        torch.set_num_threads(threads)


@functools.cache
def _unit_costs(source: str, device: str) -> tuple[float, float, float]:
    """Seconds a particle for a step and for the encoder, and seconds for a multiply-add in a large product."""
    task = Task(source, n_particles=_PROBE_PARTICLES, device=device)
    with torch.random.fork_rng([]):
        state, encoder = task.reset(), PointEncoder().to(task.device)
    action, matrix = torch.zeros(1, task.action_size), torch.ones(512, 512, device=task.device)
    step = _seconds(lambda: task.step(state, action).points.sum().item())
    encode = _seconds(lambda: encoder(state.points).sum().item())
    return step / _PROBE_PARTICLES, encode / _PROBE_PARTICLES, _seconds(lambda: (matrix @ matrix)[0, 0].item()) / 512**3


class Costs:
    def __init__(self, task: str, device: str, sizes: Sizes) -> None:
        self._step, self._encode, self._product = _unit_costs(task, device)
        self._sizes, self._items = sizes, _TRAINING_SHARE * sizes.windows

    def step(self, n: int) -> float:
        return self._step * (n + 400)

    def encode(self, n: int) -> float:
        return self._encode * (n + 200)

    def collection(self) -> Cost:
        sizes = self._sizes
        planning = 0.14 * sizes.iterations * 6 * self.step(min(sizes.n_particles, PLANNING_PARTICLES))
        seconds = sizes.windows / 10 * EPISODE_STEPS * (planning + 1.6 * self.step(sizes.n_particles))
        return Cost(_OVERHEAD + seconds, 134.0 * sizes.windows * sizes.n_particles)

    def training(self, method: str, epochs: int, simulated_steps: int = 0) -> Cost:
        n = self._sizes.n_particles
        item = _PASSES.get(method, _PASSES_OF_A_PAIR) * self.encode(n) + simulated_steps * 5.5 * self.step(n)
        decoder = 4.0 * (3.2e6 + 3072 * n) * (method in _PASSES)
        return Cost(_OVERHEAD + 1.05 * epochs * self._items * item, 3.4e6 + decoder)

    def evaluation(self, horizon: int, has_decoder: bool) -> Cost:
        sizes, n = self._sizes, self._sizes.n_particles
        windows = min(sizes.test_windows, sizes.windows / 12)
        seconds = sizes.windows * (self.encode(n) + 2.5e8 * self._product)
        seconds += windows * (5 * self.encode(n) + horizon * 4 * self.step(n))
        decoder = Cost(0, 0) if has_decoder else self.training("autoencoder", sizes.decoder_epochs)
        return Cost(_OVERHEAD + seconds + decoder.seconds, 4e6 + decoder.disk)

    def mbpo(self, n: int, encoded: int) -> Cost:
        step = 7.5 * self.step(n) + 1.4 * self.encode(encoded) + 6e7 * self._product
        return Cost(_OVERHEAD + self._sizes.mbpo_episodes * EPISODE_STEPS * step, 13e6)

    def td3(self, n: int, encoded: int) -> Cost:
        steps = self._sizes.td3_episodes * EPISODE_STEPS
        updates = max(0, steps - self._sizes.td3_random_steps) * 1.7e9 * self._product
        return Cost(_OVERHEAD + steps * (1.4 * self.step(n) + self.encode(encoded)) + updates, 36e6)
