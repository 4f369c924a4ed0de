"""What the agents that learn by gradients through the simulator have in common."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from plasticine_srl_envs.support import limits, memory

from .base import Agent, Folder, Settings
from .callbacks import Watch
from .chain import Chain
from .recording import replay
from .rollout import Rollout, roll_out

#: Gradients are cut to this norm, which most exceed, so that one wild gradient cannot stall Adam.
_MOST_NORM = 1.0
#: Numbers that are held for each particle: at every step of an episode, and at every substep of one step's adjoint.
_A_STEP, _A_SUBSTEP = 32, 22


@dataclass(frozen=True, kw_only=True)
class DescentSettings(Settings):
    """
    Attributes:
        learning_rate: at the start. It halves after `half_life` episodes, and goes on falling as 1 / episodes.
        guide: the contact loss that gradients follow. `returns` are always the env's own.
        guide_softness: the softness that gradients follow if the env's is 0. Contact there is all or nothing, so the
            exact gradient does not know that moving a tool makes it touch more material.
    """

    learning_rate: float
    half_life: float
    guide: Literal["soft", "hard"] = "soft"
    guide_softness: float = 200.0

    def __post_init__(self) -> None:
        if self.guide not in ("soft", "hard"):
            raise ValueError(f"guide must be 'soft' or 'hard', not {self.guide!r}.")
        self.check(limits.number, "learning_rate", "half_life", positive=True)
        self.check(limits.number, "guide_softness", positive=False)


class DescendingAgent(Agent):
    """Plays the task itself, in torch, so it refuses an env that does anything which torch cannot follow."""

    settings: DescentSettings

    def __init__(self, env: Any, seed: int | None, tensorboard_log: Folder | None, verbose: int) -> None:
        super().__init__(env, seed, tensorboard_log, verbose)
        for chain in self.chains:
            chain.require_followed()

    def _require_memory(self, batch: int, a_particle: float = 0) -> None:
        """For `batch` episodes at once, whose observations hold `a_particle` further bytes at each step."""
        chain = self.chains[0]
        task = chain.task
        step = batch * chain.horizon * (_A_STEP * task.dtype.itemsize + a_particle)
        each = step + _A_SUBSTEP * task.dtype.itemsize * task.simulator.resolution.substeps
        what = f"{type(self).__name__} on {batch} episode{'s' * (batch > 1)} of {chain.horizon} steps"
        memory.require(what, "n_particles", task.n_particles, lambda n: n * each, task.device)

    def _descend(self, watch: Watch, actor: Callable[[Chain], Any], first_seed: int, rounds: int = 1) -> list[Rollout]:
        """Play an episode in each env, `rounds` times, and take one step down the mean gradient, cut to a norm.

        Args:
            actor: gives a chain's `act`, for `roll_out`.
            first_seed: the episodes are those that the envs draw from this seed on.
        """
        envs, rollouts, seeds = sum(chain.batch for chain in self.chains), [], list[list[int]]()
        for chain in self.chains:
            taken = sum(map(len, seeds)) // rounds
            seeds.append([first_seed + turn * envs + taken + i for turn in range(rounds) for i in range(chain.batch)])
            guide = chain.task.guide(self.settings.guide, self.settings.guide_softness)
            start = chain.task.reset(len(seeds[-1]), generator=[np.random.default_rng(seed) for seed in seeds[-1]])
            rollout = roll_out(chain, actor(chain), start, guide)
            if not rollout.objective.requires_grad and not rollout.diverged.all():
                name = type(chain.task).__name__
                raise ValueError(
                    f"{name}.reward gives no gradient. Write it in torch, without detach, numpy or no_grad."
                )
            if rollout.objective.requires_grad:
                (rollout.objective.sum() / (envs * rounds)).backward()
            rollouts.append(rollout._replace(objective=rollout.objective.detach()))
        if any(chain.is_recorded for chain in self.chains):
            self._show_to_recorders(rollouts, seeds)
        self._show_to_callbacks(watch, rollouts)
        self._update()
        return rollouts

    def _show_to_callbacks(self, watch: Watch, rollouts: Sequence[Rollout]) -> None:
        """Step by step, before the update. Only an episode's last `info` is worked out."""
        for chain, rollout in zip(self.chains, rollouts, strict=True):
            steps, infos = len(rollout.actions), chain.task.info(rollout.states[-1])
            last = [
                {key: each[env].item() for key, each in infos.items()} | {"episode": {"r": total, "l": steps}}
                for env, total in enumerate(rollout.returns.tolist())
            ]
            actions = chain.outer_actions(torch.stack(rollout.actions).clamp(-1, 1))
            for step, rewards in enumerate(torch.stack(rollout.rewards).numpy(force=True)):
                dones = np.full(len(last), ends := step + 1 == steps)
                own = last if ends else [{} for _ in last]
                watch.step({"actions": actions[step], "rewards": rewards, "dones": dones, "infos": own})

    def _show_to_recorders(self, rollouts: Sequence[Rollout], seeds: Sequence[Sequence[int]]) -> None:
        played = {
            seed: actions
            for chain, rollout, own in zip(self.chains, rollouts, seeds, strict=True)
            for seed, actions in zip(own, chain.outer_actions(torch.stack(rollout.actions, 1)), strict=True)
        }
        replay(self.env, min(played), [played[seed] for seed in sorted(played)])

    def _update(self) -> None:
        (optimizer,) = self.optimizers
        (group,) = optimizer.param_groups
        group["lr"] = self.settings.learning_rate / (1 + len(self.returns) / self.settings.half_life)
        if torch.nn.utils.clip_grad_norm_(group["params"], _MOST_NORM).isfinite():
            optimizer.step()
        else:
            warnings.warn(
                "An episode's gradient was not finite, so its update is skipped.", RuntimeWarning, stacklevel=2
            )
        optimizer.zero_grad()
