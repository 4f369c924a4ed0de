"""A Gymnasium vector env as a Stable-Baselines3 `VecEnv`."""

import copy
import re
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from .base import VectorObservation

_SPACES = ("observation_space", "action_space")


class SB3VecEnv(VecMonitor):
    """Resets in the same step, as Stable-Baselines3 expects, with the wrapped `terminal_observation` in the info.

    It is a `VecMonitor`, so episodes are logged. What the envs share, which is a vector wrapper or one batched
    simulation, can be read for any of them, but set or called only for all.

    Example:
        >>> envs = DownsampleObservation.vector(gym.make_vec("PlasticineRope-v0", 8))
        >>> model = TD3("MlpPolicy", SB3VecEnv(envs))
    """

    def __init__(self, envs: VectorEnv) -> None:
        adapter = _Adapter(envs)
        self._has_monitors = all(adapter.env_is_wrapped(Monitor))
        with warnings.catch_warnings():  # The envs' own monitors are not overwritten: see `step_wait`.
            warnings.filterwarnings("ignore", "The environment is already wrapped with a `Monitor`")
            super().__init__(adapter)
        self.envs, self.metadata, self.reset_infos = envs, adapter.metadata, adapter.reset_infos

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait() if self._has_monitors else super().step_wait()

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        chosen = list(self.venv._get_indices(indices))
        results = self.venv.env_method(method_name, *args, indices=chosen, **kwargs)
        if method_name == "reset":
            self.episode_returns[chosen], self.episode_lengths[chosen] = 0, 0
        return results


def as_vec_env(env: Any) -> VecEnv:
    """A single env, a Gymnasium vector env or a `VecEnv`."""
    if isinstance(env, gym.Env):
        return DummyVecEnv([lambda: env])
    return SB3VecEnv(env) if isinstance(env, VectorEnv) else env


