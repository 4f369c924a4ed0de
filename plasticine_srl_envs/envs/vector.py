"""The native vector env: one batched simulation, with the behaviour of `SyncVectorEnv`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ..rendering.camera import Camera
from ..support import limits
from ..tasks.scene import camera_for
from ..tasks.state import EpisodeState
from . import episodes
from .episodes import Episodes, Observations


class PlasticineVectorEnv(VectorEnv):
    """What `gym.make_vec("PlasticineRope-v0", num_envs)` builds. Other arguments are those of `PlasticineEnv`."""

    metadata = episodes.METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        task: Any,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        camera: Camera | Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self.task = episodes.task_for(task, max_episode_steps, settings)
        self.num_envs = self.task.check_batch("num_envs", num_envs)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode, self.camera = render_mode, camera_for(self.task.scene.camera, camera, self.task.units)
        self.single_observation_space = episodes.observation_space(self.task)
        self.single_action_space = episodes.action_space(self.task)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._episodes = Episodes(self.task, self.num_envs, render_mode)
        self._generators = np.random.default_rng().spawn(self.num_envs)
        self._ended = np.zeros(self.num_envs, bool)
        #: The state as the last step left it, before any env was reset in that step.
        self.final_state: EpisodeState | None = None

    @property
    def has_started(self) -> bool:
        return self._episodes.have_started

    @property
    def state(self) -> EpisodeState:
        """The whole current state of every env."""
        return self._episodes.state

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Observations, dict]:
        """`options` are a single env's, given once or for each env, and "reset_mask". Env `i` gets `seed + i`."""
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask must be {self.num_envs} booleans, at least one of them true, not {mask!r}.")
        seeds = self._seeds(seed)
        generators = [
            np.random.default_rng(own) if own is not None and chosen else generator
            for own, chosen, generator in zip(seeds, mask, self._generators, strict=True)
        ]
        self._episodes.reset(generators, options, mask)
        super().reset(seed=seeds[0])
        self._generators, self._ended[mask] = generators, False
        return self._episodes.observations(), _masked(self._episodes.infos, mask)

    def _seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return [None] * self.num_envs
        if not np.ndim(seed):
            return [limits.count("seed", seed, least=0) + index for index in range(self.num_envs)]
        if len(seed) != self.num_envs:
            raise ValueError(f"seed has {len(seed)} entries, for {self.num_envs} envs.")
        return [None if each is None else limits.count("seed", each, least=0) for each in seed]

    def _restart(self, mask: np.ndarray) -> None:
        self._episodes.reset(self._generators, None, mask)
        self._ended[mask] = False

    def step(self, actions: Any) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, dict]:
        stale = self._ended.copy()
        if stale.any() and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded(f"Envs {np.flatnonzero(stale).tolist()} have ended; reset them with a reset_mask.")
        result = self._episodes.step(actions, ~stale)
        rewards = np.where(stale, 0, result.reward.double().numpy(force=True))
        truncated, diverged = result.truncated & ~stale, result.diverged & ~stale
        self._ended, self.final_state = truncated.copy(), result.state
        if stale.any():
            self._restart(stale)
        extra = _masked({"diverged": diverged}, diverged) if diverged.any() else {}
        if self.autoreset_mode is AutoresetMode.SAME_STEP and truncated.any():
            extra = self._finals(truncated, extra)
            self._restart(truncated)
        infos = _masked(self._episodes.infos, np.ones(self.num_envs, bool)) | extra
        return self._episodes.observations(), rewards, np.zeros(self.num_envs, bool), truncated, infos

    def _finals(self, ended: np.ndarray, extra: dict[str, Any]) -> dict[str, Any]:
        observations, final = self._episodes.observations(), np.full(self.num_envs, None)
        for index in np.flatnonzero(ended):
            final[index] = {name: batch[index] for name, batch in observations.items()}
        info = _masked(self._episodes.infos, ended) | extra
        return {"final_obs": final, "_final_obs": ended.copy(), "final_info": info, "_final_info": ended.copy()}

    def render(self) -> Any:
        return tuple(self._episodes.render(self.camera))


def _masked(infos: dict[str, np.ndarray], mask: np.ndarray) -> dict[str, Any]:
    """Gymnasium's form: zero for the envs that have no entry, and `_key` to say which have."""
    return {key: values * mask for key, values in infos.items()} | {f"_{key}": mask.copy() for key in infos}
