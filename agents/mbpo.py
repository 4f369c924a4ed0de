"""Policy learning by backpropagation through the simulator, the wrappers and their frozen encoders.

This is the DiffSRL paper's "model-based policy optimisation". It is not the algorithm of Janner et
al. (2019) that has the same name.
"""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plasticine_srl_envs.support import limits
from plasticine_srl_envs.support.isolation import own_settings, seeded
from plasticine_srl_envs.tasks.state import EpisodeState
from plasticine_srl_envs.wrappers import LatentObservation

from .base import EPISODES, Folder, rows_of
from .callbacks import Watch
from .chain import Chain
from .descent import DescendingAgent, DescentSettings
from .policies import ClockedPolicy, Policy, ReactivePolicy
from .recall import Moment, Recall

#: The defaults that differ on a task that varies, and the episodes that `learn` then trains for.
_WHERE_IT_VARIES = {"learning_rate": 4e-3, "half_life": 100.0, "action_noise": 0.0, "batch": 8}
_EPISODES_WHERE_IT_VARIES = 400


@dataclass(frozen=True, kw_only=True)
class MBPOSettings(DescentSettings):
    """
    Attributes:
        batch: how many episodes an update learns from, rounded up to a multiple of the envs. By default one of each.
        action_noise: on every episode of a batch but the first, whose return is the one recorded. If they all start
            alike, their gradients would otherwise be the same.
        require_gradient: refuse an `encode` that gives none. Otherwise learn from the rest of the gradient.
    """

    learning_rate: float = 1.5e-3
    half_life: float = 50.0
    batch: int | None = None
    action_noise: float = 0.1
    require_gradient: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(limits.number, "action_noise", positive=False)
        if self.batch is not None:
            self.check(limits.count, "batch", most=limits.BATCH)


