"""Training an agent in a run folder, and playing it back."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..agents import MBPO, Outcome, TD3Agent, TrajectoryOptimizer
from ..agents.base import Agent
from ..storage import files, runs, tensors
from ..support import limits
from ..support.reporting import Reporter
from . import pictures
from .recipes import Recipe

#: By the verb that trains them.
AGENTS: dict[str, type[Agent]] = {"mbpo": MBPO, "td3": TD3Agent, "optimize": TrajectoryOptimizer}
TITLES = {"mbpo": "MBPO", "td3": "TD3", "optimize": "Optimisation"}
#: Random returns on Chopsticks vary by more than their mean, so a handful of episodes would misplace the baseline.
RANDOM_EPISODES = 50
_REPORTS = ("returns.csv", "episode.gif", "key-frames.png", "curve.png")


class Played(NamedTuple):
    total: float
    #: The last one.
    info: dict[str, Any]
    frames: list[Any]


def play_episode(env: Any, agent: Agent | None, seed: int = 0, episode: int | None = None) -> Played:
    """With no exploration noise, or with random actions if there is no agent. Frames are drawn if the env renders."""
    observation, info = env.reset(seed=seed, options=None if episode is None else {"episode": episode})
    env.action_space.seed(seed)
    frames, total, state, ended = [env.unwrapped.render()], 0.0, None, False
    while not ended:
        action, state = agent.predict(observation, state, not state) if agent else (env.action_space.sample(), None)
        observation, reward, _, ended, info = env.step(action)
        frames.append(env.unwrapped.render())
        total += reward
    return Played(total, info, frames)


def random_return(recipe: Recipe, episodes: int = RANDOM_EPISODES) -> float:
    env = Recipe(recipe.task, recipe.env).make()
    return float(np.mean([play_episode(env, None, seed).total for seed in range(episodes)]))


def learn(
    verb: str,
    recipe: Recipe,
    out: Path,
    episodes: int | None,
    settings: Mapping[str, Any],
    envs: int = 1,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train one of `AGENTS`, whose constructor takes `settings`. Returns the run's results."""
    recipe = recipe if overwrite else recipe.as_run_in(out)
    agent = AGENTS[verb](recipe.make(limits.count("envs", envs)), **settings)
    episodes = limits.count("episodes", agent.default_episodes if episodes is None else episodes)
    agent.learn(0)  # A task with nothing to learn is refused before anything is written.
    record = {"episodes": episodes, "envs": envs, **agent.arguments}
    weights = ["policy.safetensors", *(["td3.zip"] if verb == "td3" else [])]
    with recipe.open_run(out, verb, record, overwrite, outputs=[*weights, *_REPORTS]) as folder:
        if finished := runs.results(folder):
            return finished
        progress = runs.Progress(folder)
        if saved := progress.load():
            agent.resume(saved)
        # A run that lacks only its reports is not trained again.
        has_weights = all((folder / name).exists() for name in weights)
        stored = tensors.load(folder / weights[0], "policy") if has_weights and not saved else None
        if stored and len(stored["returns"]) == episodes:
            agent.resume(stored)
            _save_returns(agent, folder)
        else:
            _train(agent, TITLES[verb], episodes, folder, progress)
        random = random_return(recipe, min(episodes, RANDOM_EPISODES))
        curves = {TITLES[verb]: agent.returns}
        pictures.write_curves(folder / "curve.png", agent.chains[0].task.file.name, curves, random)
        progress.finish(finished := {**_show(agent, recipe, folder), "random_return": random, "returns": agent.returns})
    return finished


def _show(agent: Agent, recipe: Recipe, folder: Path) -> dict[str, Any]:
    """Film an episode, and say how well the agent does: on that episode, or on all the test episodes if they differ."""
    varies, plans = agent.chains[0].task.varies, isinstance(agent, TrajectoryOptimizer)
    shown = {"seed": agent.seed} if plans and varies else {"episode": 0}
    played = play_episode(recipe.make(render_mode="rgb_array"), agent, **shown)
    pictures.write_video(folder / "episode.gif", played.frames)
    pictures.write_image(folder / "key-frames.png", pictures.key_frames(played.frames))
    if is_tested := varies and not plans:
        outcome = agent.evaluate()
    else:
        outcome = Outcome(np.array([played.total]), {key: np.array([value]) for key, value in played.info.items()})
    return {
        "return": float(outcome.returns.mean()),
        "progress": outcome.progress,
        "success": outcome.success,
        "test_episodes": len(outcome.returns) * is_tested,
        "incremental_iou": float(outcome.infos["incremental_iou"].mean()),
    }


def _train(agent: Agent, title: str, episodes: int, folder: Path, progress: runs.Progress) -> None:
    def snapshot() -> dict[str, Any]:
        _save_policy(agent, folder)
        return agent.progress()

    with Reporter(title, episodes, len(agent.returns), folder) as reporter:
        while len(agent.returns) < episodes:
            reporter.advance(**{"return": agent.learn(1).returns[-1]})
            progress.save_if_due(snapshot)
    _save_policy(agent, folder)
    if isinstance(agent, TD3Agent):
        with files.replacing(folder / "td3.zip") as draft:
            agent.sb3.save(draft)


def _save_policy(agent: Agent, folder: Path) -> None:
    path = folder / "policy.safetensors"
    # TD3's replay buffer is large, and the run's progress file has it.
    agent.save(path, only_actor=True) if isinstance(agent, TD3Agent) else agent.save(path)
    _save_returns(agent, folder)


def _save_returns(agent: Agent, folder: Path) -> None:
    rows = "".join(f"{episode},{value!r}\n" for episode, value in enumerate(agent.returns, 1))
    files.write_bytes(folder / "returns.csv", f"episode,return\n{rows}".encode())


def rebuild(folder: Path, trust: bool = False, **changes: Any) -> tuple[Any, Agent]:
    """A run's wrapped env and its policy, from the folder alone. `changes` go to `gym.make`.

    Args:
        trust: allow importing the user's classes that the folder names.
    """
    if (job := runs.read_record(folder)["job"]) not in AGENTS:
        raise ValueError(
            f"{folder} is from `plasticine {job}` and has no policy; give a folder from {', '.join(AGENTS)}."
        )
    recipe = Recipe.of_run(folder)
    if recipe.observation and (paths := recipe.observation.imports) and not trust:
        raise ValueError(
            f"{folder} needs {' and '.join(paths)}, and importing that runs its code. Add --trust to allow it."
        )
    env = recipe.make(**changes)
    return env, AGENTS[job].load(folder / "policy.safetensors", env)
