"""Where in its episode each env is, for a caller of `predict` who does not pass `state` back in.

Stable-Baselines3's examples leave it out, but our policies need the step's number or the frame before. So `predict`
remembers its last call, and checks against the tools that an observation really is the next one.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .chain import Chain


class Moment(NamedTuple):
    """The `steps` that each env has taken (batch,), what it sees `now`, and what it saw `before` (batch, size)."""

    steps: np.ndarray
    now: np.ndarray
    before: np.ndarray


@dataclass
class Recall:
    """
    Attributes:
        watched: the entries of an observation that tell. They are at `home` when an episode starts.
        move: gives what they are a step later, from them and the task's actions. None if that is not known.
        slack: how far from that they may be, as when noise is added to the actions.
        running: gives them for each of the agent's own envs that is in the middle of an episode.
    """

    horizon: int
    watched: slice | list[int]
    home: np.ndarray
    move: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    slack: np.ndarray | float = 0.0
    running: Callable[[], np.ndarray] | None = None
    _last: tuple[Moment, np.ndarray, bool] | None = None

    @classmethod
    def of(cls, chain: Chain, parts: dict[str, slice]) -> "Recall":
        """It watches the time if the observation has it, and otherwise where the movable tools are."""
        task = chain.task
        if "time" in parts:
            tick = 1 / task.episode_steps
            running = functools.partial(_running, chain, "time")
            return cls(chain.horizon, parts["time"], np.ones(1), lambda time, _: time - tick, tick / 4, running)
        states = task.tool_states(np.arange(task.tools_size))
        tools = [
            (placed.tool, states[name].position)
            for name, placed in task.scene.tools.items()
            if placed.tool.action_scale
        ]
        places = np.concatenate([position for _, position in tools])
        firsts = np.cumsum([0, *(len(tool.action_scale) for tool, _ in tools)])[:-1]
        # A tool that does not simply translate may be anywhere within its reach.
        units = task.units
        scales = np.concatenate([np.multiply(tool.action_scale[:3], tool.translates) for tool, _ in tools]) * units.size
        slack = np.repeat([tool.reach * (0.3 if tool.translates else 1.1) for tool, _ in tools], 3) * units.size
        low, high = np.hstack([np.sort(units.outward(np.array([tool.lower, tool.upper])), 0) for tool, _ in tools])

        def move(positions: np.ndarray, actions: np.ndarray) -> np.ndarray:
            return (positions + actions[:, (firsts[:, None] + range(3)).ravel()].clip(-1, 1) * scales).clip(low, high)

        watched, home = (parts["tools"].start + places).tolist(), task.start_tools[places]
        return cls(chain.horizon, watched, home, move, slack + 1e-6, lambda: _running(chain, "tools")[:, places])

    def keep(self, moment: Moment, actions: np.ndarray, stateless: bool) -> None:
        self._last = moment, actions, stateless

    def moment(self, now: np.ndarray, starts: np.ndarray | None) -> Moment:
        """`starts` says which envs are at the start of an episode, if the caller knows."""
        seen = now[:, self.watched]
        at_home = _near(seen, self.home)
        repeats = goes_on = unfinished = np.zeros(len(now), bool)
        last = Moment(np.zeros(len(now), int), now, now)
        if self._last and self._last[0].now.shape == now.shape:
            last, actions, stateless = self._last
            earlier = last.now[:, self.watched]
            expected = self.move(earlier, actions) if self.move else seen
            unfinished = last.steps + 1 < self.horizon
            goes_on = unfinished & _near(seen, expected, self.slack + 1e-6)
            goes_on &= ~at_home | (self.move is not None) & _near(seen, expected)
            repeats = (now == last.now).all(1) & ~(goes_on & _near(earlier, expected) & (self.move is not None))
            unfinished = unfinished & stateless & (last.steps > 0)
            if starts is not None:
                repeats, goes_on = np.zeros_like(repeats), ~starts
        known = repeats | goes_on | (at_home if starts is None else starts)
        if not known.all():  # Each of the others is taken for a start of the caller's own, unless something says not.
            running = self.running() if self.running else seen[:0]
            if (~known & (unfinished | _near(seen[:, None], running).any(1) | (starts is not None))).any():
                raise ValueError(
                    "This observation neither starts an episode nor follows the last one, so the policy cannot tell "
                    "which step it is. Pass back the state that predict returns, or pass episode_start=True."
                )
        steps = np.where(repeats, last.steps, np.where(goes_on, last.steps + 1, 0))
        return Moment(steps, now, np.where(repeats[:, None], last.before, last.now))


def _near(a: np.ndarray, b: np.ndarray, slack: np.ndarray | float = 1e-6) -> np.ndarray:
    return (np.abs(a - b) <= slack).all(-1)


def _running(chain: Chain, name: str) -> np.ndarray:
    width = chain.task.tools_size if name == "tools" else 1
    if not chain.env.has_started:
        return np.zeros((0, width))
    state = chain.env.state
    return chain.task.observe(state)[name][state.steps > 0].numpy(force=True)
