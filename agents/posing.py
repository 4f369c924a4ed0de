"""An env as Stable-Baselines3's models can best learn it."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from plasticine_srl_envs.support.isolation import own_settings
from plasticine_srl_envs.wrappers.sb3 import as_vec_env
from plasticine_srl_envs.wrappers.vec import VecClock, VecRewardChange, VecUnitActions

from . import scales
from .chain import Chain, unwrap

#: For `scales`: of the latent and of the tools.
_GAINS_FROM_ONE_START, _GAINS_FROM_MANY = (3.0, 0.6), (4.0, 0.8)


class ScaledBox(spaces.Box):
    """A space whose last entry is the time that remains. It tells a new policy how to standardise the others.

    The policy keeps both arrays with its weights, so it sees alike in whichever env it is later played.
    """

    center: np.ndarray
    scale: np.ndarray


def sb3_env(env: Any) -> VecRewardChange:
    """A `VecEnv` with a clock, actions from −1 to 1, and the change of the env's reward. Logged returns stay the env's.

    Example:
        >>> env = sb3_env(DiffSRLObservation(gym.make("PlasticineRope-v0")))
        >>> model = TD3(env=env, **sb3_settings("td3", env)).learn(25_000)

    Args:
        env: with a flat observation. A single env, a Gymnasium vector env or a `VecEnv`.
    """
    return VecRewardChange(with_clock_and_scale(env))


def with_clock_and_scale(env: Any) -> VecClock:
    posed, chain = with_clock(env), unwrap(env)[0]
    plain: Any = posed.observation_space
    posed.observation_space = space = ScaledBox(plain.low, plain.high)
    space.center, space.scale = np.zeros(plain.shape[0] - 1, np.float32), np.ones(plain.shape[0] - 1, np.float32)
    if is_known(chain):
        fit, gains = (
            (scales.by_starts, _GAINS_FROM_MANY)
            if chain.task.observes_goal
            else (scales.by_moves, _GAINS_FROM_ONE_START)
        )
        with own_settings(grad=False, device=chain.task.device):
            center, scale = (each.numpy(force=True)[: len(space.center)] for each in fit(chain, 0, *gains))
        space.center[:], space.scale[:] = center, scale
    return posed


def with_clock(env: Any) -> VecClock:
    chains = unwrap(env)
    parts = chains[0].parts if is_known(chains[0]) else None
    ends_with_time = parts and list(parts)[-1] == "time"
    return VecClock(
        VecUnitActions(monitored(as_vec_env(env))), max(chain.horizon for chain in chains), append=not ends_with_time
    )


def is_known(chain: Chain) -> bool:
    """Whether the env's observation is the chain's, with named parts."""
    return bool(chain.parts) and all(each.only_reward for each in chain.obstacles)


def monitored(env: VecEnv) -> VecEnv:
    """It must also have bounded actions."""
    if not isinstance(env.action_space, spaces.Box) or not env.action_space.is_bounded():
        raise ValueError("Stable-Baselines3 needs bounded actions. The env clips them already, so remove ClipAction.")
    return env if isinstance(env, VecMonitor) or all(env.env_is_wrapped(Monitor)) else VecMonitor(env)
