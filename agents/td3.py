"""Stable-Baselines3's TD3, SAC and PPO as agents."""

import math
import os
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack
from torch import nn

from plasticine_srl_envs.representation.arithmetic import BatchedBfloat16Linear
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.support import memory
from plasticine_srl_envs.support.isolation import own_settings, seeded
from plasticine_srl_envs.wrappers.sb3 import as_vec_env

from . import algorithms, posing, replay
from .algorithms import ALGORITHMS, MOST_TRANSITIONS, PAPER_WIDTH, TD3Settings
from .base import Agent, Folder, rows_of
from .callbacks import Watch
from .recall import Moment, Recall
from .sb3_parts import FadingNoise


class TD3Agent(Agent):
    """TD3, or SAC or PPO, an episode at a time. `sb3` is the stock model, on `sb3_env` and with `sb3_settings`.

    It steps the env itself, so any wrapper will do. On a vector env an episode is one of each env, and for PPO it
    is a batch of them.

    Example:
        >>> env = DiffSRLObservation(gym.make("PlasticineRope-v0"))
        >>> print(TD3Agent(env, seed=0, algorithm="sac").learn().evaluate())

    Args:
        **settings: the fields of `TD3Settings`. With `preset="paper"` it is the DiffSRL paper's TD3, on the env's
            own reward and two stacked frames.
    """

    kind = "td3"
    settings: TD3Settings
    #: The env as the model has it.
    _posed: Any

    def __init__(
        self,
        env: Any,
        seed: int | None = None,
        *,
        tensorboard_log: Folder | None = None,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(env, seed, tensorboard_log, verbose)
        chain, envs = self.chains[0], sum(each.batch for each in self.chains)
        task, self._horizon = chain.task, max(each.horizon for each in self.chains)
        self.settings = TD3Settings.suited(settings, task.varies, envs)
        algorithm, self._is_paper = self.settings.algorithm, self.settings.preset == "paper"
        self.title, self._rounds = algorithm.upper(), algorithms.rounds(algorithm, task.varies, envs)
        space = env.single_observation_space if isinstance(env, VectorEnv) else env.observation_space
        if not isinstance(space, spaces.Box):
            raise self._not_flat()
        self._shape, self._has_only_an_actor = space.shape, False
        self._posed = _stacked(env) if self._is_paper else posing.sb3_env(env)
        keywords = algorithms.keywords(self.settings, task.varies, envs, self._horizon, task.action_size)
        if "buffer_size" in keywords:
            keywords["buffer_size"] = self._room_for(self.settings.episodes) * envs
        with own_settings(grad=True, device=task.device), seeded(self.seed, task.device):
            self.sb3 = ALGORITHMS[algorithm](env=self._posed, device=task.device, **keywords)
            if self._is_paper:
                _with_faster_hidden_layers(self.sb3.policy)
        self.model, self._buffer = self.sb3.policy, getattr(self.sb3, "replay_buffer", None)
        networks = [self.sb3.actor, self.sb3.critic] if self._buffer else [self.model]
        self._actor, self.optimizers = networks[0], [each.optimizer for each in networks]
        if (parts := chain.parts) and posing.is_known(chain):
            self._recall = Recall.of(chain, parts) if self._is_paper or "time" not in parts else None
        else:  # Nothing is known of the observation, so it can only count.
            self._recall = Recall(chain.horizon, slice(1), np.full(1, np.inf))

    @property
    def default_episodes(self) -> int:
        return self.settings.episodes

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of the paper's preset are as the first release recorded them, which had no other."""
        return {k: v for k, v in super().arguments.items() if not (self._is_paper and k in ("algorithm", "preset"))}

    def _room_for(self, episodes: int) -> int:
        """The rows of a replay buffer, if they fit in memory."""
        envs, each = self._posed.num_envs, 8 * math.prod(self._posed.observation_space.shape)

        def rows(count: int) -> int:
            return min(count * self._horizon + 1, MOST_TRANSITIONS // envs)

        memory.require(f"{self.title}'s replay buffer", "episodes", episodes, lambda n: rows(n) * envs * each)
        return rows(episodes)

    def _episode(self, watch: Watch) -> float:
        if self._has_only_an_actor:
            raise ValueError(
                "This policy was saved with its actor alone, so training cannot go on from it. TD3Agent.save "
                "keeps the critics and the replay buffer too, unless only_actor is set."
            )
        returns, played = np.zeros(self.sb3.n_envs), np.zeros(self.sb3.n_envs, int)

        def note(variables: dict[str, Any], _: Any) -> bool:
            rewards = variables["rewards"] if self._is_paper else self._posed.original_rewards
            returns[:] += np.where(played < self._rounds, rewards, 0)
            played[:] += variables["dones"]
            watch.step(variables | {"rewards": rewards})
            return True

        self._get_ready()
        # With its own seed and reset, an episode depends neither on a break in the run nor on where the env was.
        seed = int(np.random.default_rng([self.seed, len(self.returns)]).integers(2**31))
        with seeded(seed, self.sb3.device):
            self.sb3.action_space.seed(seed)
            self._posed.seed(seed)
            self.sb3.set_env(self._posed, force_reset=True)
            self.sb3._vec_normalize_env = None  # Or it would store a VecNormalize's raw frames, which are not ours.
            steps = self._rounds * self._horizon * self.sb3.n_envs
            self.sb3.learn(steps, note, log_interval=None, reset_num_timesteps=False)
        return float(returns.mean()) / self._rounds

    def _get_ready(self) -> None:
        self.sb3.set_logger(self.logger)
        if not self._buffer:
            return
        replay.end_episodes(self._buffer)
        if self._buffer.pos + self._horizon >= self._buffer.buffer_size:
            replay.grow(self._buffer, self._room_for(3 * (self._buffer.pos // self._horizon + 1) // 2))
        noise = self.sb3.action_noise
        for each in noise.noises if isinstance(noise, VectorizedActionNoise) else [noise]:
            if isinstance(each, FadingNoise):
                each.steps = self.num_timesteps // self.sb3.n_envs

    def _rows(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        return rows_of(observation, self._shape)

    def _act(self, moment: Moment) -> np.ndarray:
        if self._is_paper:
            before = moment.before * (moment.steps[:, None] > 0)
            frames = [each.reshape(-1, *self._shape) for each in (before, moment.now)]
            seen = np.stack(frames, 1) if isinstance(self.env, gym.Env) else np.concatenate(frames, -1)
        else:
            seen = self._posed.shown(moment.now, moment.steps)
        actions = self.sb3.predict(seen, deterministic=True)[0]
        return self.chains[0].inner_actions(actions if self._is_paper else self._posed.inner(actions))

    def _of_actor(self) -> dict[str, Any]:
        return self._counts() | {"actor": self._actor.state_dict()}

    def progress(self) -> dict[str, Any]:
        if self._has_only_an_actor:
            return self._of_actor()
        stored = replay.contents(self._buffer) if self._buffer else {}
        return super().progress() | {"updates": self.sb3._n_updates} | stored

    @own_settings(grad=False)
    def resume(self, progress: Mapping[str, Any]) -> None:
        """From `progress`, or from a saved policy, which may have only the actor."""
        self._has_only_an_actor = "actor" in progress
        if self._has_only_an_actor:
            self.returns, self.num_timesteps = progress["returns"], progress.get("steps", 0)
            self._actor.load_state_dict(progress["actor"])
            return
        super().resume(progress)
        self.sb3.num_timesteps, self.sb3._n_updates = progress["steps"], progress["updates"]
        if self._buffer:
            replay.restore(self._buffer, progress)

    def save(self, path: str | os.PathLike[str], only_actor: bool = False) -> None:
        """As safetensors. `sb3.save` writes Stable-Baselines3's own zip.

        Args:
            only_actor: leave out the critics and the replay buffer. The policy can then predict, but not learn.
        """
        tensors.save(path, "policy", self._header() | (self._of_actor() if only_actor else self.progress()))

    @classmethod
    def _settings_of(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return {"preset": "paper", **saved["settings"]}


def _stacked(env: Any) -> VecEnv:
    """With two frames."""
    if isinstance(env, gym.Env):
        return posing.monitored(as_vec_env(gym.wrappers.FrameStackObservation(env, 2, padding_type="zero")))
    return VecFrameStack(posing.monitored(as_vec_env(env)), 2)


def _with_faster_hidden_layers(policy: nn.Module) -> None:
    """They take most of an update's time. Each new layer has the old one's parameters, which the optimisers hold."""
    for network in [each for each in policy.modules() if isinstance(each, nn.Sequential)]:
        for index, layer in enumerate(network):
            if isinstance(layer, nn.Linear) and layer.out_features == PAPER_WIDTH:
                network[index] = faster = BatchedBfloat16Linear(layer.in_features, PAPER_WIDTH, device="meta")
                faster.weight, faster.bias = layer.weight, layer.bias
