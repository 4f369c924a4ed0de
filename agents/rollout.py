"""Playing a batch of episodes through a chain, with or without gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from plasticine_srl_envs.tasks.state import EpisodeState
from plasticine_srl_envs.tasks.task import Task

from .chain import Chain

#: Where episodes vary, no env's gradient for an action may be more than this many times the median env's.
_MOST_PULL = 2.0


class Rollout(NamedTuple):
    """
    Attributes:
        objective: what to descend: the guide's return, negated (batch,).
        returns: the env's (batch,).
        diverged: which envs did (batch,). Each stays in its last sound state, and earns no more.
        states: from the start on, and `actions` (batch, action) between them. They have no gradients.
        rewards: the env's, for each of those actions (batch,).
    """

    objective: Tensor
    returns: Tensor
    diverged: np.ndarray
    states: list[EpisodeState]
    actions: list[Tensor]
    rewards: list[Tensor]


def roll_out(
    chain: Chain, act: Callable[[int, EpisodeState], Tensor], state: EpisodeState, guide: Task | None = None
) -> Rollout:
    """Go on from `state` with `act(step, state)`, until the chain's horizon."""
    objective = returns = torch.zeros(state.batch, dtype=torch.float64, device=chain.task.device)
    running, diverged = np.ones(state.batch, bool), np.zeros(state.batch, bool)
    states, actions, rewards = [state.detach()], [], []
    for step in range(chain.horizon):
        action = act(step, state)
        if action.requires_grad and state.batch > 1:
            action.register_hook(_without_ruined_envs)
            if chain.task.varies:
                action.register_hook(_evened)
        after = chain.task.advance(state, action, guide, running)
        earned, guided = after.reward.detach(), after.guide_reward
        if running.all():
            state = after.state
        else:
            mask = torch.from_numpy(running).to(chain.task.device)
            state, earned, guided = after.state.where(mask, state), earned.where(mask, 0), guided.where(mask, 0)
        objective, returns = objective - guided, returns + earned
        states.append(state.detach())
        actions.append(action.detach().clone())  # It may be a view of weights that are about to change.
        rewards.append(earned)
        diverged, running = diverged | after.diverged & running, running & ~after.truncated
        if not running.any():
            break
    return Rollout(objective, returns, diverged, states, actions, rewards)


def _without_ruined_envs(gradient: Tensor) -> Tensor:
    """An env on its way to diverging can have an infinite gradient, which would void the whole batch's."""
    return gradient.where(gradient.isfinite().all(-1, keepdim=True), 0)


def _evened(gradient: Tensor) -> Tensor:
    """Contact now and then gives one env a gradient that would drown those of the others."""
    norms = gradient.norm(dim=-1, keepdim=True)
    return gradient * (_MOST_PULL * norms.where(norms > 0, torch.nan).nanmedian() / norms).nan_to_num(1).clamp(max=1)
