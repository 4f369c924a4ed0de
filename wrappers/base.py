"""What all our wrappers share: from one batched torch function, a NumPy wrapper and a vector wrapper."""

import abc
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import Tensor, nn

from plasticine_srl_envs.sensors import Sensor
from plasticine_srl_envs.storage.tensors import weights_digest
from plasticine_srl_envs.support import identity
from plasticine_srl_envs.support.devices import CPU
from plasticine_srl_envs.support.isolation import own_settings
from plasticine_srl_envs.tasks.state import EpisodeState
from plasticine_srl_envs.tasks.task import Task

#: "points" (batch, n, 3) and "tools" (batch, k), and on some tasks "goal" (batch, m, 3) and "time" (batch, 1).
#: All are in the task's type and on its device.
Batch = Mapping[str, Tensor]
#: Of what `fingerprint` gives.
FINGERPRINT_VERSION = 2
_NEEDED, _OPTIONAL = {"points", "tools"}, {"goal", "time"}


class _FinishedAfterInit(abc.ABCMeta):
    """Lets the base class finish the job after a subclass's `__init__`, whatever that did."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        env = args[0] if args else kwargs.get("env")
        task = getattr(getattr(env, "unwrapped", None), "task", None)
        with own_settings(grad=True, device=getattr(task, "device", CPU)):
            wrapper = super().__call__(*args, **kwargs)
            bound = inspect.signature(wrapper.__init__).bind(*args, **kwargs)
            given = _by_name(bound)
            bound.apply_defaults()
            wrapper._finish(given, _by_name(bound))
        return wrapper


def _by_name(bound: inspect.BoundArguments) -> dict[str, Any]:
    """A constructor's arguments, without the env."""
    arguments: dict[str, Any] = {}
    for index, (name, value) in enumerate(bound.arguments.items()):
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            arguments |= value
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            arguments |= {name: rest} if (rest := value if index else value[1:]) else {}
        elif index:
            arguments[name] = value
    arguments.pop("env", None)
    return arguments


