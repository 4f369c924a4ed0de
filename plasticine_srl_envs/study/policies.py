"""Training an agent in a run folder, and playing it back."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..agents import MBPO, KeepBest, Outcome, TD3Agent, TrajectoryOptimizer
from ..agents.base import MOST_PARTICLES, Agent
from ..agents.callbacks import Reporting
from ..agents.chain import unwrap
from ..agents.rollout import roll_out
from ..storage import files, runs, tensors
from ..support import limits
from ..support.isolation import own_settings
from ..support.reporting import Reporter
from ..tasks import paths
from ..tasks.paths import PATH
from . import pictures
from .playing import actor, play_episode
from .recipes import Recipe

#: By the verb that trains them.
AGENTS: dict[str, type[Agent]] = {"mbpo": MBPO, "td3": TD3Agent, "optimize": TrajectoryOptimizer}
#: The files of the last policy, and of the best of so many that were validated on the way.
LAST, BEST, _VALIDATIONS = "policy.safetensors", "best.safetensors", 10
#: Random returns on Chopsticks vary by more than their mean, so a handful of episodes would misplace the baseline.
RANDOM_EPISODES = 50
#: How many envs TD3 steps at once on a task that varies, since a batch costs far less for each.
ENVS = 16
_REPORTS = ("returns.csv", "episode.gif", "key-frames.png", "curve.png")


@own_settings(grad=False)
def random_return(recipe: Recipe, episodes: int = RANDOM_EPISODES) -> float:
    """The mean of the episodes that `play_episode` plays with no policy from the seeds 0, 1 and so on."""
    (chain,) = unwrap(env := Recipe(recipe.task, recipe.env).make())

    def returns(seeds: Sequence[int]) -> Tensor:
        drawn = [[act(step, None) for step in range(chain.horizon)] for act in (actor(None, env, s) for s in seeds)]
        actions = torch.from_numpy(chain.inner_actions(np.array(drawn)))
        start = chain.task.reset(len(seeds), generator=list(map(np.random.default_rng, seeds)))
        return roll_out(chain, lambda step, _: actions[:, step], start).returns

    groups = itertools.batched(range(episodes), max(1, MOST_PARTICLES // chain.task.n_particles), strict=False)
    return torch.cat(list(map(returns, groups))).mean().item()


def learn(
    verb: str,
    recipe: Recipe,
    out: Path,
    episodes: int | None,
    settings: Mapping[str, Any],
    envs: int = 1,
    overwrite: bool = False,
    keep_best: bool = False,
) -> dict[str, Any]:
    """Train one of `AGENTS`, whose constructor takes `settings`. Returns the run's results."""
    recipe = recipe if overwrite else recipe.as_run_in(out)
    agent = AGENTS[verb](recipe.make(limits.count("envs", envs)), **settings)
    episodes = limits.count("episodes", agent.default_episodes if episodes is None else episodes)
    agent.learn(0)  # A task with nothing to learn is refused before anything is written.
    record = {"episodes": episodes, "envs": envs, **agent.arguments}
    weights = [LAST, *([_zip_name(agent)] if isinstance(agent, TD3Agent) else [])]
    outputs = [*weights, *[BEST] * keep_best, *[PATH] * (verb == "optimize"), *_REPORTS]
    with recipe.open_run(out, verb, record, overwrite, outputs=outputs) as folder:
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
            _train(agent, episodes, folder, progress, keep_best)
        random = random_return(recipe, min(episodes, RANDOM_EPISODES))
        curves = {agent.title: agent.returns}
        pictures.write_curves(folder / "curve.png", agent.chains[0].task.file.name, curves, random)
        finished = {**_show(agent, recipe, folder), "random_return": random, "returns": agent.returns}
        if keep_best and (folder / BEST).exists():
            best = AGENTS[verb].load(folder / BEST, agent.env)
            finished["best"] = {"episodes": len(best.returns), **_summary(best.evaluate())}
        progress.finish(finished)
    return finished


def _summary(outcome: Outcome) -> dict[str, float]:
    return {"return": float(outcome.returns.mean()), "progress": outcome.progress, "success": outcome.success}


def _show(agent: Agent, recipe: Recipe, folder: Path) -> dict[str, Any]:
    """Film an episode, and say how well the agent does: on that episode, or on all the test episodes if they differ."""
    varies, plans = agent.chains[0].task.varies, isinstance(agent, TrajectoryOptimizer)
    shown = {"seed": agent.seed} if plans and varies else {"episode": 0}
    played = play_episode(recipe.make(render_mode="rgb_array"), agent, **shown)
    pictures.write_video(folder / "episode.gif", played.frames)
    pictures.write_image(folder / "key-frames.png", pictures.key_frames(played.frames))
    if plans:
        paths.write(folder / PATH, agent.chains[0].task, played.path)
    if is_tested := varies and not plans:
        outcome = agent.evaluate()
    else:
        outcome = Outcome(np.array([played.total]), {key: np.array([value]) for key, value in played.info.items()})
    return _summary(outcome) | {
        "test_episodes": len(outcome.returns) * is_tested,
        "progress_by_episode": outcome.infos["progress"].round(4).tolist(),
        "incremental_iou": float(outcome.infos["incremental_iou"].mean()),
    }


def _train(agent: Agent, episodes: int, folder: Path, progress: runs.Progress, keep_best: bool) -> None:
    # TD3's replay buffer is large, and until the end the run's progress file has it.
    small: dict[str, Any] = {"only_actor": True} if isinstance(agent, TD3Agent) else {}

    def snapshot() -> dict[str, Any]:
        _save_policy(agent, folder, **small)
        return agent.progress()

    keepers = [KeepBest(folder / BEST, max(1, episodes // _VALIDATIONS), **small)] * keep_best
    with Reporter(agent.title, episodes, len(agent.returns), folder) as reporter:
        while len(agent.returns) < episodes:
            agent.learn(1, [*keepers, Reporting(reporter)])
            progress.save_if_due(snapshot)
    if isinstance(agent, TD3Agent):
        _save_policy(agent, folder, only_actor=agent.settings.preset == "paper")  # A study has dozens of those.
        with files.replacing(folder / _zip_name(agent)) as draft:
            agent.sb3.save(draft)
    else:
        _save_policy(agent, folder)


def _zip_name(agent: TD3Agent) -> str:
    return f"{agent.settings.algorithm}.zip"


def _save_policy(agent: Agent, folder: Path, **options: Any) -> None:
    agent.save(folder / LAST, **options)
    _save_returns(agent, folder)


def _save_returns(agent: Agent, folder: Path) -> None:
    rows = "".join(f"{episode},{value!r}\n" for episode, value in enumerate(agent.returns, 1))
    files.write_bytes(folder / "returns.csv", f"episode,return\n{rows}".encode())


def rebuild(folder: Path, trust: bool = False, policy: str = LAST, **changes: Any) -> tuple[Any, Agent]:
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
    return env, AGENTS[job].load(folder / policy, env)
