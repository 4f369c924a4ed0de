"""What the agents have in common."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from torch import Tensor, nn

from plasticine_srl_envs.pointcloud.arrays import as_tensor
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.support.devices import CPU
from plasticine_srl_envs.support.isolation import own_settings
from plasticine_srl_envs.support.reporting import Reporter
from plasticine_srl_envs.tasks.names import TEST_EPISODES, same_task
from plasticine_srl_envs.tasks.sections import check_keys
from plasticine_srl_envs.tasks.state import EpisodeState
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers.base import FINGERPRINT_VERSION
from plasticine_srl_envs.wrappers.sb3 import as_vec_env

from .callbacks import Callback, Reporting, Watch
from .chain import Chain, unwrap
from .recall import Moment, Recall
from .rollout import roll_out

EPISODES = 200
#: Without gradients, at most this many particles are played at once.
MOST_PARTICLES = 50_000
#: How many episodes `validate` plays, and the stream of their generators, which no seed of training's reaches.
_VALIDATION_EPISODES, _VALIDATION_STREAM = 50, 2**41

type Folder = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """An agent's constructor takes these as keywords."""

    @classmethod
    def of(cls, given: Mapping[str, Any], **defaults: Any) -> Self:
        """None stands for the default."""
        check_keys(dict(given), [field.name for field in dataclasses.fields(cls)])
        return cls(**defaults | {name: value for name, value in given.items() if value is not None})

    def check(self, test: Callable[..., Any], *names: str, **options: Any) -> None:
        for name in names:
            object.__setattr__(self, name, test(name, getattr(self, name), **options))


@dataclass(frozen=True, eq=False)
class Outcome:
    """How some episodes ended: each one's return, and its last `info` by key."""

    returns: np.ndarray
    infos: dict[str, np.ndarray]

    @property
    def progress(self) -> float:
        return self._mean("progress")

    @property
    def success(self) -> float:
        return self._mean("is_success")

    def _mean(self, key: str) -> float:
        if not self.infos:
            raise ValueError("These episodes had no goal, so they have returns, but neither progress nor success.")
        return float(self.infos[key].mean())

    def __repr__(self) -> str:
        toward_goal = f"progress {self.progress:.2f}, success {self.success:.0%}, " if self.infos else ""
        return f"{toward_goal}return {self.returns.mean():.1f}, over {len(self.returns)} episodes".capitalize()


