"""Stable-Baselines3's TD3, with the DiffSRL paper's settings."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecMonitor
from torch import nn

from plasticine_srl_envs.representation.arithmetic import BatchedBfloat16Linear
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.support import limits, memory
from plasticine_srl_envs.support.isolation import own_settings, seeded
from plasticine_srl_envs.wrappers.sb3 import SB3VecEnv

from .base import Agent, Settings, rows_of
from .recall import Moment, Recall

_WIDTH, _MOST_TRANSITIONS = 256, 1_000_000
_BUFFERS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


@dataclass(frozen=True, kw_only=True)
class TD3Settings(Settings):
    """
    Attributes:
        episodes: how many it will train for, which sizes the replay buffer.
        random_steps: taken before learning starts.
        noise: the standard deviation of the exploration noise.
    """

    episodes: int = 1000
    learning_rate: float = 3e-4
    random_steps: int = 2500
    noise: float = 0.1

    def __post_init__(self) -> None:
        self.check(limits.count, "episodes")
        self.check(limits.number, "learning_rate", positive=True)
        self.check(limits.count, "random_steps", least=0)
        self.check(limits.number, "noise", positive=False)


class TD3Agent(Agent):
    """TD3 on two stacked frames, an episode at a time. `sb3` is the stock model.

    It steps the env itself, so any wrapper will do. On a vector env an episode is one of each env, with a gradient
    step for each step of them all.

    Args:
        **settings: the fields of `TD3Settings`.
    """

    kind = "td3"
    settings: TD3Settings

    def __init__(self, env: Any, seed: int | None = None, **settings: Any) -> None:
        super().__init__(env, seed)
        self.settings, chain = TD3Settings.of(settings), self.chains[0]
        space = env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space
        if not isinstance(space, spaces.Box):
            raise self._not_flat()
        self._shape, self._has_only_an_actor = space.shape, False
        stacked = _stacked(env)
        self._steps = max(each.horizon for each in self.chains) * stacked.num_envs

        def transitions(episodes: int) -> int:
            return min(episodes * self._steps + stacked.num_envs, _MOST_TRANSITIONS)

        each = 4 * math.prod(space.shape) * space.dtype.itemsize
        memory.require(
            "TD3's replay buffer", "episodes", self.settings.episodes, lambda count: transitions(count) * each
        )
        actions = math.prod(stacked.action_space.shape or ())
        with own_settings(grad=True, device=chain.task.device), seeded(self.seed, chain.task.device):
            self.sb3 = TD3(
                "MlpPolicy",
                stacked,
                learning_rate=self.settings.learning_rate,
                buffer_size=transitions(self.settings.episodes),
                learning_starts=self.settings.random_steps,
                batch_size=256,
                action_noise=NormalActionNoise(np.zeros(actions), np.full(actions, self.settings.noise)),
                policy_kwargs={"net_arch": [_WIDTH, _WIDTH], "optimizer_kwargs": {"fused": True}},
                device=chain.task.device,
            )
            _with_faster_hidden_layers(self.sb3.policy)
        self.sb3.set_logger(Logger(None, []))
        self.model, self.optimizers = self.sb3.policy, [self.sb3.actor.optimizer, self.sb3.critic.optimizer]
        if (parts := chain.parts) and all(each.only_reward for each in chain.obstacles):
            self._recall = Recall.of(chain, parts)
        else:  # Nothing is known of the observation, so it can only count.
            self._recall = Recall(chain.horizon, slice(1), np.full(1, np.inf))

    def _episode(self) -> float:
        if self._has_only_an_actor:
            raise ValueError(
                "This policy was saved with its actor alone, so training cannot go on from it. TD3Agent.save "
                "keeps the critics and the replay buffer too, unless only_actor is set."
            )
        returns, running = np.zeros(self.sb3.n_envs), np.ones(self.sb3.n_envs, bool)

        def note(variables: dict[str, Any], _: Any) -> bool:
            returns[running] += variables["rewards"][running]
            running[variables["dones"]] = False
            return True

        # With its own seed and reset, an episode depends neither on a break in the run nor on where the env was.
        seed, env = int(np.random.default_rng([self.seed, len(self.returns)]).integers(2**31)), self.sb3.get_env()
        assert env
        with seeded(seed, self.sb3.device):
            self.sb3.action_space.seed(seed)
            env.seed(seed)
            self.sb3.set_env(env, force_reset=True)
            self.sb3._vec_normalize_env = None  # Or it would store a VecNormalize's raw frames, which are not stacked.
            self.sb3.learn(self._steps, note, reset_num_timesteps=False)
        return float(returns.mean())

    def _rows(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        return rows_of(observation, self._shape)

    def _act(self, moment: Moment) -> np.ndarray:
        frames = [each.reshape(-1, *self._shape) for each in (moment.before * (moment.steps[:, None] > 0), moment.now)]
        stacked = np.stack(frames, 1) if isinstance(self.env, gym.Env) else np.concatenate(frames, -1)
        return self.chains[0].inner_actions(self.sb3.predict(stacked, deterministic=True)[0])

    def progress(self) -> dict[str, Any]:
        if self._has_only_an_actor:
            return {"returns": self.returns, "actor": self.sb3.actor.state_dict()}
        buffer: Any = self.sb3.replay_buffer
        replay = {name: torch.from_numpy(getattr(buffer, name)[: buffer.size()]) for name in _BUFFERS}
        counts = {"steps": self.sb3.num_timesteps, "updates": self.sb3._n_updates, "position": buffer.pos}
        return super().progress() | counts | {"replay": replay, "full": buffer.full}

    @own_settings(grad=False)
    def resume(self, progress: Mapping[str, Any]) -> None:
        """From `progress`, or from a saved policy, which may have only the actor."""
        self._has_only_an_actor = "actor" in progress
        if self._has_only_an_actor:
            self.returns = progress["returns"]
            self.sb3.actor.load_state_dict(progress["actor"])
            return
        super().resume(progress)
        self.sb3.num_timesteps, self.sb3._n_updates = progress["steps"], progress["updates"]
        buffer: Any = self.sb3.replay_buffer
        replay = {name: values.numpy() for name, values in progress["replay"].items()}
        buffer.pos, buffer.full = progress["position"], progress["full"]
        if replay["rewards"].shape[1] != buffer.n_envs:  # Deal the transitions out anew, newest last.
            rows = min(replay["rewards"].size // buffer.n_envs, buffer.buffer_size - 1)
            flat = {name: np.roll(each, -buffer.pos, 0).reshape(-1, *each.shape[2:]) for name, each in replay.items()}
            replay = {name: each[len(each) - rows * buffer.n_envs :] for name, each in flat.items()}
            buffer.pos, buffer.full = rows, False
        for name, values in replay.items():
            target = getattr(buffer, name)
            target.reshape(-1)[: values.size] = values.reshape(-1)

    def save(self, path: str | os.PathLike[str], only_actor: bool = False) -> None:
        """As safetensors. `sb3.save` writes Stable-Baselines3's own zip.

        Args:
            only_actor: leave out the critics and the replay buffer. The policy can then predict, but not learn.
        """
        actor = {"returns": self.returns, "actor": self.sb3.actor.state_dict()}
        tensors.save(path, "policy", self._header() | (actor if only_actor else self.progress()))


def _stacked(env: Any) -> VecEnv:
    """With two frames, and a monitor outermost."""
    if isinstance(env, gym.Env):
        stacked: VecEnv = DummyVecEnv([lambda: gym.wrappers.FrameStackObservation(env, 2, padding_type="zero")])
    else:
        stacked = VecFrameStack(SB3VecEnv(env) if isinstance(env, VectorEnv) else env, 2)
    if not isinstance(stacked.action_space, spaces.Box) or not stacked.action_space.is_bounded():
        raise ValueError("TD3 needs bounded actions. The env clips them already, so remove ClipAction.")
    return stacked if all(stacked.env_is_wrapped(Monitor)) else VecMonitor(stacked)


def _with_faster_hidden_layers(policy: nn.Module) -> None:
    """They take most of an update's time. Each new layer has the old one's parameters, which the optimisers hold."""
    for network in [each for each in policy.modules() if isinstance(each, nn.Sequential)]:
        for index, layer in enumerate(network):
            if isinstance(layer, nn.Linear) and layer.out_features == _WIDTH:
                network[index] = faster = BatchedBfloat16Linear(layer.in_features, _WIDTH, device="meta")
                faster.weight, faster.bias = layer.weight, layer.bias
