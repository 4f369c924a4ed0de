"""The Gymnasium env."""

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from ..pointcloud.arrays import as_tensor
from ..rendering.camera import Camera
from ..tasks.scene import camera_for
from ..tasks.state import EpisodeState
from . import episodes
from .episodes import Episodes, Observations

_ENDLESS = 2**62


class PlasticineEnv(gym.Env):
    """Move rigid tools to bring soft material into a target shape.

    Example:
        >>> env = gym.make("PlasticineRope-v0", n_particles=1000)
        >>> observation, info = env.reset()
        >>> observation["points"].shape
        (1000, 3)

    Args:
        task: a built-in task's name, the path of a task file, a dict of what a file would say, or a `Task`.
        render_mode: "rgb_array" or "depth_array".
        camera: a `Camera`, or changes to the task's own, such as `{"azimuth": 90}`.
        max_episode_steps: in place of the task's own length.
        **settings: `variant`, `n_particles` and the other arguments of `Task`.
    """

    metadata = episodes.METADATA

    def __init__(
        self,
        task: Any,
        render_mode: str | None = None,
        camera: Camera | Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self.task = episodes.task_for(task, _asked_of_gymnasium() or max_episode_steps, settings)
        self.render_mode, self.camera = render_mode, camera_for(self.task.scene.camera, camera, self.task.units)
        self.observation_space = episodes.observation_space(self.task)
        self.action_space = episodes.action_space(self.task)
        self._episodes = Episodes(self.task, 1, render_mode)

    @property
    def has_started(self) -> bool:
        return self._episodes.have_started

    @property
    def state(self) -> EpisodeState:
        """The whole current state, as a batch of one."""
        return self._episodes.state

    @property
    def last_observation(self) -> Observations:
        """The current one, before any wrapper."""
        return {name: batch[0] for name, batch in self._episodes.observations().items()}

    @property
    def spec(self) -> Any:
        return vars(self).get("_spec")

    @spec.setter
    def spec(self, spec: Any) -> None:
        """With the episode's length, which Gymnasium's registry cannot know for a task file."""
        steps = None if self.task.episode_steps == _ENDLESS else self.task.episode_steps
        self._spec = spec and dataclasses.replace(spec, max_episode_steps=steps)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, dict]:
        """`options` may have "points", "tools", "material", "goal" and "episode", as `Task.reset`, or a "state"."""
        super().reset(seed=seed)
        self._episodes.reset([self.np_random], options)
        return self._observe()

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict]:
        action = as_tensor("action", action)
        if action.shape != self.action_space.shape:
            raise ValueError(f"action must have shape {self.action_space.shape}, not {tuple(action.shape)}.")
        result = self._episodes.step(action[None])
        observation, info = self._observe()
        info |= {"diverged": True} if result.diverged[0] else {}
        return observation, result.reward.item(), False, result.truncated.item(), info

    def _observe(self) -> tuple[Observations, dict]:
        return self.last_observation, {name: batch.item() for name, batch in self._episodes.infos.items()}

    def render(self) -> Any:
        return self._episodes.render(self.camera)[0]


def _asked_of_gymnasium() -> int | None:
    """The `max_episode_steps` of the `gym.make` that is building an env, if one is.

    Gymnasium keeps that for its own `TimeLimit`, and tells only vector envs. But the task ends its episodes and
    shows their time, so it has to know.
    """
    caller = sys._getframe(1)
    while caller.f_back and caller.f_code.co_name == "__init__":
        caller = caller.f_back
    if caller.f_code is not gym.make.__code__:
        return None
    steps = caller.f_locals["max_episode_steps"] or caller.f_locals["env_spec"].max_episode_steps
    return _ENDLESS if steps == -1 else steps
