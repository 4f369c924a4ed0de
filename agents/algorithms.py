"""Settings with which Stable-Baselines3's TD3, SAC and PPO learn these tasks."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from torch import nn

from plasticine_srl_envs.support import limits

from .base import Settings
from .chain import unwrap
from .posing import ScaledBox
from .sb3_parts import FadingNoise, NormalisedReLU, RestrainedPolicy, Standardised

type Algorithm = Literal["td3", "sac", "ppo"]
ALGORITHMS: Mapping[str, Any] = {"td3": TD3, "sac": SAC, "ppo": PPO}
#: Of the replay buffer.
MOST_TRANSITIONS, _MOST_BYTES = 1_000_000, 2e9
PAPER_WIDTH, _WIDTH = 256, 128
_OF_PAPER = {"episodes": 1000, "learning_rate": 3e-4, "random_steps": 2500, "noise": 0.1}


class Tuning(NamedTuple):
    """
    Attributes:
        episodes: the default budget, in all envs together. So are those of `half_life`, the noise's.
        updates: gradient steps for each step of an env. For PPO, passes over each batch.
        ahead: the steps of a return. For PPO, the episodes of a batch.
        restraint: TD3's penalty on the actor's output, or the weight of SAC's entropy.
        trace: PPO's λ.
    """

    episodes: int
    learning_rate: float
    random_steps: int
    noise: float
    gamma: float
    batch_size: int
    updates: float
    ahead: int
    correlation: float = 0.0
    half_life: float = math.inf
    restraint: float = 0.0
    trace: float = 0.8


#: By the algorithm, and whether the task varies.
TUNINGS = {
    ("td3", False): Tuning(500, 1e-3, 500, 0.25, 0.98, 128, 1, 8, correlation=0.93, half_life=250, restraint=0.2),
    ("td3", True): Tuning(4000, 1e-3, 3200, 0.3, 0.9, 256, 0.2, 3, correlation=0.7, half_life=2000, restraint=0.02),
    ("sac", False): Tuning(500, 1e-3, 500, 0.25, 0.98, 128, 1, 8, correlation=0.93, half_life=250, restraint=0.005),
    ("sac", True): Tuning(4000, 1e-3, 3200, 0.3, 0.9, 256, 0.2, 3, correlation=0.7, half_life=2000, restraint=0.005),
    ("ppo", False): Tuning(1000, 5e-4, 0, 0.37, 0.98, 125, 10, 10, trace=0.95),
    ("ppo", True): Tuning(6400, 5e-4, 0, 0.22, 0.9, 400, 8, 64),
}


@dataclass(frozen=True, kw_only=True)
class TD3Settings(Settings):
    """The defaults here are TD3's on one env of a fixed task. `suited` gives those of any other case.

    Attributes:
        episodes: how many `learn` trains for by default, and the replay buffer first has room for.
        random_steps: taken before learning starts, in all envs together.
        noise: the standard deviation of the exploration noise, at the start.
    """

    algorithm: Algorithm = "td3"
    preset: Literal["standard", "paper"] = "standard"
    episodes: int = TUNINGS["td3", False].episodes
    learning_rate: float = TUNINGS["td3", False].learning_rate
    random_steps: int = TUNINGS["td3", False].random_steps
    noise: float = TUNINGS["td3", False].noise

    def __post_init__(self) -> None:
        self.check(limits.count, "episodes")
        self.check(limits.number, "learning_rate", positive=True)
        self.check(limits.count, "random_steps", least=0)
        self.check(limits.number, "noise", positive=self.algorithm == "ppo")
        if self.algorithm == "ppo" and self.random_steps:
            raise ValueError("PPO takes no random steps first, so leave random_steps out.")

    @classmethod
    def suited(cls, given: Mapping[str, Any], varies: bool, envs: int) -> Self:
        """`of`, with the defaults for such a task and so many envs."""
        algorithm, preset = str(given.get("algorithm") or "td3").lower(), given.get("preset") or "standard"
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be 'td3', 'sac' or 'ppo', not {given['algorithm']!r}.")
        if preset not in ("standard", "paper"):
            raise ValueError(f"preset must be 'standard' or 'paper', not {preset!r}.")
        given = {**given, "algorithm": algorithm, "preset": preset}
        if preset == "paper":
            if algorithm != "td3":
                raise ValueError(f"The paper has settings for TD3 alone, so {algorithm} needs the standard preset.")
            return cls.of(given, **_OF_PAPER)
        own = TUNINGS[algorithm, varies]
        defaults = {name: getattr(own, name) for name in ("learning_rate", "random_steps", "noise")}
        return cls.of(given, episodes=-(-own.episodes // (envs * rounds(algorithm, varies, envs))), **defaults)


def rounds(algorithm: str, varies: bool, envs: int) -> int:
    """How many episodes each env plays between PPO's updates."""
    return -(-TUNINGS[algorithm, varies].ahead // envs) if algorithm == "ppo" else 1


def sb3_settings(algorithm: Algorithm, env: VecEnv, **settings: Any) -> dict[str, Any]:
    """The keywords for the constructor of `TD3`, `SAC` or `PPO`, apart from the env and a seed.

    Example:
        >>> env = sb3_env(DiffSRLObservation(gym.make("PlasticineRope-v0")))
        >>> model = SAC(env=env, **sb3_settings("sac", env)).learn(25_000)

    Args:
        env: from `sb3_env`.
        **settings: `learning_rate`, `random_steps` or `noise`, in place of the defaults.
    """
    if not isinstance(env.observation_space, ScaledBox):
        raise ValueError("sb3_settings needs what sb3_env(env) gives.")
    if unwrap_vec_normalize(env):
        raise ValueError("With sb3_settings the policy standardises its observations itself, so remove VecNormalize.")
    task = unwrap(env)[0].task
    chosen = TD3Settings.suited(settings | {"algorithm": algorithm}, task.varies, env.num_envs)
    own = keywords(chosen, task.varies, env.num_envs, env.steps, task.action_size)  # type: ignore[attr-defined]
    if "buffer_size" in own:
        own["buffer_size"] = min(MOST_TRANSITIONS, int(_MOST_BYTES / (8 * env.observation_space.shape[0])))
    return own | {"device": task.device}


def keywords(settings: TD3Settings, varies: bool, envs: int, steps: int, actions: int) -> dict[str, Any]:
    """As `sb3_settings`, for so many envs, steps of an episode and values of an action."""
    if settings.preset == "paper":
        return _of_paper(settings, actions)
    own = TUNINGS[settings.algorithm, varies]
    network = {
        "features_extractor_class": Standardised,
        "net_arch": [_WIDTH, _WIDTH],
        "activation_fn": NormalisedReLU,
        "optimizer_kwargs": {"fused": True},
    }
    common = {"policy": "MlpPolicy", "learning_rate": settings.learning_rate, "gamma": own.gamma}
    if settings.algorithm == "ppo":
        n_steps = steps * rounds("ppo", varies, envs)
        return common | {
            "n_steps": n_steps,
            "batch_size": _divisor(n_steps * envs, own.batch_size),
            "n_epochs": own.updates,
            "gae_lambda": own.trace,
            "policy_kwargs": network | {"activation_fn": nn.Tanh, "log_std_init": math.log(settings.noise)},
        }
    # Updates come in bursts, which is faster. They divide an episode, so that training can stop at its end.
    between = _divisor(steps, 5)
    off_policy = common | {
        "buffer_size": MOST_TRANSITIONS,
        "learning_starts": settings.random_steps,
        "batch_size": own.batch_size,
        "tau": 0.02,
        "n_steps": own.ahead,
        "train_freq": between,
        "gradient_steps": max(1, round(own.updates * envs * between)),
        "action_noise": FadingNoise(actions, settings.noise, own.correlation, own.half_life * steps / envs),
    }
    if settings.algorithm == "sac":
        return off_policy | {"ent_coef": own.restraint, "policy_kwargs": network}
    restrained = {"policy": RestrainedPolicy, "policy_kwargs": network | {"restraint": own.restraint}}
    return off_policy | restrained | {"target_policy_noise": 0.1}


def _of_paper(settings: TD3Settings, actions: int) -> dict[str, Any]:
    return {
        "policy": "MlpPolicy",
        "learning_rate": settings.learning_rate,
        "buffer_size": MOST_TRANSITIONS,
        "learning_starts": settings.random_steps,
        "batch_size": 256,
        "action_noise": NormalActionNoise(np.zeros(actions), np.full(actions, settings.noise)),
        "policy_kwargs": {"net_arch": [PAPER_WIDTH, PAPER_WIDTH], "optimizer_kwargs": {"fused": True}},
    }


def _divisor(number: int, most: int) -> int:
    return max(each for each in range(1, most + 1) if number % each == 0)
