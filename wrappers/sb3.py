"""A Gymnasium vector env as a Stable-Baselines3 `VecEnv`."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn


class SB3VecEnv(VecEnv):
    """Resets in the same step, as Stable-Baselines3 expects, with the wrapped `terminal_observation` in the info.

    Example:
        >>> envs = DownsampleObservation.vector(gym.make_vec("PlasticineRope-v0", 8))
        >>> model = TD3("MlpPolicy", SB3VecEnv(envs))
    """

    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError("SB3VecEnv adapts what gym.make_vec gives. Stable-Baselines3 takes a single env as it is.")
        if envs.metadata.get("autoreset_mode") is AutoresetMode.SAME_STEP:
            raise ValueError("SB3VecEnv does the resetting itself; leave autoreset_mode at its default.")
        self.envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = dict(envs.metadata)

    def reset(self) -> VecEnvObs:
        observations, infos = self.envs.reset(seed=self._seeds[0], options=self._stacked_options())
        self.reset_infos = [_info(infos, index) for index in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def _stacked_options(self) -> dict[str, Any] | None:
        if any(options.keys() != self._options[0].keys() for options in self._options):
            raise ValueError("Every env of an SB3VecEnv needs the same keys in its options.")
        return {key: [options[key] for options in self._options] for key in self._options[0]} or None

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, batched = self.envs.step(self._actions)
        done = terminated | truncated
        infos = [
            _info(batched, i) | {"TimeLimit.truncated": bool(truncated[i] > terminated[i])} for i in range(len(done))
        ]
        if done.any():
            final = observations
            observations, batched = self.envs.reset(options={"reset_mask": done.copy()})
            for index in np.flatnonzero(done).tolist():
                infos[index]["terminal_observation"] = _item(final, index)
                self.reset_infos[index] = _info(batched, index)
        return observations, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[Any]:
        return list(self.envs.render() or ())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.envs.unwrapped, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise ValueError("The envs are one batched simulation, so an attribute can be set only for all of them.")
        setattr(self.envs.unwrapped, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        raise NotImplementedError(f"The envs are one batched simulation; call {method_name} on `.envs` instead.")

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _item(batch: Any, index: int) -> Any:
    return {key: _item(value, index) for key, value in batch.items()} if isinstance(batch, Mapping) else batch[index]


def _info(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One env's entries of a vector env's infos."""
    present = {key: value for key, value in infos.items() if f"_{key}" in infos and infos[f"_{key}"][index]}
    return {key: _item(value, index) for key, value in present.items()}