def _isolated(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def isolated(self: "TorchObservation", *args: Any, **kwargs: Any) -> Any:
        with own_settings(device=self.task.device):
            return method(self, *args, **kwargs)

    return isolated


class TorchObservation(gym.ObservationWrapper, RecordConstructorArgs, metaclass=_FinishedAfterInit):
    """An observation wrapper that is one batched, differentiable function: `transform`.

    After `__init__`, the constructor's arguments are recorded for `gym.make(env.spec)`, and every
    `nn.Module` attribute is frozen, put in eval mode and moved to the env's device and type.
    `__init__`, `transform` and `encode` run with torch's usual settings, whatever the caller's are.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("transform", "encode"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, _isolated(method))

    def __init__(self, env: gym.Env) -> None:
        name = type(self).__name__
        if isinstance(env, VectorEnv):
            raise TypeError(f"{name} wraps a single env; for a vector env write {name}.vector(envs, ...).")
        super().__init__(env)
        space: Any = env.observation_space
        keys = set(space) if isinstance(space, spaces.Dict) else set()
        if not (hasattr(env.unwrapped, "task") and keys - _OPTIONAL == _NEEDED):
            raise TypeError(f"{name} needs a Plasticine env's 'points' and 'tools', but {env} does not give them.")
        self.task: Task = env.unwrapped.task
        #: The spaces of what `transform` is given, by key.
        self.input_spaces: dict[str, Any] = dict(space)
        self.points_space, self.tools_space = space["points"], space["tools"]

    def transform(self, observation: Batch) -> Tensor | Batch:
        raise NotImplementedError

    def privileged(self, state: EpisodeState) -> Batch:
        """What it reads from the simulator itself, in place of those keys of the observation."""
        return {}

    def sensed(self, sensor: Sensor, points: Tensor, tools: Tensor | None = None) -> Tensor:
        """What a sensor makes of an observation's points, which its tools may hide. Sensors work in the unit cube."""
        units, shapes = self.task.units, self.task.simulator.tools
        if tools is None:
            return sensor.observe(units.inward(points))
        return sensor.observe(units.inward(points), shapes, units.tools_inward(tools, shapes))

    def seed_noise(self, seed: int) -> None:
        """Called when a reset has a seed."""

    def _finish(self, given: dict[str, Any], arguments: dict[str, Any]) -> None:
        """Takes the constructor's arguments as they were `given`, and with their defaults."""
        RecordConstructorArgs.__init__(self, **given)
        # Described now, since what they refer to may change as the wrapper is used.
        self._built_with = {name: identity.describe(value) for name, value in self._identity(arguments).items()}
        for module in self._held(nn.Module):
            module.to(self.task.device, self.task.dtype).requires_grad_(False).eval()

    def _held(self, kind: Any) -> list[Any]:
        """The attributes of a type, and such items of attributes that are dicts, lists or tuples."""
        found = []
        for value in vars(self).values():
            items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            found += [item for item in items if isinstance(item, kind) and value is not self._saved_kwargs]
        return found

    def _identity(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """What decides the observation, besides the class and its modules' weights."""
        arrays = self._held(Tensor | np.ndarray)  # Such as a random projection.
        return arguments | ({"arrays": arrays} if arrays else {})

    def _name(self) -> str:
        return type(self).__name__

    def fingerprint(self, version: int = FINGERPRINT_VERSION) -> str:
        """What a saved policy remembers of this wrapper, to refuse another of the same width.

        Args:
            version: 1 gives it as policies of the first release hold it.
        """
        if version == 1:
            return self._fingerprint_1()
        if version != FINGERPRINT_VERSION:
            raise ValueError(f"This release knows fingerprints up to version {FINGERPRINT_VERSION}; upgrade it.")
        facts = [f"{name}={text}" for name, text in sorted(self._built_with.items())]
        return f"{self._name()}({', '.join(facts + [weights_digest(module) for module in self._held(nn.Module)])})"

    def _fingerprint_1(self) -> str:
        plain = [f"{k}={v!r}" for k, v in sorted(self._saved_kwargs.items()) if isinstance(v, int | float)]
        return f"{type(self).__name__}({', '.join(plain + [weights_digest(each) for each in self._held(nn.Module)])})"

    def _probe(self) -> Batch:
        """A batch of two start observations, made without the simulator. The start stands in for a goal too."""
        start = self.task.start_points
        values: dict[str, Any] = {"points": start, "tools": self.task.start_tools, "goal": start, "time": 1.0}
        return self._tensors({key: np.resize(values[key], (2, *each.shape)) for key, each in self.input_spaces.items()})

    def _tensors(self, observations: Mapping[str, Any]) -> Batch:
        task = self.task
        # Copies, so that a transform may write to them. NumPy makes them several times as fast as torch.
        dtype = np.float32 if task.dtype == torch.float32 else np.float64
        return {key: torch.from_numpy(np.array(v, dtype, order="C")).to(task.device) for key, v in observations.items()}

    def observations(self, observations: Mapping[str, np.ndarray], state: Callable[[], EpisodeState]) -> Any:
        """`transform`, on a batch of NumPy observations. `state` gives theirs, if the wrapper needs it."""
        with own_settings(grad=False, device=self.task.device):
            result = self.transform(
                {**self._tensors(observations), **(self.privileged(state()) if self.is_privileged else {})}
            )
            return _each(lambda tensor: tensor.float().cpu().numpy(), result)

    @property
    def is_privileged(self) -> bool:
        return type(self).privileged is not TorchObservation.privileged

    def observation(self, observation: Mapping[str, np.ndarray], state: Any = None) -> Any:
        rows = {name: np.asarray(array)[None] for name, array in observation.items()}
        batch = self.observations(rows, state or (lambda: self.get_wrapper_attr("state")))
        return _each(lambda array: array[0], batch)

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
    if isinstance(value, Tensor | np.ndarray):
        return function(value)
    return {name: function(item) for name, item in value.items()}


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

    @property
    def parts(self) -> dict[str, slice]:
        """Those of a `LatentObservation`, along the last axis."""
        single: Any = self.single
        return single.parts

    def _state(self) -> EpisodeState:
        base: Any = self.unwrapped
        return base.state if hasattr(base, "task") else EpisodeState.cat(base.get_attr("state"))

    def _final_state(self, index: int) -> EpisodeState:
        base: Any = self.unwrapped
        if not hasattr(base, "final_state"):
            name = type(self.single).__name__
            raise ValueError(f"Separate envs lose their last state in this autoreset_mode; wrap each in {name} itself.")
        return base.final_state[index]

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, infos = self.env.reset(seed=seed, options=options)
        if (first := next((each for each in np.ravel(seed) if each is not None), None)) is not None:
            self.single.seed_noise(int(first))
        return self.single.observations(observations, self._state), infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for index in np.flatnonzero(infos.get("_final_obs", ())).tolist():
            final = functools.partial(self._final_state, index)
            infos["final_obs"][index] = TorchObservation.observation(self.single, infos["final_obs"][index], final)
        return self.single.observations(observations, self._state), rewards, terminated, truncated, infos
