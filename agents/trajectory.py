"""Open-loop control, by gradient descent on the actions."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plasticine_srl_envs.pointcloud.arrays import as_tensor
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.support.isolation import own_settings

from .base import EPISODES, MOST_PARTICLES, Folder, rows_of
from .callbacks import Watch
from .descent import DescendingAgent, DescentSettings
from .recall import Moment, Recall
from .rollout import Rollout, roll_out

#: The plans that a search tries by default, its rounds, and the strokes of a plan.
_SEARCH, _ROUNDS, _STROKES = 192, 4, 2


@dataclass(frozen=True, kw_only=True)
class TrajectorySettings(DescentSettings):
    """
    Attributes:
        spread: of the random noise on the first actions.
        search: how many coarse plans to try first, for one to start from. By default none, but 192 in SI units.
    """

    learning_rate: float = 0.04
    half_life: float = 60.0
    spread: float = 0.01
    search: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(limits.number, "spread", positive=False)
        self.check(limits.count, "search", least=0)


class TrajectoryOptimizer(DescendingAgent):
    """Adam on an episode's actions, from near zero. It observes nothing, so it plays the same actions every time.

    On a task that varies, it plans for the episode that `env.reset(seed=seed)` draws.

    Example:
        >>> optimizer = TrajectoryOptimizer(gym.make("PlasticineRope-v0"), seed=0).learn(episodes=200)
        >>> optimizer.actions.shape
        (50, 6)

    Args:
        actions: to start from (steps, action), in place of zero.
        **settings: the fields of `TrajectorySettings`.
    """

    kind, title = "trajectory", "Optimisation"
    model: nn.ParameterDict
    settings: TrajectorySettings

    @own_settings(grad=True)
    def __init__(
        self,
        env: Any,
        seed: int | None = None,
        *,
        actions: Any = None,
        tensorboard_log: Folder | None = None,
        verbose: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(env, seed, tensorboard_log, verbose)
        chain = self.chains[0]
        self.settings = TrajectorySettings.of(settings, search=_SEARCH * (chain.task.units.is_si and actions is None))
        if len(self.chains) > 1 or (chain.batch > 1 and chain.is_recorded):
            raise ValueError("TrajectoryOptimizer plans one episode; give it a single env.")
        self.chains = [dataclasses.replace(chain, batch=1)]
        self._require_memory(1)
        spread, task = self.settings.spread, chain.task
        first = np.random.default_rng(self.seed).uniform(-spread, spread, (chain.horizon, task.action_size))
        if actions is not None:
            if (actions := as_tensor("actions", actions)).shape != first.shape:
                raise ValueError(f"actions must have shape {first.shape}, not {tuple(actions.shape)}.")
            first = (first + chain.inner_actions(actions.numpy(force=True))).clip(-1, 1)
        self.model = nn.ParameterDict({"plan": torch.tensor(first), "best": torch.tensor(first)})
        self.model["best"].requires_grad_(False)
        self.optimizers = [torch.optim.Adam([self.model["plan"]], betas=(0.9, 0.99))]
        #: The latest episode.
        self.rollout: Rollout | None = None
        self._recall = Recall.of(chain, chain.parts or {"tools": slice(0, task.tools_size)})

    @property
    def actions(self) -> np.ndarray:
        """Of the best episode so far (steps, action), as the env takes them."""
        return self._outer(self.model["best"].numpy())

    @property
    def default_episodes(self) -> int:
        """A search leaves less to do."""
        return EPISODES // 2 if self.settings.search else EPISODES

    @property
    def arguments(self) -> dict[str, Any]:
        """With no search in the unit cube they are as the first release recorded them."""
        is_default = not (self.settings.search or self.chains[0].task.units.is_si)
        return {name: value for name, value in super().arguments.items() if not (name == "search" and is_default)}

    @torch.no_grad()
    def _search(self) -> None:
        """The cross-entropy method, on plans of a few strokes. No gradient tells what a tool could do in contact."""
        chain, plan, rng = self.chains[0], self.model["plan"], np.random.default_rng([self.seed, 1])
        count = -(-self.settings.search // _ROUNDS)
        group, stroke = max(1, MOST_PARTICLES // chain.task.n_particles), np.arange(len(plan)) * _STROKES // len(plan)
        start = chain.task.reset(1, generator=[np.random.default_rng(self.seed)])

        def play(plans: Tensor) -> Tensor:
            rollout = roll_out(chain, lambda step, _: plans[:, step], start.repeat(len(plans)))
            return rollout.rewards[-1].cpu().where(torch.from_numpy(~rollout.diverged), -torch.inf)

        best = np.zeros((1, _STROKES, plan.shape[1]))
        ends, mean, deviation = play(plan[None]).numpy(), best[0], np.full_like(best[0], 0.5)
        for _ in range(_ROUNDS):
            drawn = rng.normal(mean, deviation, (count, *mean.shape)).clip(-1, 1)
            plans = (plan + torch.from_numpy(drawn[:, stroke])).clamp(-1, 1)
            ends, best = np.concatenate([ends, *map(play, plans.split(group))]), np.concatenate([best, drawn])
            kept = np.argsort(-ends)[: max(2, count // 6)]
            ends, best = ends[kept], best[kept]
            mean, deviation = best.mean(0), (best.std(0) + deviation / 2) / 1.5
        plan.add_(torch.from_numpy(best[0, stroke])).clamp_(-1, 1)

    def _episode(self, watch: Watch) -> float:
        if self.settings.search and not self.returns:
            self._search()
        plan = self.model["plan"]
        played = plan.detach().clone()
        (self.rollout,) = self._descend(watch, lambda chain: lambda step, _: plan[step, None], self.seed)
        earned = self.rollout.returns.item()
        if earned >= max(self.returns, default=earned):
            self.model["best"].copy_(played)
        plan.detach().clamp_(-1, 1)
        return earned

    def _rows(self, observation: Any) -> tuple[np.ndarray, tuple[int, ...]]:
        if isinstance(observation, Mapping):
            return rows_of(observation["tools"], (self.chains[0].task.tools_size,))
        return rows_of(observation, tuple(np.shape(observation)[-1:]))

    def _act(self, moment: Moment) -> np.ndarray:
        best = self.model["best"].numpy()
        return best[np.minimum(moment.steps, len(best) - 1)]
