"""Showing episodes to wrappers that record, for agents that play the task and not the env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv


def replay(env: Any, seed: int, actions: Sequence[np.ndarray]) -> None:
    """Play the same episodes again in the env itself, which repeats them but for the actions' rounding to float32.

    Args:
        seed: of the first episode. The others have the next ones.
        actions: each episode's (steps, action), for one or more rounds of all the envs.
    """
    envs = getattr(env, "num_envs", 1)
    for first in range(0, len(actions), envs):
        group = actions[first : first + envs]
        if isinstance(env, VecEnv):
            env.seed(seed + first)
            env.reset()
        else:
            env.reset(seed=seed + first)
        for step in range(max(map(len, group))):
            batch = np.stack([own[min(step, len(own) - 1)] for own in group])
            if not isinstance(env, gym.Env):
                env.step(batch)
            elif env.step(batch[0])[3]:
                break
