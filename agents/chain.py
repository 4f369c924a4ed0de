"""Reading a wrapped env as what it is to a gradient: a task, a time limit and a chain of torch functions."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from torch import Tensor

from plasticine_srl_envs.envs.single import PlasticineEnv
from plasticine_srl_envs.envs.vector import PlasticineVectorEnv
from plasticine_srl_envs.physics.simulator import State
from plasticine_srl_envs.tasks.names import EPISODE_STEPS
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import TorchObservation, VectorObservation
from plasticine_srl_envs.wrappers.sb3 import SB3VecEnv

#: Wrappers that change nothing an agent sees or does. Their subclasses might, so those are not among them.
_ONLY_RECORD = (
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.RenderCollection,
    gym.wrappers.HumanRendering,
    gym.wrappers.vector.RecordEpisodeStatistics,
    gym.wrappers.vector.RecordVideo,
    gym.wrappers.vector.DictInfoToList,
    Monitor,
)
#: Overriding one of these makes a wrapper show something other than its `transform`.
_NUMPY_FORM = ("observation", "observations", "step", "reset")


@dataclass(frozen=True)
class Chain:
    """`batch` copies of a task, each seen through `wrappers`, innermost first, for `horizon` steps."""

    task: Task
    batch: int
    horizon: int
    wrappers: tuple[TorchObservation, ...]
    #: Whether the last wrapper is given points that carry no gradient, because it cannot pass one on.
    blind: bool = False

    def observe(self, state: State) -> Tensor:
        observation: Any = {"points": state.points, "tools": state.tools.to(state.points)}
        for wrapper in self.wrappers:
            if self.blind and wrapper is self.wrappers[-1]:
                observation["points"] = observation["points"].detach()
            observation = wrapper.transform(observation)
        return observation

    def fingerprint(self, version: int) -> str:
        return " > ".join([self.task.file.identity, *(wrapper.fingerprint(version) for wrapper in self.wrappers)])


def unwrap(env: Any, outer: tuple[TorchObservation, ...] = (), limit: int | None = None) -> list[Chain]:
    """One chain, or one for each env of a `SyncVectorEnv`. Raises on a wrapper that it cannot follow."""
    if isinstance(env, PlasticineEnv):
        return [Chain(env.task, 1, limit or EPISODE_STEPS, outer)]
    if isinstance(env, PlasticineVectorEnv):
        return [Chain(env.task, env.num_envs, env.max_episode_steps, outer)]
    if type(env) in (SyncVectorEnv, DummyVecEnv):
        return [chain for each in env.envs for chain in unwrap(each, outer)]
    if type(env) in (SB3VecEnv, VecMonitor):
        return unwrap(env.venv if type(env) is VecMonitor else env.envs, outer)
    if type(env) is gym.wrappers.TimeLimit:
        return unwrap(env.env, outer, min(env._max_episode_steps, limit or env._max_episode_steps))
    if type(env) in _ONLY_RECORD:
        return unwrap(env.env, outer, limit)
    wrapper = env.single if type(env) is VectorObservation else env
    name = type(wrapper).__name__
    if isinstance(wrapper, TorchObservation):
        if changed := [m for m in _NUMPY_FORM if getattr(type(wrapper), m) is not getattr(TorchObservation, m)]:
            raise ValueError(
                f"{name} overrides {changed[0]}(), which gradients cannot follow; move that into encode()."
            )
        return unwrap(env.env, (wrapper, *outer), limit)
    if isinstance(env, gym.Wrapper | VectorWrapper):
        raise ValueError(
            f"Gradients cannot pass through {name}, and training without it would not match the env. "
            "Remove it, or write it as a LatentObservation. MBPO stacks two frames itself."
        )
    hint = " Use gym.make_vec's default vectorization_mode." if isinstance(env, VectorEnv) else ""
    raise ValueError(f"{name} is not a Plasticine env in this process.{hint}")
