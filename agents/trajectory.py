"""Open-loop control, by gradient descent on the actions."""

import dataclasses
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from plasticine_srl_envs.pointcloud.arrays import as_tensor
from plasticine_srl_envs.support import limits

from .base import Agent, step_counts
from .rollout import GUIDE_SOFTNESS, Rollout, descend, descent_settings, roll_out

LEARNING_RATE = 0.04


class TrajectoryOptimizer(Agent):
    """Adam on an episode's actions, from near zero. It observes nothing, so it plays the same actions every time.

    Example:
        >>> optimizer = TrajectoryOptimizer(gym.make("PlasticineRope-v0"), seed=0).learn(episodes=200)
        >>> optimizer.actions.shape
        (50, 6)

    Args:
        learning_rate: at the start. It halves after `half_life` episodes, and goes on falling as 1 / episodes.
        guide: the contact loss that gradients follow. `returns` are always the env's own.
        guide_softness: the softness that gradients follow if the env's is 0. Episodes are always played at the env's.
        spread: of the random noise on the first actions.
        actions: to start from (steps, action), in place of zero.
    """

    kind = "trajectory"
    model: nn.ParameterDict

    def __init__(
        self,
        env: Any,
        seed: int | None = None,
        learning_rate: float = LEARNING_RATE,
        half_life: float = 60.0,
        guide: Literal["soft", "hard"] = "soft",
        guide_softness: float = GUIDE_SOFTNESS,
        spread: float = 0.01,
        actions: Any = None,
    ) -> None:
        super().__init__(env, seed)
        if len(self.chains) > 1:
            raise ValueError("TrajectoryOptimizer plans for one task; give it a single env.")
        self.settings = descent_settings(self.seed, learning_rate, half_life, guide, guide_softness)
        self.settings["spread"] = limits.number("spread", spread, positive=False)
        self._chain = chain = dataclasses.replace(self.chains[0], batch=1)
        first = np.random.default_rng(self.seed).uniform(-spread, spread, (chain.horizon, chain.task.action_size))
        if actions is not None:
            if (actions := as_tensor("actions", actions)).shape != first.shape:
                raise ValueError(f"actions must have shape {first.shape}, not {tuple(actions.shape)}.")
            first = (first + actions.detach().cpu().numpy()).clip(-1, 1)
        self.model = nn.ParameterDict({"plan": torch.tensor(first), "best": torch.tensor(first)})
        self.model["best"].requires_grad_(False)
        self.optimizers = [torch.optim.Adam([self.model["plan"]], betas=(0.9, 0.99))]
        #: The latest episode.
        self.rollout: Rollout | None = None

    @property
    def actions(self) -> np.ndarray:
        """Of the best episode so far (steps, action)."""
        return self.model["best"].numpy().astype(np.float32)

    def _episode(self) -> float:
        plan, settings = self.model["plan"], self.settings
        self.rollout = roll_out(
            self._chain, lambda step, _: plan[step, None], settings["guide"], settings["guide_softness"]
        )
        earned = self.rollout.returns.item()
        if earned >= max(self.returns, default=earned):
            self.model["best"].copy_(plan.detach())
        if self.rollout.objective.requires_grad:
            self.rollout.objective.sum().backward()
        descend(self.optimizers[0], settings, len(self.returns))
        plan.detach().clamp_(-1, 1)
        return earned

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[np.ndarray, Any]:
        batch = np.shape(observation["tools"] if isinstance(observation, dict) else observation)[:-1]
        steps = step_counts(int(np.prod(batch)), state, episode_start)
        return self.actions[np.minimum(steps, len(self.actions) - 1)].reshape(*batch, -1), (steps + 1,)
