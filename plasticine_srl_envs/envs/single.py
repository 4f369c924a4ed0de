"""The Gymnasium env."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from ..physics.simulator import State
from ..pointcloud.arrays import as_tensor
from ..rendering.camera import Camera
from ..tasks.task import Task
from . import episodes
from .episodes import Episodes, Observations


class PlasticineEnv(gym.Env):
    """Move rigid tools to bring soft material into a target shape.

    Example:
        >>> env = gym.make("PlasticineRope-v0", n_particles=1000)
        >>> observation, info = env.reset()
        >>> observation["points"].shape
        (1000, 3)

    Args:
        task: a built-in task's name, or the path of a task file.
        render_mode: "rgb_array" or "depth_array".
        camera: a `Camera`, or changes to the task's own, such as `{"azimuth": 90}`.
        **settings: `variant`, `n_particles` and the other arguments of `Task`.
    """

    metadata = episodes.METADATA

    def __init__(
        self,
        task: Any,
        render_mode: str | None = None,
        camera: Camera | Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self.task = Task(task, **settings)
        self.render_mode, self.camera = render_mode, episodes.camera_for(self.task.scene.camera, camera)
        self.observation_space = episodes.observation_space(self.task)
        self.action_space = episodes.action_space(self.task)
        self._episodes = Episodes(self.task, 1, render_mode)

    @property
    def state(self) -> State:
        """The whole current state, as a batch of one."""
        return self._episodes.state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observations, dict]:
        """The start is always the same, unless `options` has other "points" or "tools"."""
        super().reset(seed=seed)
        self._episodes.reset(options)
        return self._observe()

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict]:
        action = as_tensor("action", action)
        if action.shape != self.action_space.shape:
            raise ValueError(f"action must have shape {self.action_space.shape}, not {tuple(action.shape)}.")
        (reward,), (diverged,) = self._episodes.step(action[None])
        observation, info = self._observe()
        return observation, float(reward), False, bool(diverged), info | ({"diverged": True} if diverged else {})

    def _observe(self) -> tuple[Observations, dict]:
        observation = {name: batch[0] for name, batch in self._episodes.observations().items()}
        return observation, {name: float(batch[0]) for name, batch in self._episodes.infos().items()}

    def render(self) -> Any:
        return self._episodes.render(0, self.camera)
