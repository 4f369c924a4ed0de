"""Stable-Baselines3's callbacks and logger, for every agent."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from plasticine_srl_envs.support import limits
from plasticine_srl_envs.support.reporting import Reporter

#: One of Stable-Baselines3's, a function of its `locals` and `globals`, or several of these.
type Callback = BaseCallback | Callable[[dict[str, Any], dict[str, Any]], bool] | Sequence[Callback] | None
#: What the log calls the mean of an `info` at the episodes' ends.
_OF_INFOS = {"progress": "rollout/progress", "is_success": "rollout/success_rate"}


def _as_callback(callback: Callback) -> BaseCallback:
    if isinstance(callback, list | tuple):
        return CallbackList([_as_callback(each) for each in callback])
    if callback is None or callable(callback):
        return ConvertCallback(callback)
    if not isinstance(callback, BaseCallback):
        raise ValueError(f"callback must be a BaseCallback, a function or a list of them, not {callback!r:.60}.")
    return callback


class Watch:
    """Tells the callbacks and the logger what one call of `learn` does. Their `model` is the agent."""

    def __init__(self, agent: Any, callback: Callback) -> None:
        self._agent, self._callback = agent, _as_callback(callback)
        self._last_infos: list[Mapping[str, Any]] = []
        #: Whether a callback has asked for the training to end.
        self.is_stopped = False

    @contextlib.contextmanager
    def training(self, steps: int) -> Iterator[None]:
        agent = self._agent
        self._callback.init_callback(agent)
        self._callback.on_training_start({"self": agent, "total_timesteps": agent.num_timesteps + steps}, {})
        yield
        self._callback.on_training_end()

    @contextlib.contextmanager
    def episode(self) -> Iterator[None]:
        agent, self._last_infos = self._agent, []
        start, steps, logger = time.perf_counter(), agent.num_timesteps, agent.logger
        self._callback.on_rollout_start()
        yield
        logger.record("rollout/ep_rew_mean", agent.returns[-1])
        for key, name in _OF_INFOS.items():
            if values := [info[key] for info in self._last_infos if key in info]:
                logger.record(name, float(np.mean(values)))
        logger.record("time/fps", round((agent.num_timesteps - steps) / (time.perf_counter() - start)))
        self._callback.on_rollout_end()
        logger.dump(agent.num_timesteps)

    def step(self, variables: Mapping[str, Any]) -> None:
        """`variables` has "actions", "rewards", "dones" and "infos", each with an entry for every env."""
        self._agent.num_timesteps += len(variables["dones"])
        self._last_infos += [variables["infos"][index] for index in np.flatnonzero(variables["dones"])]
        if not self.is_stopped:
            self._callback.update_locals({**variables, "self": self._agent})
            self.is_stopped = not self._callback.on_step()


class _AfterEpisodes(BaseCallback):
    model: Any

    def _on_step(self) -> bool:
        return True


class Reporting(_AfterEpisodes):
    """Moves a `Reporter` on, and gives it all that is logged. Put it last."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter

    def _on_rollout_end(self) -> None:
        self._reporter.advance(**{"return": self.model.returns[-1]})
        self._reporter.write(self.logger.name_to_value)


class KeepBest(_AfterEpisodes):
    """Plays the agent's validation episodes as it learns, and saves it whenever their mean return is the best yet.

    A policy that the same training saved at `path` before is replaced only by a better one.

    Example:
        >>> MBPO(env).learn(callback=KeepBest("best.safetensors", every=20))

    Args:
        every: so many of `learn`'s episodes.
        **options: for the agent's `save`.

    Attributes:
        best: the `Outcome` of the policy at `path`.
    """

    def __init__(self, path: str | os.PathLike[str], every: int = 10, **options: Any) -> None:
        super().__init__()
        self.path, self.every, self._options = Path(path).expanduser(), limits.count("every", every), options
        self.best: Any = None
        self._agent: Any = None

    def _init_callback(self) -> None:
        if (agent := self.model) is self._agent:
            return
        for chain in agent.chains:
            chain.require_followed(rewards=False)
        self.best = self._of_earlier() if self.path.exists() else None
        self._agent = agent

    def _of_earlier(self) -> Any:
        agent, advice = self.model, f"KeepBest would replace {self.path}, which is not of this training"
        try:
            earlier = type(agent).load(self.path, agent.env)
        except ValueError as error:
            raise FileExistsError(f"{advice}: {error} Choose another path, or delete it.") from None
        if earlier.arguments != agent.arguments:
            raise FileExistsError(f"{advice}: it has another seed or settings. Choose another path, or delete it.")
        return earlier.validate()

    def _on_rollout_end(self) -> None:
        if len(self.model.returns) % self.every:
            return
        outcome = self.model.validate()
        self.logger.record("eval/mean_reward", float(outcome.returns.mean()))
        if outcome.infos:
            self.logger.record("eval/progress", outcome.progress)
            self.logger.record("eval/success_rate", outcome.success)
        if self.best is None or outcome.returns.mean() > self.best.returns.mean():
            self.best = outcome
            self.model.save(self.path, **self._options)
