"""What a study's jobs take: seconds of one core, and bytes of disk and of memory.

A job's seconds are how often it does each thing, times what that took in `timing`. The user's classes count as the
built-in ones that they are most like, so that only workers run them.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...representation import methods
from ...representation.arithmetic import has_bfloat16
from ...storage.datasets import KEPT_BYTES
from ...support import devices, footprints
from ...tasks import files
from ...tasks.names import EPISODE_STEPS
from .. import policies, splits
from ..collection import PLANNING_PARTICLES, TEACHER_UPDATES, WINDOW_STEPS, Collection
from ..evaluation import REWARD_EPOCHS
from . import timing
from .graph import Cost
from .sizes import Sizes

#: Things are timed with up to the second number of particles. Larger sizes lie on the line through the two.
_TIMED_PARTICLES = (64, 512)
#: What does not simulate takes as long on any task, so it is timed on one.
_ANY_TASK = "Rope"
#: Bytes of disk. A stored particle has its place in 51 frames an episode, and 18 more values at each window's start.
_STORED_PARTICLE = 4 * (3 * (EPISODE_STEPS + 1) / splits.WINDOWS_IN_EPISODE + 18)
#: The same where each episode is drawn, and gives fewer windows.
_DRAWN_PARTICLE = 200
_ENCODER, _DECODER, _DECODED_PARTICLE = 3.4e6, 12.8e6, 4 * 3 * 1024
_POLICY = {"mbpo": 13e6, "td3": 36e6}
_TEACHING = TEACHER_UPDATES * Collection.iterations
#: What a piece of a ranking takes, as so many of MBPO's updates: first on the task, for what grows with the
#: simulation, and then on RandomRope, for what does not.
_IN_UPDATES = {
    "collected window": (0.022, 0),
    "trained window": (0, 0.002),
    "simulated window": (0.05, 0),
    "score": (100, 0),
    "mbpo": (1, 0),
    "td3": (0.8, 1.3),
    "reports of a policy": (14, 8),
}


def _batch_size(kind: type[methods.Method]) -> int:
    return kind.default("batch_size", paper=True)


class PaperCosts:
    def __init__(self, task: str, device: str, sizes: Sizes) -> None:
        self._task, self._device, self._sizes = task, device, sizes
        self._steps = timing.episode_steps(task)
        self._bfloat16 = has_bfloat16(devices.resolve(device))
        self._episodes = splits.episodes(sizes.windows)
        self._windows = {split: count * splits.WINDOWS_IN_EPISODE for split, count in self._episodes.items()}

    def _time(self, measure: Callable[..., float], n: int, *arguments: Any, simulates: bool = True) -> float:
        def at(n: int) -> float:
            return measure(self._task if simulates else _ANY_TASK, self._device, n, *arguments)

        few, many = _TIMED_PARTICLES
        return at(n) if n <= many else at(many) + max(0, at(many) - at(few)) * (n - many) / (many - few)

    def collection(self, variants: int) -> Cost:
        sizes, n = self._sizes, self._sizes.n_particles

        def seconds() -> float:
            optimised = sum(group["source"] == "optimised" for group in splits.plan(sizes.windows, range(variants)))
            planning = optimised * sizes.iterations * self._time(timing.planned_episode, min(n, PLANNING_PARTICLES))
            return planning + sum(self._episodes.values()) * self._time(timing.played_episode, n)

        return Cost(
            seconds, _STORED_PARTICLE * sizes.windows * n, partial(footprints.collection, windows=sizes.windows)
        )

    def training(
        self, kind: type[methods.Method], epochs: int, batch_size: int | None = None, horizon: int = 1
    ) -> Cost:
        n, windows = self._sizes.n_particles, self._windows["train"]
        # Beside encoding and decoding, the heads of a method cost little.
        name = next((name for name in ("diffsrl", "e2c") if issubclass(kind, methods.METHODS[name])), None)
        name = name or ("autoencoder" if kind.has_decoder else "inverse")
        batch_size, steps = min(batch_size or _batch_size(kind), windows), horizon if name == "diffsrl" else 0

        def seconds() -> float:
            def window(steps: int) -> float:
                return self._time(timing.trained_window, n, name, batch_size, max(1, steps), simulates=steps > 0)

            if steps in (0, WINDOW_STEPS):
                return epochs * windows * window(steps)
            step = max(0, window(WINDOW_STEPS) - window(1)) / (WINDOW_STEPS - 1)
            return epochs * windows * (window(1) + (steps - 1) * step)

        disk = _ENCODER + kind.has_decoder * (_DECODER + _DECODED_PARTICLE * n)
        decoded = 2 if name == "e2c" else int(kind.has_decoder)
        return Cost(
            seconds, disk, lambda n: footprints.training(n, windows, batch_size, decoded, self._bfloat16, steps)
        )

    def evaluation(self, horizon: int, has_decoder: bool) -> Cost:
        sizes, n = self._sizes, self._sizes.n_particles
        trains = not has_decoder and sizes.decoder_epochs > 0
        decoder = self.training(methods.AutoEncoder, sizes.decoder_epochs) if trains else Cost()

        def seconds() -> float:
            encoding = sum(self._windows.values()) * self._time(timing.encoded_frame, n, simulates=False)
            # The reward's head is fitted, and a new decoder's start is about as much again.
            heads = (2 - has_decoder) * REWARD_EPOCHS * self._windows["train"] * timing.regressed_row(self._device)
            # A test window is decoded and simulated, as in an update of DiffSRL, of which that is about a third.
            rollout = self._time(timing.trained_window, n, "diffsrl", _batch_size(methods.DiffSRL), WINDOW_STEPS) / 3
            rollouts = min(sizes.test_windows, self._windows["test"]) * rollout * horizon / WINDOW_STEPS
            return encoding + heads + rollouts + decoder.seconds()

        batch = trains * _batch_size(methods.AutoEncoder)
        return Cost(
            seconds,
            _ENCODER + decoder.disk,
            lambda n: footprints.evaluation(n, sizes.windows, horizon, batch, self._bfloat16),
        )

    def policy(self, agent: str, n: int, episodes: int, encodes: bool) -> Cost:
        def seconds() -> float:
            steps, played = episodes * self._steps, self._time(timing.played_episode, n)
            if agent == "td3":
                encoding = self._time(timing.encoded_frame, n, simulates=False) if encodes else 0
                updates = max(0, steps - self._sizes.td3_random_steps) * timing.td3_update(_ANY_TASK, self._device)
                learning = episodes * played + steps * encoding + updates
            else:
                learning = episodes * self._time(timing.mbpo_episode, n, encodes)
            filming = timing.filmed_episode(self._task, self._device, min(n, _TIMED_PARTICLES[1]))
            return learning + (min(episodes, policies.RANDOM_EPISODES) + 1) * played + filming

        def memory(particles: int) -> float:
            own = particles if n == self._sizes.n_particles else n  # The published setting has its own number.
            return footprints.td3(own, episodes * self._steps) if agent == "td3" else footprints.mbpo(own)

        return Cost(seconds, _POLICY[agent], memory)


class RankingCosts:
    def __init__(self, task: str, device: str, sizes: Sizes) -> None:
        file, self._device, self._windows = files.load(task), device, sizes.ranking_windows
        self._n, self._steps = file.scene(1).n_particles, timing.episode_steps(task)
        self._is_built_in, self._data_bytes = file.is_built_in, _DRAWN_PARTICLE * self._n * self._windows
        self._task = "RandomRope" if file.is_built_in else task  # The four take about as long.

    def _cost(self, pieces: Mapping[str, float], disk: float, memory: float) -> Cost:
        def seconds() -> float:
            updates = [timing.mbpo_update(task, self._device) for task in (self._task, "RandomRope")]
            return float(sum(count * np.dot(_IN_UPDATES[piece], updates) for piece, count in pieces.items()))

        return Cost(seconds, disk, lambda _: memory)

    def collection(self) -> Cost:
        pieces = {"collected window": self._windows, "mbpo": (not self._is_built_in) * _TEACHING}
        return self._cost(pieces, self._data_bytes, footprints.collection(self._n, self._windows))

    def training(self, epochs: int, simulates: bool = False) -> Cost:
        memory = footprints.training(self._n, self._windows, 32, 0, False, WINDOW_STEPS * simulates)
        kept = min(KEPT_BYTES, self._data_bytes)
        piece = "simulated window" if simulates else "trained window"
        return self._cost({piece: epochs * self._windows}, _ENCODER, memory + kept)

    def score(self) -> Cost:
        return self._cost({"score": 1}, _ENCODER, footprints.mbpo(100 * self._n))

    def policy(self, agent: str, episodes: int) -> Cost:
        steps = episodes * self._steps * policies.ENVS
        # An observation is a small part of the paper's, by which TD3's footprint is reckoned.
        memory = footprints.td3(self._n, steps // 30) if agent == "td3" else footprints.mbpo(8 * self._n)
        return self._cost({agent: episodes, "reports of a policy": 1}, 3e6 + 700 * steps * (agent == "td3"), memory)
