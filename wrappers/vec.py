"""Wrappers of a Stable-Baselines3 `VecEnv` that make a task one which a critic can learn."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from plasticine_srl_envs.support import limits


class VecRewardChange(VecEnvWrapper):
    """The reward becomes its change since the last step, times `scale`.

    A task's reward is all that has been gained since the start, so it says little of the last action. A monitor
    inside this wrapper still reports the env's own returns.
    """

    def __init__(self, venv: VecEnv, scale: float = 5.0) -> None:
        super().__init__(venv)
        self.scale = limits.number("scale", scale, positive=True)
        #: The env's own, at the last step.
        self.original_rewards = self._before = np.zeros(self.num_envs, np.float32)

    def reset(self) -> VecEnvObs:
        self._before = np.zeros_like(self._before)
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, self.original_rewards, dones, infos = self.venv.step_wait()
        change = self.scale * (self.original_rewards - self._before)
        self._before = np.where(dones, 0, self.original_rewards)
        return observations, change, dones, infos


class VecClock(VecEnvWrapper):
    """Shows the part of the episode that remains, and makes its end a true end, after which nothing is earned.

    Args:
        steps: of an episode.
        append: whether to flatten the observation and append the time. A random task's has it already.
    """

    def __init__(self, venv: VecEnv, steps: int, append: bool = True) -> None:
        if not isinstance(space := venv.observation_space, spaces.Box):
            raise ValueError("VecClock needs a flat observation; wrap the env in a LatentObservation.")
        if append:
            low, high = (
                np.array([*ends.ravel(), time], np.float32) for ends, time in ((space.low, 0), (space.high, 1))
            )
            space = spaces.Box(low, high)
        super().__init__(venv, space)
        self.steps, self.append = limits.count("steps", steps), append
        self._taken = np.zeros(self.num_envs, int)

    def shown(self, observations: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """The inner env's observations (batch, ...) after so many steps (batch,), as this one gives them."""
        if not self.append:
            return observations
        remains = np.maximum(1 - taken / self.steps, 0)[:, None]
        return np.concatenate([observations.reshape(len(taken), -1), remains], 1, dtype=np.float32)

    def reset(self) -> VecEnvObs:
        self._taken[:] = 0
        return self.shown(np.asarray(self.venv.reset()), self._taken)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._taken += 1
        for index in np.flatnonzero(dones).tolist():
            last = self.shown(infos[index]["terminal_observation"][None], self._taken[[index]])[0]
            infos[index] = infos[index] | {"terminal_observation": last, "TimeLimit.truncated": False}
        self._taken[dones] = 0
        return self.shown(np.asarray(observations), self._taken), rewards, dones, infos


class VecUnitActions(VecEnvWrapper):
    """Takes actions from −1 to 1. PPO's noise is of that size, whatever the env's bounds are."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv, action_space=spaces.Box(-1, 1, venv.action_space.shape, np.float32))

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def inner(self, actions: np.ndarray) -> np.ndarray:
        """As the inner env takes them."""
        space: Any = self.venv.action_space
        return (space.high + space.low) / 2 + actions * ((space.high - space.low) / 2)

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(self.inner(actions))

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()
