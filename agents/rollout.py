"""A differentiable episode."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from plasticine_srl_envs.physics.simulator import State
from plasticine_srl_envs.support import limits

from .chain import Chain

#: Gradients are cut to this norm, which most exceed, so that one wild gradient cannot stall Adam.
_MOST_NORM = 1.0
GUIDE_SOFTNESS = 200.0


class Rollout(NamedTuple):
    """`objective` is what to descend, summed over the steps; `returns` are the env's. Both are (batch,)."""

    objective: Tensor
    returns: Tensor
    states: list[State]
    actions: list[Tensor]


def roll_out(
    chain: Chain, act: Callable[[int, State], Tensor], guide: str | None = None, guide_softness: float = 0.0
) -> Rollout:
    """Play an episode with `act(step, state)`. If the simulation diverges, it ends there, as the env's would.

    Args:
        guide: the form of the contact loss in the objective, if not the env's own.
        guide_softness: for the gradient of an env whose softness is 0. Contact there is all or nothing, so the
            exact gradient does not know that moving a tool makes it touch more material.
    """
    task = chain.task
    softened = None if task.softness else task.scene.simulator(guide_softness, task.dtype, task.device)
    state = task.reset(chain.batch)
    start = previous = task.loss(state).total
    objective, returns, states, actions = torch.zeros_like(start), torch.zeros_like(start), [state], list[Tensor]()
    for step in range(chain.horizon):
        action = act(step, state)
        state = task.simulator.step(state, action, softened)
        loss = task.loss(state, guide).total
        if not math.isfinite(loss.sum().item()):
            warnings.warn("The simulation diverged, so the episode is truncated.", RuntimeWarning, stacklevel=2)
            return Rollout(objective, returns + start - previous, states, actions)
        states.append(state.detach())
        actions.append(action.detach().clone())  # It may be a view of weights that are about to change.
        previous = loss.detach() if guide in (None, task.contact_loss) else task.loss(states[-1]).total
        objective, returns = objective + loss, returns + start - previous
    return Rollout(objective, returns, states, actions)


def descent_settings(
    seed: int, learning_rate: float, half_life: float, guide: str, guide_softness: float
) -> dict[str, Any]:
    if guide not in ("soft", "hard"):
        raise ValueError(f"guide must be 'soft' or 'hard', not {guide!r}.")
    return {
        "seed": seed,
        "learning_rate": limits.number("learning_rate", learning_rate, positive=True),
        "half_life": limits.number("half_life", half_life, positive=True),
        "guide": guide,
        "guide_softness": limits.number("guide_softness", guide_softness, positive=False),
    }


def descend(optimizer: torch.optim.Optimizer, settings: Mapping[str, Any], episode: int) -> None:
    """One step on the gradients that are there, cut to a norm. A gradient that is not finite is skipped, aloud."""
    (group,) = optimizer.param_groups
    group["lr"] = settings["learning_rate"] / (1 + episode / settings["half_life"])
    if torch.nn.utils.clip_grad_norm_(group["params"], _MOST_NORM).isfinite():
        optimizer.step()
    else:
        warnings.warn("An episode's gradient was not finite, so its update is skipped.", RuntimeWarning, stacklevel=2)
    optimizer.zero_grad()
