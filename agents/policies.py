"""The networks that MBPO trains. Each takes this observation and the one before (batch, size), and the steps taken."""

from typing import Any

import torch
from torch import Tensor, nn

from plasticine_srl_envs.representation.networks import LATENT_SIZE, head

from . import scales
from .chain import Chain

# How much the policy's inputs change over a typical move of the material, of a tool, and from a knot to the next.
# Feedback starts weak because strong feedback gives wild gradients.
_LATENT_GAIN, _TOOL_GAIN, _CLOCK_GAIN = 0.1, 0.15, 20.0
#: The steps that remain are coded by interpolating between this many inputs. From one number alone a network
#: is slow to learn that an episode has phases, such as gripping and then lifting, and settles for one motion.
_KNOTS = 25
# A reactive policy's width, its knots of the time and their gain, and the length that its latent typically has.
_WIDTH, _PHASES, _PHASE_GAIN, _LATENT_SPREAD = 128, 6, 2.0, 8.0


class Policy(nn.Module):
    """`sizes` are the constructor's arguments."""

    center: Tensor
    scale: Tensor

    def __init__(self, observation_size: int, action_size: int, horizon: int) -> None:
        super().__init__()
        self.sizes = [observation_size, action_size, horizon]
        self.register_buffer("center", torch.zeros(observation_size))
        self.register_buffer("scale", torch.ones(observation_size))

    def prepare(self, chain: Chain, parts: dict[str, slice], seed: int) -> None:
        """Fit the inputs' scale to an observation, and set the first weights."""
        raise NotImplementedError


def knots(fraction: Tensor, count: int) -> Tensor:
    """From (batch, 1) in [0, 1] to the weights (batch, count) that interpolate it."""
    return (1 - ((count - 1) * fraction - torch.arange(count).to(fraction)).abs()).relu()


class ClockedPolicy(Policy):
    """For a task that always starts alike, which is mostly a matter of timing: 256-256, with a strong clock."""

    def __init__(self, observation_size: int, action_size: int, horizon: int) -> None:
        super().__init__(observation_size, action_size, horizon)
        self.network = head(2 * observation_size + _KNOTS, action_size)

    def forward(self, now: Tensor, before: Tensor, steps: Tensor) -> Tensor:
        clock = _CLOCK_GAIN * knots((steps.to(now)[:, None] / self.sizes[2]).clamp(max=1), _KNOTS)
        frames = [(frame - self.center) * self.scale for frame in (now, before)]
        return self.network(torch.cat([*frames, clock], -1)).tanh()

    @torch.no_grad()
    def prepare(self, chain: Chain, parts: dict[str, slice], seed: int) -> None:
        self.center, self.scale = scales.by_moves(chain, seed, _LATENT_GAIN, _TOOL_GAIN)
        self._start_as_if_of(LATENT_SIZE + chain.task.tools_size)
        self._start_still()

    def _start_as_if_of(self, observation_size: int) -> None:
        """Give the first layer the weights' size that it would have for another observation. Torch makes them larger
        the fewer its inputs are, so with a narrow latent the clock would swamp it, and updates would overshoot."""
        first: Any = self.network[0]
        for weights in first.parameters():
            weights *= (first.in_features / (first.in_features + 2 * (observation_size - self.sizes[0]))) ** 0.5

    def _start_still(self) -> None:
        """Make the first actions a tremor about zero. A tool at rest sits on kinks of contact and friction, and
        the least steady drift would give the gradient of one side alone, which can be a poor optimum's."""
        start = self.center.expand(self.sizes[2], -1)
        self.network[-1].bias -= self(start, start, torch.arange(len(start), device=start.device)).mean(0)


class ReactivePolicy(Policy):
    """For a task that shows its goal and the time: 128-128 beside a linear map, on the present observation alone."""

    #: Where the time is in an observation.
    time: Tensor

    def __init__(self, observation_size: int, action_size: int, horizon: int) -> None:
        super().__init__(observation_size, action_size, horizon)
        inputs = observation_size + _PHASES
        hidden = nn.Linear(inputs, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU()
        self.network = nn.Sequential(*hidden, nn.Linear(_WIDTH, action_size))
        self.direct = nn.Linear(inputs, action_size, bias=False)
        self.register_buffer("time", torch.tensor([-1]))

    def forward(self, now: Tensor, before: Tensor, steps: Tensor) -> Tensor:
        inputs = torch.cat([(now - self.center) * self.scale, _PHASE_GAIN * knots(now[:, self.time], _PHASES)], -1)
        return (self.network(inputs) + self.direct(inputs)).tanh()

    @torch.no_grad()
    def prepare(self, chain: Chain, parts: dict[str, slice], seed: int) -> None:
        self.time.fill_(parts["time"].start)
        self.center, self.scale = scales.by_starts(chain, seed, _LATENT_SPREAD, 1.0)
        layers: Any = self.network
        first, last = layers[0], layers[-1]
        first.weight *= (first.in_features / 64) ** 0.5  # As large whatever the latent's width.
        last.weight *= 0.1
        last.bias.zero_()
        self.direct.weight.zero_()
