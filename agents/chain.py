"""Reading a wrapped env as what it is to an agent: a task, a time limit and a chain of torch functions."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecMonitor
from torch import Tensor

from plasticine_srl_envs.envs.single import PlasticineEnv
from plasticine_srl_envs.envs.vector import PlasticineVectorEnv
from plasticine_srl_envs.tasks.state import EpisodeState
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import LatentObservation, TorchObservation, VectorObservation
from plasticine_srl_envs.wrappers.sb3 import SB3VecEnv

# Wrappers by their exact types, since a subclass may do anything.
_HARMLESS = (
    *(gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker, vector.DictInfoToList, SB3VecEnv),
    *(gym.wrappers.ClipAction, vector.ClipAction),  # The task clips too.
)
_RECORDERS = (
    *(
        gym.wrappers.RecordEpisodeStatistics,
        gym.wrappers.RecordVideo,
        vector.RecordEpisodeStatistics,
        vector.RecordVideo,
    ),
    *(gym.wrappers.RenderCollection, gym.wrappers.HumanRendering, Monitor, VecMonitor),
)
_RESCALE = (gym.wrappers.RescaleAction, vector.RescaleAction)
_FLATTEN = (gym.wrappers.FlattenObservation, vector.FlattenObservation)
#: These and their subclasses change the reward alone, so a policy sees and does the same without them.
_OF_REWARD = (gym.RewardWrapper, gym.wrappers.NormalizeReward, gym.vector.VectorRewardWrapper, vector.NormalizeReward)
#: Overriding one of these makes a wrapper show something other than its `transform`.
_NUMPY_FORM = ("observation", "observations", "step", "reset")


@dataclass(frozen=True)
class Obstacle:
    """A wrapper or an env that torch cannot follow. Only an agent that steps the env itself can train through it."""

    name: str
    reason: str
    only_reward: bool = False


@dataclass(frozen=True)
class Chain:
    """`batch` copies of a task, each seen through `wrappers`, innermost first, for `horizon` steps.

    Attributes:
        env: the innermost one.
        flat: the spaces of a dict's parts, if it is flattened at the end.
        action_scale, action_offset: from the task's actions to those that the outermost env takes.
        is_recorded: whether some wrapper keeps a record of episodes.
        blind: whether the last wrapper is given points that carry no gradient, because it cannot pass one on.
    """

    task: Task
    batch: int
    horizon: int
    env: Any = None
    wrappers: tuple[TorchObservation, ...] = ()
    flat: Mapping[str, Any] | None = None
    action_scale: Any = 1.0
    action_offset: Any = 0.0
    is_recorded: bool = False
    obstacles: tuple[Obstacle, ...] = ()
    blind: bool = False

    def observe(self, state: EpisodeState) -> Any:
        return self.transform(self.task.observe(state), state)

    def transform(self, observation: Any, state: EpisodeState | None = None) -> Any:
        for wrapper in self.wrappers:
            observation = {**observation, **(wrapper.privileged(state) if state else {})}
            if self.blind and wrapper is self.wrappers[-1]:
                observation["points"] = observation["points"].detach()
            observation = wrapper.transform(observation)
        return torch.cat([observation[name].flatten(1) for name in self.flat], 1) if self.flat else observation

    @property
    def parts(self) -> dict[str, slice] | None:
        """As `LatentObservation.parts`, or None if the observation is not flat."""
        if self.flat:
            ends = np.cumsum([spaces.flatdim(space) for space in self.flat.values()]).tolist()
            names = ["latent" if name == "points" else name for name in self.flat]
            return {name: slice(*pair) for name, *pair in zip(names, [0, *ends], ends, strict=False)}
        return last.parts if self.wrappers and isinstance(last := self.wrappers[-1], LatentObservation) else None

    def seed_noise(self, rng: np.random.Generator) -> None:
        for wrapper in self.wrappers:
            wrapper.seed_noise(int(rng.integers(2**31)))

    def outer_actions(self, actions: np.ndarray | Tensor) -> np.ndarray:
        """From the task's, which lie in [−1, 1]."""
        own = actions.numpy(force=True) if isinstance(actions, Tensor) else actions
        return (own * self.action_scale + self.action_offset).astype(np.float32)

    def inner_actions(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self.action_offset) / self.action_scale

    def fingerprint(self, version: int) -> list[str]:
        """Of what a policy sees, beyond the task."""
        others = [each.name for each in self.obstacles if not each.only_reward]
        return [wrapper.fingerprint(version) for wrapper in self.wrappers] + ["Flatten"] * bool(self.flat) + others

    def require_followed(self, rewards: bool = True) -> None:
        for obstacle in self.obstacles:
            if rewards or not obstacle.only_reward:
                raise ValueError(obstacle.reason)