class MBPO(DescendingAgent):
    """The reward of a batch of episodes is backpropagated into the policy, which then takes one step of Adam.

    The env is one of ours with a flat observation, single or vectorised. A wrapper that MBPO cannot follow is refused.

    Example:
        >>> env = DownsampleObservation(gym.make("PlasticineRope-v0"))
        >>> model = MBPO(env, seed=0).learn(episodes=200)
        >>> action, state = model.predict(env.reset()[0])

    Args:
        **settings: the fields of `MBPOSettings`.
    """

    kind, title = "mbpo", "MBPO"
    model: Policy
    settings: MBPOSettings
    #: From the task's actions to the env's, for a model that was loaded without one.
    _scale: Any
    _offset: Any

    def __init__(
        self,
        env: Any,
        seed: int | None = None,
        *,
        tensorboard_log: Folder | None = None,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(env, seed, tensorboard_log, verbose)
        task = self.chains[0].task
        self.settings = MBPOSettings.of(settings, **(_WHERE_IT_VARIES if task.varies else {}))
        if not (parts := self.chains[0].parts):
            raise self._not_flat()
        self.chains = [_checked(each, self.settings.require_gradient) for each in self.chains]
        chain, size = self.chains[0], max(part.stop for part in parts.values())
        self._rounds = -(-(self.settings.batch or 1) // sum(each.batch for each in self.chains))
        with own_settings(grad=True, device=task.device):
            self._require_memory(chain.batch * self._rounds, _held_for_a_gradient(chain) / task.n_particles)
            with seeded(self.seed):
                policy = (ReactivePolicy if task.observes_goal else ClockedPolicy)(
                    size, task.action_size, chain.horizon
                )
            self.model = policy.to(task.device, task.dtype)
            self.model.prepare(chain, parts, self.seed)
        betas = (0.7, 0.95) if task.varies else (0.5, 0.9)
        self.optimizers = [torch.optim.Adam(self.model.parameters(), betas=betas, fused=True)]
        self._recall = None if task.observes_goal else Recall.of(chain, parts)

    @property
    def default_episodes(self) -> int:
        return _EPISODES_WHERE_IT_VARIES if self._first_chain().task.varies else EPISODES

    def _episode(self, watch: Watch) -> float:
        rng, for_starts = (np.random.default_rng([self.seed, len(self.returns), stream]) for stream in range(2))
        first_seed = int(for_starts.integers(2**30))
        rollouts = self._descend(watch, lambda chain: self._actor(chain, rng), first_seed, self._rounds)
        noiseless = slice(1 if self.settings.action_noise else None)
        return float(np.mean([rollout.returns[noiseless].mean().item() for rollout in rollouts]))

    def _actor(self, chain: Chain, rng: np.random.Generator) -> Any:
        chain.seed_noise(rng)
        frames: list[Tensor] = []

        def act(step: int, state: EpisodeState) -> Tensor:
            frames.append(chain.observe(state))
            action = self.model(frames[-1], frames[max(step - 1, 0)], state.steps)
            if not self.settings.action_noise:
                return action
            noise = rng.normal(0, self.settings.action_noise, action.shape)
            noise[0] = 0
            return action + torch.from_numpy(noise).to(action)

        return act

    def _rows(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        return rows_of(observation, tuple(self.model.center.shape))

    def _act(self, moment: Moment) -> np.ndarray:
        before = np.where(moment.steps[:, None] == 0, moment.now, moment.before)
        inputs = (torch.from_numpy(each).to(self.model.center) for each in (moment.now, before, moment.steps))
        return self.model(*inputs).numpy(force=True)

    def _outer(self, actions: np.ndarray) -> np.ndarray:
        return super()._outer(actions) if self.chains else (actions * self._scale + self._offset).astype(np.float32)

    def _header(self) -> dict[str, Any]:
        chain = self._first_chain()
        alone = {
            "actions": [np.asarray(each).tolist() for each in (chain.action_scale, chain.action_offset)],
            "watched": self._recall and self._recall.watched,
        }
        return super()._header() | {"sizes": self.model.sizes} | alone

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: Any = None, **options: Any) -> "MBPO":
        """Refuses an env with another task or encoder. Without an env, the model can only `predict`."""
        saved = cls._read(path, env)
        if env is not None:
            agent = cls(env, **saved["settings"] | options)
            agent.model.sizes = saved["sizes"]
            agent.resume(saved)
            return agent
        agent, is_reactive = cls.__new__(cls), saved.get("observes_goal", False)
        with own_settings(grad=False), seeded(0):
            agent.model = (ReactivePolicy if is_reactive else ClockedPolicy)(*saved["sizes"])
            agent.model.load_state_dict(saved["model"], assign=True)
        agent.returns, agent.chains, (agent._scale, agent._offset) = saved["returns"], [], saved.get("actions", (1, 0))
        watched = saved.get("watched") or slice(None)
        agent._recall = None if is_reactive else Recall(saved["sizes"][2], watched, agent.model.center.numpy()[watched])
        return agent


def _checked(chain: Chain, require_gradient: bool) -> Chain:
    if not (chain.wrappers and isinstance(wrapper := chain.wrappers[-1], LatentObservation)) or wrapper.has_gradient():
        return chain
    if require_gradient:
        raise ValueError(
            f"{type(wrapper).__name__}.encode gives no gradient, so MBPO cannot see how actions change the latent. "
            "Write it in torch without detach, numpy or no_grad, or pass require_gradient=False to go on without."
        )
    return dataclasses.replace(chain, blind=True)


def _held_for_a_gradient(chain: Chain) -> int:
    """The bytes that autograd keeps for one observation of one env, beyond the wrappers' weights."""
    held: list[dict[int, int]] = []

    def count(tensor: Tensor) -> Tensor:
        held[-1][tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    start = chain.task.reset(1, generator=[np.random.default_rng(0)])
    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        both = []
        for _ in range(2):  # Weights are the same both times.
            held.append({})
            both.append(chain.observe(start.replace(points=start.points.clone().requires_grad_())))
    return sum(size for place, size in held[1].items() if place not in held[0])
