"""Episodes as a Minari dataset, for offline learning."""

import dataclasses
import os
import shutil
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from ..agents import TrajectoryOptimizer
from ..storage import datasets, runs
from ..support import limits
from ..support.reporting import Reporter
from ..tasks.names import same_task
from . import playing, policies
from .recipes import Observation, Recipe

_EPISODES = 100


def to_minari(
    dataset_id: str,
    env: gym.Env,
    policy: Any = None,
    episodes: int | None = None,
    *,
    seed: int = 0,
    noise: float = 0.0,
    clouds: bool = False,
    **metadata: Any,
) -> Any:
    """Play episodes in a single env, and return them as a new `MinariDataset`.

    Example:
        >>> to_minari("plasticine/push/mbpo-v0", env, MBPO(env).learn(), episodes=100)

    Args:
        policy: one of our agents, a model of Stable-Baselines3, a function from an observation to an action, or
            None for random actions; or a folder from `collect`, whose episodes are played again.
        episodes: by default 100, or one if all would be the same, or all of a folder's.
        seed: episode `i` starts from `env.reset(seed=seed + i)`.
        noise: the standard deviation of noise on a policy's actions.
        clouds: store the task's own observations, in place of what the wrappers show the policy.
        **metadata: for Minari, such as `author` or `description`.
    """
    if not isinstance(env, gym.Env):
        raise ValueError(f"to_minari needs a single env, as gym.make gives, and not a {type(env).__name__}.")
    seed, noise = limits.count("seed", seed, least=0), limits.number("noise", noise, positive=False)
    count, task = None if episodes is None else limits.count("episodes", episodes), env.get_wrapper_attr("task")
    if isinstance(policy, str | os.PathLike):
        plays, name = _collected(Path(policy).expanduser(), env, count), "plasticine collect"
    else:
        count = count or (_EPISODES if task.varies or noise or policy is None else 1)
        plays = [(seed + index, playing.actor(policy, env, seed + index, noise)) for index in range(count)]
        name = "random actions" if policy is None else getattr(policy, "title", type(policy).__name__)
    stored: gym.Env = env.unwrapped if clouds else env
    with Reporter("Exporting", len(plays)) as reporter:
        buffers = (_buffer(env, clouds, *each, reporter) for each in plays)
        about = {"algorithm_name": name, "description": f"{len(plays)} episodes of {task.file.name}, from {name}."}
        return _create(dataset_id, buffers, stored, about | metadata)


def export_run(
    folder: Path, dataset_id: str, encoder: str | None, trust: bool, episodes: int | None, **options: Any
) -> Any:
    """`to_minari`, from a folder of `collect` or of an agent. `encoder` is what a collection is seen through."""
    if runs.read_record(folder := folder.expanduser().absolute())["job"] == "collect":
        observation = Observation(encoder=encoder) if encoder else None
        env = dataclasses.replace(Recipe.of_run(folder), observation=observation).make()
        return to_minari(dataset_id, env, folder, episodes, **options)
    if encoder:
        raise ValueError("A policy sees through its own encoder, so --encoder is only for a folder from collect.")
    env, agent = policies.rebuild(folder, trust)
    if isinstance(agent, TrajectoryOptimizer) and agent.chains[0].task.varies:  # Its plan suits one start.
        episodes, options = episodes or 1, options | {"seed": agent.seed}
    return to_minari(dataset_id, env, agent, episodes, **options)


def _collected(folder: Path, env: gym.Env, count: int | None) -> list[tuple[int, playing.Actor]]:
    """A dataset has no rewards or goals, so the env has to give them. It repeats the episodes exactly."""
    dataset, task = datasets.Dataset(folder), env.get_wrapper_attr("task")
    if not same_task(dataset.task, task.file.identity):
        raise ValueError(f"{folder} is of the task {dataset.task}, and this env is {task.file.identity}.")
    for name in ("n_particles", "softness"):
        if (own := dataset.description[name]) != getattr(task, name):
            raise ValueError(f"{folder} was collected with {name}={own}; make the env with that.")
    groups = [
        index
        for index, group in enumerate(dataset.description["groups"])
        if not dataset.varies or group["variant"] == task.variant
    ]
    found = [each for group in groups for each in datasets.read_actions(folder, group)]
    if dataset.varies and any(seed is None for seed, _ in found):
        raise ValueError(f"{folder} does not say what its episodes started from; collect it again.")
    if any(len(actions) != task.episode_steps for _, actions in found):
        raise ValueError(f"{folder} has episodes of {len(found[0][1])} steps, and this env of {task.episode_steps}.")
    taken = limits.count("episodes", count or len(found), len(found))
    chosen = [found[index * len(found) // taken] for index in range(taken)]  # So that every kind of group has a share.
    return [(seed or 0, playing.replayer(actions, env)) for seed, actions in chosen]


def _buffer(env: gym.Env, clouds: bool, seed: int, actor: playing.Actor, reporter: Reporter) -> Any:
    from minari.data_collector import EpisodeBuffer

    observations, steps = [], []
    for step in playing.steps(env, actor, seed):
        bare: Any = env.unwrapped
        observations.append(bare.last_observation if clouds else step.observation)
        steps.append(step)
    rewards = np.array([step.reward for step in steps[1:]])
    reporter.advance(**{"return": rewards.sum()})
    return EpisodeBuffer(
        seed=seed,
        observations=_stacked(observations),
        actions=np.stack([step.action for step in steps[1:]]),
        rewards=list(rewards),
        terminations=[step.terminated for step in steps[1:]],
        truncations=[step.truncated for step in steps[1:]],
        infos=_stacked([{key: step.info[key] for key in steps[0].info} for step in steps]),
    )


def _stacked(rows: list[Any]) -> Any:
    if isinstance(rows[0], Mapping):
        return {key: _stacked([row[key] for row in rows]) for key in rows[0]}
    return np.stack(rows)


def _create(dataset_id: str, buffers: Iterable[Any], env: gym.Env, metadata: Mapping[str, Any]) -> Any:
    try:
        import minari
        from minari.dataset.minari_dataset import DATASET_ID_RE
        from minari.storage import get_dataset_path
    except ImportError:
        raise ValueError("Exporting to Minari needs an extra: pip install 'plasticine-srl-envs[minari]'.") from None
    if not ((parts := DATASET_ID_RE.fullmatch(dataset_id)) and parts["version"]):
        raise ValueError(f"A Minari id is like plasticine/rope/random-v0, and {dataset_id!r} is not.")
    if (path := get_dataset_path(dataset_id)).exists():
        raise FileExistsError(f"{path} exists; give the id a later version, or run `minari delete {dataset_id}`.")
    create: Callable[..., Any] = minari.create_dataset_from_buffers
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`\w+` is set to None")  # An author and the like are optional.
            return create(dataset_id, buffers, env, **metadata)
    except BaseException:  # Part of a dataset would pass for a whole one.
        shutil.rmtree(path, ignore_errors=True)
        raise
