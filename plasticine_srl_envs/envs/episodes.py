"""A batch of running episodes: all that the single env and the vector env have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from ..pointcloud.arrays import as_tensor, to_numpy
from ..rendering.camera import Camera
from ..support.isolation import own_settings
from ..tasks.sections import check_keys
from ..tasks.state import EpisodeState
from ..tasks.task import Task, Transition

METADATA: dict[str, Any] = {"render_modes": ["rgb_array", "depth_array"], "render_fps": 15}
_OPTIONS = ("points", "tools", "material", "goal", "episode", "state", "reset_mask")
#: Chopsticks may open without limit, but would need 50,000 steps to get this far.
_WIDEST_GAP = 1000.0
#: Of a place in metres, as float32.
_ROUNDING = 1e-6

Observations = dict[str, np.ndarray]


def task_for(task: Any, episode_steps: int | None, settings: Mapping[str, Any]) -> Task:
    """From an env's arguments."""
    if "episode_steps" in settings:
        raise ValueError("An env takes the length of its episodes as max_episode_steps, not as episode_steps.")
    if not isinstance(task, Task):
        task = Task(task, **settings)
    elif settings:
        raise ValueError(f"task= is a Task, so give {', '.join(settings)} to its own constructor.")
    return task if episode_steps in (None, task.episode_steps) else task.lasting(episode_steps or 0)


def cloud_space(task: Task, n: int, kind: Any = spaces.Box) -> Any:
    low, high = _with_room(task, task.units.corners)
    return kind(np.tile(low, (n, 1)), np.tile(high, (n, 1)))


def _with_room(task: Task, bounds: np.ndarray) -> np.ndarray:
    return (np.sort(bounds, 0) + np.array([[-_ROUNDING], [_ROUNDING]]) * task.units.is_si).astype(np.float32)


def observation_space(task: Task) -> spaces.Dict:
    tools = task.simulator.tools
    bounds = [bound for tool in tools for bound in [(0, 1)] * 3 + [(-1, 1)] * 4 + [(0, _WIDEST_GAP)] * len(tool.joints)]
    low, high = _with_room(task, task.units.tools_outward(np.array(bounds, float).T, tools))
    parts = {"points": cloud_space(task, task.n_particles), "tools": spaces.Box(low, high)}
    if task.observes_goal:
        parts |= {"goal": cloud_space(task, task.n_particles)} if task.has_target else {}
        parts["time"] = spaces.Box(0, 1, (1,), np.float32)
    return spaces.Dict(**parts)


def action_space(task: Task) -> spaces.Box:
    limits = task.scene.action_limits.astype(np.float32)
    return spaces.Box(-limits, limits)


class Episodes:
    """Nothing changes unless a call succeeds."""

    def __init__(self, task: Task, batch: int, render_mode: str | None) -> None:
        if render_mode not in (None, *METADATA["render_modes"]):
            raise ValueError(f"render_mode must be None, 'rgb_array' or 'depth_array', not {render_mode!r}.")
        self.task, self.batch, self._render_mode = task, batch, render_mode
        self._state: EpisodeState | None = None
        #: Of the present state.
        self.infos: dict[str, np.ndarray] = {}

    @property
    def have_started(self) -> bool:
        return self._state is not None

    @property
    def state(self) -> EpisodeState:
        if self._state is None:
            raise ResetNeeded("Call reset() first.")
        return self._state

    @own_settings(grad=False)
    def reset(
        self,
        generators: Sequence[np.random.Generator],
        options: Mapping[str, Any] | None,
        mask: np.ndarray | None = None,
    ) -> None:
        """Start the episodes in `mask` again, or all of them. Only their generators are drawn from."""
        options = {k: v for k, v in check_keys(dict(options or {}), _OPTIONS).items() if k != "reset_mask"}
        rows = np.arange(self.batch) if mask is None else np.flatnonzero(mask)
        if len(rows) == self.batch:
            state = self._fresh(generators, options)
        else:
            if options:  # They may have an entry for every env. The spare episodes are dropped.
                spare = np.random.default_rng(0)
                fresh = self._fresh([each if i in rows else spare for i, each in enumerate(generators)], options)[rows]
            else:
                fresh = self._fresh([generators[row] for row in rows.tolist()], options)
            if (fresh.goals is None) != (self.state.goals is None):
                raise ValueError("This task has no target, so either every env has a goal of its own or none has.")
            sources = np.arange(self.batch)
            sources[rows] = self.batch + np.arange(len(rows))
            state = EpisodeState.cat([self.state, fresh])[sources]
        self._state, self.infos = state, self.task.info(state)

    def _fresh(self, generators: Sequence[np.random.Generator], options: dict[str, Any]) -> EpisodeState:
        if "state" not in options:
            return self.task.reset(len(generators), generator=list(generators), **options).detach()
        if len(options) > 1:
            raise ValueError("The option 'state' holds all of an episode, so it takes no other beside it.")
        state = self.task.resume(options["state"]).detach()
        if state.batch not in (1, len(generators)):
            raise ValueError(f"state has {state.batch} envs, for {len(generators)}; take one with state[i].")
        return state.repeat(len(generators) // state.batch).map(torch.clone)

    @own_settings(grad=False)
    def step(self, actions: Any, running: np.ndarray | bool = True) -> Transition:
        if self.task.units.is_si and (given := as_tensor("action", actions)).shape[1:] == (self.task.action_size,):
            actions = given / given.new_tensor(self.task.scene.action_limits)
        transition = self.task.advance(self.state, actions, running=running, info=True)
        self._state, self.infos = transition.state, transition.info
        return transition

    def observations(self) -> Observations:
        return {name: to_numpy(value).astype(np.float32) for name, value in self.task.observe(self.state).items()}

    def render(self, camera: Camera) -> Sequence[np.ndarray | None]:
        if self._render_mode is None:
            return [None] * self.batch
        return list(self.task.render(self.state, camera, depth=self._render_mode == "depth_array"))
