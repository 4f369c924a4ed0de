"""Stable-Baselines3's TD3, with the DiffSRL paper's settings."""

import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecMonitor

from plasticine_srl_envs.representation.arithmetic import BatchedBfloat16Linear
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.wrappers.sb3 import SB3VecEnv

from .base import Agent, step_counts

EPISODES, LEARNING_RATE, RANDOM_STEPS = 1000, 3e-4, 2500
_WIDTH = 256
_BUFFERS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


class TD3Agent(Agent):
    """TD3 on two stacked frames, an episode at a time. `sb3` is the stock model.

    On a vector env an episode is one of each env, with a gradient step for each step of them all.

    Args:
        episodes: how many it will train for, which sizes the replay buffer.
        random_steps: taken before learning starts.
        noise: the standard deviation of the exploration noise.
    """

    kind = "td3"

    def __init__(
        self,
        env: Any,
        seed: int | None = None,
        episodes: int = EPISODES,
        learning_rate: float = LEARNING_RATE,
        random_steps: int = RANDOM_STEPS,
        noise: float = 0.1,
    ) -> None:
        super().__init__(env, seed)
        self.settings = {
            "seed": self.seed,
            "episodes": limits.count("episodes", episodes),
            "learning_rate": limits.number("learning_rate", learning_rate, positive=True),
            "random_steps": limits.count("random_steps", random_steps, least=0),
            "noise": limits.number("noise", noise, positive=False),
        }
        self._observation_size()
        chain = self.chains[0]
        if isinstance(env, VectorEnv):
            stacked: VecEnv = VecFrameStack(SB3VecEnv(env), 2)
        else:
            stacked = DummyVecEnv([lambda: gym.wrappers.FrameStackObservation(env, 2, padding_type="zero")])
        self._steps = chain.horizon * stacked.num_envs
        self.sb3 = TD3(
            "MlpPolicy",
            VecMonitor(stacked),
            learning_rate=learning_rate,
            buffer_size=min(episodes * self._steps + stacked.num_envs, 1_000_000),
            learning_starts=random_steps,
            batch_size=256,
            action_noise=NormalActionNoise(np.zeros(chain.task.action_size), np.full(chain.task.action_size, noise)),
            policy_kwargs={"net_arch": [_WIDTH, _WIDTH], "optimizer_kwargs": {"fused": True}},
            seed=self.seed,
            device=chain.task.device,
        )
        for layer in self.sb3.policy.modules():  # The hidden layers take most of an update's time.
            if isinstance(layer, torch.nn.Linear) and layer.out_features == _WIDTH:
                layer.__class__ = BatchedBfloat16Linear
        self.sb3.set_logger(Logger(None, []))
        self.model, self.optimizers = self.sb3.policy, [self.sb3.actor.optimizer, self.sb3.critic.optimizer]

    def _episode(self) -> float:
        # So that a resumed run is the same as an unbroken one.
        self.sb3.set_random_seed(int(np.random.default_rng([self.seed, len(self.returns)]).integers(2**31)))
        self.sb3.learn(self._steps, reset_num_timesteps=False)
        finished = list(self.sb3.ep_info_buffer or ())[-self.sb3.n_envs :]
        return float(np.mean([episode["r"] for episode in finished]))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """On the env's own observations. `state` holds the previous frame."""
        now = np.array(observation, np.float32, ndmin=2)
        steps = step_counts(len(now), state, episode_start)
        before = np.zeros_like(now) if state is None else state[1] * (steps[:, None] > 0)
        actions, _ = self.sb3.predict(np.hstack([before, now]).reshape(-1, *self.sb3.observation_space.shape or ()))
        return actions.reshape(*np.shape(observation)[:-1], -1), (steps + 1, now)

    def progress(self) -> dict[str, Any]:
        buffer: Any = self.sb3.replay_buffer
        replay = {name: torch.from_numpy(getattr(buffer, name)[: buffer.size()]) for name in _BUFFERS}
        counts = {"steps": self.sb3.num_timesteps, "updates": self.sb3._n_updates, "position": buffer.pos}
        return super().progress() | counts | {"replay": replay, "full": buffer.full}

    def resume(self, progress: Mapping[str, Any]) -> None:
        """From `progress`, or from a saved policy, which has only the actor."""
        if "actor" in progress:
            self.returns = progress["returns"]
            for actor in (self.sb3.actor, self.sb3.actor_target):
                actor.load_state_dict(progress["actor"])
            return
        super().resume(progress)
        buffer: Any = self.sb3.replay_buffer
        for name, values in progress["replay"].items():
            getattr(buffer, name)[: len(values)] = values.numpy()
        buffer.pos, buffer.full = progress["position"], progress["full"]
        self.sb3.num_timesteps, self.sb3._n_updates = progress["steps"], progress["updates"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """The actor, as safetensors. `sb3.save` writes Stable-Baselines3's own zip."""
        tensors.save(path, "policy", self._header() | {"returns": self.returns, "actor": self.sb3.actor.state_dict()})