class _Adapter(VecEnv):
    """`SB3VecEnv` without the count of episodes."""

    def __init__(self, envs: VectorEnv) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError("SB3VecEnv adapts what gym.make_vec gives. Stable-Baselines3 takes a single env as it is.")
        mode, base = envs.metadata.get("autoreset_mode"), envs.unwrapped
        if mode is AutoresetMode.SAME_STEP:
            raise ValueError("SB3VecEnv does the resetting itself; leave autoreset_mode at its default.")
        if isinstance(base, AsyncVectorEnv) and not base.shared_memory and mode is not AutoresetMode.DISABLED:
            raise ValueError("Without shared_memory, AsyncVectorEnv would reset twice; set autoreset_mode='Disabled'.")
        self.envs, self._base = envs, base
        self._separate = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        #: Attributes that `set_attr` added to the envs of one simulation, by name and then by env.
        self._added: dict[str, dict[int, Any]] = {}
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)
        self.metadata = dict(envs.metadata) | self.metadata

    def reset(self) -> VecEnvObs:
        seeds, options = self._seeds, self._options
        if len(options) != self.num_envs:
            raise ValueError(
                f"set_options needs one dict, or one for each of {self.num_envs} envs, not {len(options)}."
            )
        self._reset_seeds()
        self._reset_options()
        same = all(each is options[0] for each in options)
        # All first, since a reset of some needs the others to have a state.
        observations = self._restart(list(range(self.num_envs)), seeds, options[0] if same else None)
        for index, own in enumerate(options):
            if own and not same:
                observations = self._restart([index], seeds, own)
        return observations

    def _restart(self, indices: list[int], seeds: list[int | None], options: Mapping[str, Any] | None) -> Any:
        """Reset those envs, and return the observations of all."""
        mask = np.isin(np.arange(self.num_envs), indices)
        seed: Any = [each if chosen else None for each, chosen in zip(seeds, mask, strict=True)]
        observations, infos = self.envs.reset(
            seed=None if all(each is None for each in seed) else seed,
            options=dict(options or {}) | ({} if mask.all() else {"reset_mask": mask}) or None,
        )
        for index in indices:
            self.reset_infos[index] = _info(infos, index)
        return self._kept(observations)

    def _kept(self, observations: Any) -> Any:
        """With `copy=False`, Gymnasium writes the next observations over these."""
        return observations if getattr(self._base, "copy", True) else copy.deepcopy(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, batched = self.envs.step(self._actions)
        observations, done = self._kept(observations), terminated | truncated
        infos = [
            _info(batched, i) | {"TimeLimit.truncated": bool(truncated[i] > terminated[i])} for i in range(len(done))
        ]
        if ended := np.flatnonzero(done).tolist():
            for index in ended:
                infos[index]["terminal_observation"] = _item(observations, index)
            observations = self._restart(ended, [None] * self.num_envs, None)
        return observations, rewards.astype(np.float32), done, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[Any]:
        if self.render_mode != "rgb_array":
            warnings.warn(f"Images need render_mode='rgb_array', not {self.render_mode!r}.", stacklevel=2)
            return [None] * self.num_envs
        return self.env_method("render")

    def _get_indices(self, indices: VecEnvIndices) -> list[int]:
        chosen = list(super()._get_indices(int(indices) if isinstance(indices, np.integer) else indices))
        if not all(-self.num_envs <= index < self.num_envs for index in chosen):
            raise IndexError(f"There are {self.num_envs} envs, so {chosen} are not all indices of them.")
        return [int(index) % self.num_envs for index in chosen]

    def _wrappers(self) -> list[Any]:
        """The vector wrappers, outermost first. Each of ours is followed by the wrapper whose function it applies."""
        found: list[Any] = []
        layer = self.envs
        while isinstance(layer, VectorWrapper):
            found += [layer, layer.single] if isinstance(layer, VectorObservation) else [layer]
            layer = layer.env
        return found

    def _shared_owner(self, name: str) -> Any:
        """What has that attribute on behalf of all the envs, or None if each env has its own."""
        # These, a wrapper only passes on from the env.
        if name not in ("env", "task", "closed") and not hasattr(gym.Wrapper, name):
            for wrapper in self._wrappers():
                if hasattr(wrapper, name):
                    return wrapper
        return None if self._separate else self._base

    def _check_all(self, indices: list[int], name: str, verb: str) -> None:
        if len(set(indices)) != self.num_envs:
            raise ValueError(f"The envs are one batch and share {name!r}, so it can be {verb} only for all of them.")

    def _call_each(self, indices: list[int], name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of some separate envs. Gymnasium's own `call` reaches only all at once."""
        base: Any = self._base
        if isinstance(base, SyncVectorEnv):
            return [base.envs[index].get_wrapper_attr(name)(*args, **kwargs) for index in indices]
        results = []
        for index in indices:
            base.parent_pipes[index].send(("_call", (name, args, kwargs)))
            result, success = base.parent_pipes[index].recv()
            base._raise_if_errors([success or other != index for other in range(self.num_envs)])
            results.append(result)
        return results

    def _has(self, name: str, indices: list[int]) -> bool:
        if name in self._added:
            return all(index in self._added[name] for index in indices)
        owner = self._shared_owner(name)
        return all(self._call_each(indices, "has_wrapper_attr", name)) if owner is None else hasattr(owner, name)

    def _check_has(self, name: str, indices: list[int]) -> None:
        """Asked first, since an error in a worker of an `AsyncVectorEnv` ends that worker."""
        if not self._has(name, indices):
            raise AttributeError(f"The envs {indices} do not all have an attribute {name!r}.")

    def has_attr(self, attr_name: str) -> bool:
        return self._has(attr_name, self._get_indices(None))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        chosen = self._get_indices(indices)
        if attr_name in _SPACES:
            return [getattr(self, attr_name)] * len(chosen)
        self._check_has(attr_name, chosen)
        if attr_name in self._added:
            return [self._added[attr_name][index] for index in chosen]
        if (owner := self._shared_owner(attr_name)) is None:
            return self._call_each(chosen, "get_wrapper_attr", attr_name)
        value = getattr(owner, attr_name)
        return [value[index] if attr_name == "state" and owner is self._base else value for index in chosen]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if not (chosen := self._get_indices(indices)):
            return
        if (owner := self._shared_owner(attr_name)) is None:
            self._call_each(chosen, "set_wrapper_attr", attr_name, value)
            return
        if attr_name in self._added or not hasattr(owner, attr_name):
            self._added.setdefault(attr_name, {}).update(dict.fromkeys(chosen, value))
            if len(set(chosen)) < self.num_envs:
                return
        self._check_all(chosen, attr_name, "set")
        setattr(owner, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if not (chosen := self._get_indices(indices)):
            return []
        if method_name == "reset":
            observations = self._restart(chosen, [kwargs.get("seed")] * self.num_envs, kwargs.get("options"))
            return [(_item(observations, index), self.reset_infos[index]) for index in chosen]
        if method_name == "get_wrapper_attr":
            return self.get_attr(args[0], chosen)
        if method_name == "has_wrapper_attr":
            return [self._has(args[0], [index]) for index in chosen]
        if method_name == "set_wrapper_attr":
            self.set_attr(args[0], args[1], chosen)
            return [True] * len(chosen)
        if method_name in ("step", "close"):
            raise ValueError(f"The envs {method_name} together; call {method_name}() on the SB3VecEnv itself.")
        self._check_has(method_name, chosen)
        if (owner := self._shared_owner(method_name)) is None:
            return self._call_each(chosen, method_name, *args, **kwargs)
        if method_name == "render":
            frames = self.envs.render() or [None] * self.num_envs
            return [frames[index] for index in chosen]
        self._check_all(chosen, method_name, "called")
        return [getattr(owner, method_name)(*args, **kwargs)] * len(chosen)

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        chosen = self._get_indices(indices)
        shared = any(isinstance(wrapper, wrapper_class) for wrapper in self._wrappers())
        if shared or not self._separate:
            return [shared] * len(chosen)
        # A worker cannot send its wrappers, but it can send their names: "<Monitor<TimeLimit<...".
        names = _class_names(wrapper_class)
        return [bool(names & set(re.findall(r"<(\w+)(?=<)", text))) for text in self._call_each(chosen, "__str__")]


def _class_names(kind: type) -> set[str]:
    """Of a class and all its subclasses."""
    return {kind.__name__}.union(*map(_class_names, kind.__subclasses__()))


def _item(batch: Any, index: int) -> Any:
    return {key: _item(value, index) for key, value in batch.items()} if isinstance(batch, Mapping) else batch[index]


def _info(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One env's entries of a vector env's infos, in which `_key` says which envs have `key`."""
    # A nested dict has masks of its own if an env made it, and none if a vector wrapper did.
    return {
        key: _info(value, index) or _item(value, index) if isinstance(value, Mapping) else value[index]
        for key, value in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][index]
    }