class Agent:
    """Learns an episode at a time, and can stop after any of them and go on as if it had not.

    Args:
        tensorboard_log, verbose: as in Stable-Baselines3: a folder for TensorBoard's logs, and 1 to print them.
    """

    #: What its policy files say that they hold.
    kind: ClassVar[str]
    #: What people call it.
    title: str
    #: All that `predict` needs, and the optimisers that train it.
    model: nn.Module
    optimizers: list[torch.optim.Optimizer]
    settings: Settings
    #: None for a policy that needs only the present observation.
    _recall: Recall | None
    #: How many times each env plays in one of `learn`'s episodes.
    _rounds = 1

    def __init__(self, env: Any, seed: int | None, tensorboard_log: Folder | None, verbose: int) -> None:
        self.env, self.chains = env, unwrap(env)
        self.seed = (
            int(np.random.default_rng().integers(2**31)) if seed is None else limits.count("seed", seed, 2**31, 0)
        )
        #: The return of each episode so far.
        self.returns: list[float] = []
        #: The steps that it has taken, in all envs together.
        self.num_timesteps = 0
        self.tensorboard_log, self.verbose = tensorboard_log, verbose

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor's, apart from the env."""
        return {"seed": self.seed, **dataclasses.asdict(self.settings)}

    @property
    def default_episodes(self) -> int:
        """How many `learn` trains for, unless it is told."""
        return EPISODES

    def _not_flat(self) -> ValueError:
        return ValueError(
            f"{type(self).__name__} needs a flat observation; wrap the env in a LatentObservation, "
            "such as DownsampleObservation."
        )

    def _first_chain(self) -> Chain:
        if not self.chains:
            raise ValueError("This model was loaded without an env, so it can only predict; pass one to load.")
        return self.chains[0]

    def learn(self, episodes: int | None = None, callback: Callback = None, progress_bar: bool = False) -> Self:
        """Train for this many more episodes.

        Args:
            callback: as in Stable-Baselines3. If one asks to stop, the episode is finished first.
        """
        task = self._first_chain().task
        if not task.has_target and type(task).reward is Task.reward and type(task).reset is Task.reset:
            raise ValueError(
                "This task has no target, so there is no reward to learn from. Give it one, or its own reward()."
            )
        count = self.default_episodes if episodes is None else limits.count("episodes", episodes, least=0)
        with Reporter(self.title, count) if progress_bar else contextlib.nullcontext() as reporter:
            watch = Watch(self, [callback, Reporting(reporter) if reporter else None])
            with watch.training(count * self._rounds * sum(chain.batch * chain.horizon for chain in self.chains)):
                for _ in range(count):
                    with watch.episode(), own_settings(grad=True, device=task.device):
                        self.returns.append(self._episode(watch))
                    if watch.is_stopped:
                        break
        return self

    def _episode(self, watch: Watch) -> float:
        """Play an episode and learn from it. Returns its return."""
        raise NotImplementedError

    # ---- What Stable-Baselines3's callbacks ask of a model

    @functools.cached_property
    def logger(self) -> Logger:
        if not (self.tensorboard_log or self.verbose):
            return Logger(None, [])
        folder = os.path.expanduser(self.tensorboard_log) if self.tensorboard_log else None
        return configure_logger(self.verbose, folder, self.title, reset_num_timesteps=not self.returns)

    def set_logger(self, logger: Logger) -> None:
        self.logger = logger

    @functools.cached_property
    def _vec_env(self) -> VecEnv:
        return as_vec_env(self.env)

    def get_env(self) -> VecEnv:
        return self._vec_env

    def get_vec_normalize_env(self) -> VecNormalize | None:
        return unwrap_vec_normalize(self.env)

    # ---- Acting

    def _act(self, moment: Moment) -> np.ndarray:
        """The task's actions (batch, action)."""
        raise NotImplementedError

    def _rows(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        """An observation or a batch as rows (batch, size), and the shape of that batch."""
        raise NotImplementedError

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """The action for an observation or a batch, and the `state` to pass in next time, as in Stable-Baselines3.

        Without `state`, it goes on from its last call if the observation follows from that.
        """
        with own_settings(grad=False, device=self.chains[0].task.device if self.chains else CPU):
            now, batch = self._rows(observation)
            starts = None if episode_start is None else np.broadcast_to(np.asarray(episode_start, bool), len(now))
            if state is not None:
                moment = Moment(np.where(False if starts is None else starts, 0, state[0]), now, state[1])
            else:
                moment = self._recall.moment(now, starts) if self._recall else Moment(np.zeros(len(now), int), now, now)
            actions = self._act(moment)
            if self._recall:
                self._recall.keep(moment, actions, stateless=state is None)
        return self._outer(actions).reshape(*batch, -1), (moment.steps + 1, now)

    def _outer(self, actions: np.ndarray) -> np.ndarray:
        return self.chains[0].outer_actions(actions)

    def evaluate(self, episodes: int | None = None) -> Outcome:
        """Play the task's test episodes, which training never draws, with no exploration noise.

        Args:
            episodes: by default all 100, or one if all start alike. Each env of a `SyncVectorEnv` plays them.
        """
        default = TEST_EPISODES if self._first_chain().task.varies else 1
        return self._play(limits.count("episodes", default if episodes is None else episodes, TEST_EPISODES), True)

    def validate(self) -> Outcome:
        """As `evaluate`, on 50 episodes that are neither training's nor the test's. Choose among policies by these."""
        return self._play(_VALIDATION_EPISODES if self._first_chain().task.varies else 1, False)

    def _play(self, count: int, is_test: bool) -> Outcome:
        task = self.chains[0].task
        group, outcomes = max(1, MOST_PARTICLES // task.n_particles), []
        with own_settings(grad=False, device=task.device):
            for chain in self.chains:
                chain.require_followed(rewards=False)
                for first in range(0, count, group):
                    outcomes.append(self._play_together(chain, range(first, min(first + group, count)), is_test))
        infos = {key: np.concatenate([each.infos[key] for each in outcomes]) for key in outcomes[0].infos}
        return Outcome(np.concatenate([each.returns for each in outcomes]), infos)

    def _play_together(self, chain: Chain, episodes: range, is_test: bool) -> Outcome:
        frames: list[np.ndarray] = []

        def act(step: int, state: EpisodeState) -> Tensor:
            frames[:] = *frames[-1:], self._rows(chain.observe(state))[0]
            return torch.from_numpy(self._act(Moment(np.full(state.batch, step), frames[-1], frames[0])))

        # A task of the user's may draw from the generators whatever the episode.
        stream = TEST_EPISODES if is_test else _VALIDATION_STREAM
        generators = [np.random.default_rng([stream, each]) for each in episodes]
        chain.seed_noise(np.random.default_rng([stream, episodes[0], 1]))
        start = chain.task.reset(len(episodes), generator=generators, episode=episodes if is_test else None)
        rollout = roll_out(chain, act, start)
        return Outcome(rollout.returns.numpy(force=True), chain.task.info(rollout.states[-1]))

    # ---- Saving

    def progress(self) -> dict[str, Any]:
        """All that `resume` needs."""
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return self._counts() | {"model": self.model.state_dict(), "optimizers": optimizers}

    def _counts(self) -> dict[str, Any]:
        return {"returns": self.returns, "steps": self.num_timesteps}

    @own_settings(grad=False)
    def resume(self, progress: Mapping[str, Any]) -> None:
        self.returns, self.num_timesteps = progress["returns"], progress.get("steps", 0)
        self.model.load_state_dict(progress["model"])
        for optimizer, saved in zip(self.optimizers, progress["optimizers"], strict=True):
            tensors.restore_optimizer(optimizer, saved)

    def _header(self) -> dict[str, Any]:
        chain, spec = self._first_chain(), getattr(self.env, "spec", None)
        env = spec and {
            "id": spec.id,
            "kwargs": {k: v for k, v in spec.kwargs.items() if isinstance(v, str | int | float)},
        }
        seen = " > ".join([chain.task.file.identity, *chain.fingerprint(FINGERPRINT_VERSION)])
        header = {"agent": self.kind, "settings": self.arguments, "env": env}
        return header | {
            "observation": seen,
            "fingerprint": FINGERPRINT_VERSION,
            "observes_goal": chain.task.observes_goal,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """As safetensors, with a fingerprint of the task and the wrappers."""
        tensors.save(path, "policy", self._header() | self.progress())

    @classmethod
    @own_settings(grad=False)
    def _read(cls, path: str | os.PathLike[str], env: Any) -> dict[str, Any]:
        saved = tensors.load(path, "policy")
        if saved["agent"] != cls.kind:
            raise ValueError(f"{path} holds a policy of {saved['agent']}, not of {cls.kind}.")
        for chain in unwrap(env)[:1] if env is not None else ():
            identity, seen = (
                chain.task.file.identity,
                "".join(f" > {each}" for each in chain.fingerprint(saved.get("fingerprint", 1))),
            )
            if not (
                saved["observation"].endswith(seen) and same_task(saved["observation"].removesuffix(seen), identity)
            ):
                hint = "" if "fingerprint" in saved else " For a shipped encoder of release 0.1.0, pass network='pcn'."
                raise ValueError(
                    f"{path} was trained on {saved['observation']}, but this env is {identity}{seen}.{hint}"
                )
            if (shown := saved.get("observes_goal", False)) != chain.task.observes_goal:
                raise ValueError(f"{path} was trained with observe_goal={shown}, and this env has the other.")
        return saved

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Any, **options: Any) -> Self:
        """Refuses an env with another task or encoder than the policy was trained on.

        Args:
            **options: for the constructor, such as `tensorboard_log`, or a setting in place of the saved one.
        """
        saved = cls._read(path, env)
        agent = cls(env, **cls._settings_of(saved) | options)
        agent.resume(saved)
        return agent

    @classmethod
    def _settings_of(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        return saved["settings"]


def rows_of(observation: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, tuple[int, ...]]:
    """For `Agent._rows`, where one observation has this shape."""
    array = as_tensor("observation", observation).numpy(force=True)
    if array.shape[-len(shape) :] != shape or array.ndim > len(shape) + 1:
        raise ValueError(f"The policy takes observations of shape {shape}, not {array.shape}.")
    return array.reshape(-1, int(np.prod(shape))).astype(np.float32), array.shape[: -len(shape)]