def unwrap(env: Any) -> list[Chain]:
    """One chain, or one for each env of a `SyncVectorEnv`."""
    if isinstance(env, PlasticineEnv | PlasticineVectorEnv):
        return [_innermost(env)]
    if type(env) in (SyncVectorEnv, DummyVecEnv):
        return [chain for each in env.envs for chain in unwrap(each)]
    if isinstance(env, gym.Wrapper | VectorWrapper | VecEnvWrapper):
        inner = env.envs if isinstance(env, SB3VecEnv) else env.venv if isinstance(env, VecEnvWrapper) else env.env
        return [dataclasses.replace(chain, **_changes(env, chain)) for chain in unwrap(inner)]
    hint = " Use gym.make_vec's default vectorization_mode." if isinstance(env, VectorEnv) else ""
    raise ValueError(f"{type(env).__name__} is not a Plasticine env in this process.{hint}")


def _overridden(thing: Any, base: type, methods: tuple[str, ...]) -> str | None:
    return next((m for m in methods if m in vars(thing) or getattr(type(thing), m) is not getattr(base, m)), None)


def _innermost(env: PlasticineEnv | PlasticineVectorEnv) -> Chain:
    base, batch = (PlasticineEnv, 1) if isinstance(env, PlasticineEnv) else (PlasticineVectorEnv, env.num_envs)
    chain, name = Chain(env.task, batch, env.task.episode_steps, env), type(env).__name__
    if env.task.units.is_si:
        chain = dataclasses.replace(chain, action_scale=env.task.scene.action_limits)
    if not (method := _overridden(env, base, ("step", "reset"))):
        return chain
    reason = (
        f"{name} has its own {method}(), which gradients cannot follow. Subclass Task instead, with your own reward() "
        "or reset(), and pass it as task=; every env and agent obeys those."
    )
    return dataclasses.replace(chain, obstacles=(Obstacle(name, reason),))


def _changes(env: Any, chain: Chain) -> dict[str, Any]:
    """What one wrapper does to the chain inside it."""
    kind, wrapper = type(env), env.single if type(env) is VectorObservation else env
    name = type(wrapper).__name__

    def inside_and_out(space: str) -> list[Any]:
        return [getattr(each, f"single_{space}" if isinstance(env, VectorEnv) else space) for each in (env.env, env)]

    if kind in _HARMLESS:
        return {}
    if kind in _RECORDERS:
        return {"is_recorded": True}
    if kind is gym.wrappers.TimeLimit:
        return {"horizon": min(chain.horizon, env._max_episode_steps)}
    if kind in _FLATTEN:
        inside = inside_and_out("observation_space")[0]
        return {"flat": dict(inside)} if isinstance(inside, spaces.Dict) else {}
    if kind in _RESCALE:
        (low, high), (new_low, new_high) = (
            np.nan_to_num([a.low, a.high], posinf=1, neginf=-1).astype(float) for a in inside_and_out("action_space")
        )
        scale = (new_high - new_low) / (high - low)
        return {
            "action_scale": chain.action_scale * scale,
            "action_offset": (chain.action_offset - low) * scale + new_low,
        }
    if not isinstance(wrapper, TorchObservation):
        form = "the reward() of a subclass of Task" if isinstance(env, _OF_REWARD) else "a LatentObservation"
        reason = (
            f"Gradients cannot pass through {name}, and going on without it would not match the env. "
            f"Remove it, or write it as {form}."
        )
        return {"obstacles": (*chain.obstacles, Obstacle(name, reason, isinstance(env, _OF_REWARD)))}
    if method := _overridden(wrapper, TorchObservation, _NUMPY_FORM):
        reason = f"{name} overrides {method}(), which gradients cannot follow; move that into encode()."
        return {"wrappers": (*chain.wrappers, wrapper), "obstacles": (*chain.obstacles, Obstacle(name, reason))}
    return {"wrappers": (*chain.wrappers, wrapper)}
