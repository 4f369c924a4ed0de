"""Playing an episode in a single env, with any kind of policy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from ..agents.chain import unwrap
from ..agents.posing import ScaledBox, with_clock

#: From the step's number and the observation to an action. Each plays one episode.
type Actor = Callable[[int, Any], np.ndarray]


class Step(NamedTuple):
    """What an action led to. An episode's first has only the `observation` and the `info` of the reset."""

    observation: Any
    info: dict[str, Any]
    action: Any = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


class Played(NamedTuple):
    total: float
    #: The last one.
    info: dict[str, Any]
    frames: list[Any]
    #: The tools' state at the start and after each step (steps + 1, k).
    path: np.ndarray


def steps(env: Any, act: Actor, seed: int, episode: int | None = None) -> Iterator[Step]:
    step, taken = Step(*env.reset(seed=seed, options=None if episode is None else {"episode": episode})), 0
    yield step
    while not (step.terminated or step.truncated):
        action, taken = act(taken, step.observation), taken + 1
        observation, reward, terminated, truncated, info = env.step(action)
        yield (step := Step(observation, info, action, reward, terminated, truncated))


def actor(policy: Any, env: Any, seed: int, noise: float = 0.0) -> Actor:
    """Of a model with `predict`, of a function of the observation, or of None for random actions."""
    if not (policy is None or callable(policy) or hasattr(policy, "predict")):
        raise ValueError(f"A policy has predict, or is a function of the observation; {policy!r:.60} is neither.")
    space, rng, state = env.action_space, np.random.default_rng([seed, 1]), None
    is_posed = isinstance(policy, BaseAlgorithm) and isinstance(policy.observation_space, ScaledBox)
    clock = with_clock(env) if is_posed else None

    def act(taken: int, observation: Any) -> np.ndarray:
        nonlocal state
        if clock:
            observation = clock.shown(observation[None], np.array([taken]))[0]
        if policy is None:
            if not taken:
                space.seed(seed)
            action = space.sample()
        elif hasattr(policy, "predict"):
            action, state = policy.predict(observation, state, np.array([not taken]), deterministic=True)
            action = clock.inner(action) if clock else action
        else:
            action = policy(observation)
        return np.float32(action + rng.normal(0, noise, np.shape(action))).clip(space.low, space.high)

    return act


def replayer(actions: np.ndarray, env: Any) -> Actor:
    """Of the task's own actions (steps, action)."""
    outer = unwrap(env)[0].outer_actions(actions.clip(-1, 1))
    return lambda taken, _: outer[taken]


def play_episode(env: Any, policy: Any, seed: int = 0, episode: int | None = None) -> Played:
    """With no exploration noise, or with random actions if there is no policy. Frames are drawn if the env renders."""
    frames, path, total = [], [], 0.0
    for step in steps(env, actor(policy, env, seed), seed, episode):
        frames.append(env.unwrapped.render())
        path.append(env.unwrapped.last_observation["tools"])
        total += step.reward
    return Played(total, step.info, frames, np.stack(path))
