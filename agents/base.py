"""What the agents have in common."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.wrappers.base import FINGERPRINT_VERSION

from .chain import unwrap

EPISODES = 200
_A = TypeVar("_A", bound="Agent")


class Agent:
    """Learns an episode at a time, and can stop after any of them and go on as if it had not."""

    #: What its policy files say that they hold.
    kind: ClassVar[str]
    #: All that `predict` needs, and the optimisers that train it.
    model: nn.Module
    optimizers: list[torch.optim.Optimizer]
    #: The constructor's arguments, apart from the env.
    settings: dict[str, Any]

    def __init__(self, env: Any, seed: int | None) -> None:
        self.env, self.chains = env, unwrap(env)
        self.seed = (
            int(np.random.default_rng().integers(2**31)) if seed is None else limits.count("seed", seed, 2**31, 0)
        )
        #: The return of each episode so far.
        self.returns: list[float] = []

    def _observation_size(self) -> int:
        wrappers = self.chains[0].wrappers
        if not (wrappers and isinstance(space := wrappers[-1].observation_space, spaces.Box)):
            raise ValueError(
                f"{type(self).__name__} needs a flat observation; wrap the env in a LatentObservation, "
                "such as DownsampleObservation."
            )
        return space.shape[0]

    def _require_env(self) -> None:
        if not self.chains:
            raise ValueError("This model was loaded without an env, so it can only predict; pass one to load.")

    def learn(self: _A, episodes: int = EPISODES) -> _A:
        """Train for this many more episodes."""
        self._require_env()
        for _ in range(limits.count("episodes", episodes, least=0)):
            self.returns.append(self._episode())
        return self

    def _episode(self) -> float:
        """Play an episode and learn from it. Returns its return."""
        raise NotImplementedError

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        """The action for an observation or a batch, and the `state` to pass in next time, as in Stable-Baselines3."""
        raise NotImplementedError

    def progress(self) -> dict[str, Any]:
        """All that `resume` needs."""
        optimizers = [optimizer.state_dict() for optimizer in self.optimizers]
        return {"returns": self.returns, "model": self.model.state_dict(), "optimizers": optimizers}

    def resume(self, progress: Mapping[str, Any]) -> None:
        self.returns = progress["returns"]
        self.model.load_state_dict(progress["model"])
        for optimizer, saved in zip(self.optimizers, progress["optimizers"], strict=True):
            tensors.restore_optimizer(optimizer, saved)

    def _header(self) -> dict[str, Any]:
        self._require_env()
        spec = getattr(self.env, "spec", None)
        env = spec and {
            "id": spec.id,
            "kwargs": {k: v for k, v in spec.kwargs.items() if isinstance(v, str | int | float)},
        }
        seen = {"observation": self.chains[0].fingerprint(FINGERPRINT_VERSION), "fingerprint": FINGERPRINT_VERSION}
        return {"agent": self.kind, "settings": self.settings, "env": env} | seen

    def save(self, path: str | os.PathLike[str]) -> None:
        """As safetensors, with a fingerprint of the task and the wrappers."""
        tensors.save(path, "policy", self._header() | self.progress())

    @classmethod
    def _read(cls, path: str | os.PathLike[str], env: Any) -> dict[str, Any]:
        saved = tensors.load(path, "policy")
        if saved["agent"] != cls.kind:
            raise ValueError(f"{path} holds a policy of {saved['agent']}, not of {cls.kind}.")
        version = saved.get("fingerprint", 1)
        if env is not None and (found := unwrap(env)[0].fingerprint(version)) != saved["observation"]:
            raise ValueError(f"{path} was trained on {saved['observation']}, but this env is {found}.")
        return saved

    @classmethod
    def load(cls: type[_A], path: str | os.PathLike[str], env: Any) -> _A:
        """Refuses an env with another task or encoder than the policy was trained on."""
        saved = cls._read(path, env)
        agent = cls(env, **saved["settings"])
        agent.resume(saved)
        return agent


def step_counts(batch: int, state: Any, episode_start: Any) -> np.ndarray:
    """How far into its episode each env is, from the first item of `predict`'s state."""
    steps = np.zeros(batch, int) if state is None else np.asarray(state[0])
    return steps if episode_start is None else np.where(episode_start, 0, steps)
