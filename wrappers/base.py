"""What all our wrappers share: from one batched torch function, a NumPy wrapper and a vector wrapper."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from plasticine_srl_envs.storage.tensors import weights_digest
from plasticine_srl_envs.tasks.task import Task

#: "points" (batch, n, 3) and "tools" (batch, k), in the task's type and on its device.
Batch = Mapping[str, Tensor]


class _FinishedAfterInit(type):
    """Lets the base class finish the job after a subclass's `__init__`, whatever that did."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        wrapper = super().__call__(*args, **kwargs)
        bound = inspect.signature(wrapper.__init__).bind(*args, **kwargs)
        arguments: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            is_rest = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            arguments |= value if is_rest else {name: value}
        arguments.pop("env", None)
        wrapper._finish(arguments)
        return wrapper


class TorchObservation(gym.ObservationWrapper, RecordConstructorArgs, metaclass=_FinishedAfterInit):
    """An observation wrapper that is one batched, differentiable function: `transform`.

    After `__init__`, the constructor's arguments are recorded for `gym.make(env.spec)`, and every
    `nn.Module` attribute is frozen, put in eval mode and moved to the env's device and type.
    """

    def __init__(self, env: gym.Env) -> None:
        name = type(self).__name__
        if isinstance(env, VectorEnv):
            raise TypeError(f"{name} wraps a single env; for a vector env write {name}.vector(envs, ...).")
        super().__init__(env)
        space = env.observation_space
        if not (
            hasattr(env.unwrapped, "task") and isinstance(space, spaces.Dict) and set(space) == {"points", "tools"}
        ):
            raise TypeError(f"{name} needs a Plasticine env's 'points' and 'tools', but {env} does not give them.")
        self.task: Task = env.unwrapped.task
        self.points_space: Any = space["points"]
        self.tools_space = space["tools"]

    def transform(self, observation: Batch) -> Tensor | Batch:
        raise NotImplementedError

    def seed_noise(self, seed: int) -> None:
        """Called when a reset has a seed."""

    def _finish(self, arguments: dict[str, Any]) -> None:
        RecordConstructorArgs.__init__(self, **arguments)
        for module in self._modules():
            module.to(self.task.device, self.task.dtype).requires_grad_(False).eval()

    def _modules(self) -> list[nn.Module]:
        found = []
        for value in vars(self).values():
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            found += [item for item in items if isinstance(item, nn.Module) and value is not self._saved_kwargs]
        return found

    def fingerprint(self) -> str:
        """What a saved policy remembers of this wrapper, to refuse another of the same width."""
        plain = [f"{k}={v!r}" for k, v in sorted(self._saved_kwargs.items()) if isinstance(v, int | float)]
        return f"{type(self).__name__}({', '.join(plain + [weights_digest(module) for module in self._modules()])})"

    def _tensors(self, observations: Mapping[str, Any]) -> Batch:
        task = self.task
        return {name: torch.tensor(array, dtype=task.dtype, device=task.device) for name, array in observations.items()}

    def observations(self, observations: Mapping[str, np.ndarray]) -> Any:
        """`transform`, on a batch of NumPy observations."""
        with torch.no_grad():
            result = self.transform(self._tensors(observations))
        return _each(lambda tensor: tensor.float().cpu().numpy(), result)

    def observation(self, observation: Mapping[str, np.ndarray]) -> Any:
        return _each(lambda array: array[0], self.observations(_each(lambda array: np.array(array)[None], observation)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.seed_noise(seed)
        return super().reset(seed=seed, options=options)

    @classmethod
    def vector(cls, envs: VectorEnv, *args: Any, **kwargs: Any) -> "VectorObservation":
        """This wrapper on a vector env, encoding the whole batch at once. Further arguments are the constructor's."""
        if not isinstance(envs, VectorEnv):
            raise TypeError(
                f"{cls.__name__}.vector wraps what gym.make_vec gives; for one env write {cls.__name__}(env)."
            )
        return VectorObservation(envs, cls(_OneOf(envs), *args, **kwargs))


def _each(function: Any, value: Any) -> Any:
    return {name: function(item) for name, item in value.items()} if isinstance(value, Mapping) else function(value)


class _OneOf(gym.Env):
    """Stands for one env of a vector env, for a wrapper to be built on."""

    def __init__(self, envs: VectorEnv) -> None:
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space
        base: Any = envs.unwrapped
        self.task = base.task if hasattr(base, "task") else base.get_attr("task")[0]


class VectorObservation(VectorWrapper):
    """What `SomeObservation.vector(envs)` gives. `single` is the wrapper whose function it applies."""

    def __init__(self, envs: VectorEnv, single: TorchObservation) -> None:
        super().__init__(envs)
        self.single = single
        self.single_observation_space = single.observation_space
        self.observation_space = batch_space(single.observation_space, envs.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if (first := seed[0] if isinstance(seed, list) else seed) is not None:
            self.single.seed_noise(first)
        observations, infos = self.env.reset(seed=seed, options=options)
        return self.single.observations(observations), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for index in np.flatnonzero(infos.get("_final_obs", ())):
            infos["final_obs"][index] = self.single.observation(infos["final_obs"][index])
        return self.single.observations(observations), rewards, terminated, truncated, infos
