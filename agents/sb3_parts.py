"""What we give Stable-Baselines3's models in place of their default parts. Its saved zips name these classes."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.td3.policies import Actor, TD3Policy
from torch import Tensor, nn

from .policies import knots
from .posing import ScaledBox

_KNOTS, _CLOCK_GAIN = 10, 2.0


class FadingNoise(ActionNoise):
    """Noise that is correlated from step to step, since independent noise would leave the tools where they are.

    Args:
        deviation: at the start. It halves after `half_life` steps, and goes on falling as 1 / steps.
        correlation: between one step and the next.
    """

    def __init__(self, size: int, deviation: float, correlation: float, half_life: float, steps: int = 0) -> None:
        self.size, self.deviation, self.correlation, self.half_life = size, deviation, correlation, half_life
        self.steps = steps
        self.reset()

    def reset(self) -> None:
        self._last: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        new = np.random.standard_normal(self.size)
        if self._last is not None:
            new = self.correlation * self._last + (1 - self.correlation**2) ** 0.5 * new
        self._last, self.steps = new, self.steps + 1
        return (new * self.deviation / (1 + self.steps / self.half_life)).astype(np.float32)


class Standardised(BaseFeaturesExtractor):
    """The observation as its space says to scale it, with the time spread over several inputs."""

    center: Tensor
    scale: Tensor

    def __init__(self, observation_space: ScaledBox) -> None:
        if not isinstance(observation_space, ScaledBox):
            raise ValueError("These settings are for what sb3_env(env) gives, so pass that to the model.")
        super().__init__(observation_space, len(observation_space.center) + _KNOTS)
        self.register_buffer("center", torch.tensor(observation_space.center))
        self.register_buffer("scale", torch.tensor(observation_space.scale))

    def forward(self, observations: Tensor) -> Tensor:
        clock = _CLOCK_GAIN * knots(observations[:, -1:], _KNOTS)
        return torch.cat([(observations[:, :-1] - self.center) * self.scale, clock], 1)


class NormalisedReLU(nn.Module):
    """A layer norm before the ReLU keeps a critic from wild guesses about actions that it has not seen."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.layer_norm(x, x.shape[-1:]).relu()


class RestrainedTanh(nn.Module):
    """Its gradient includes that of `restraint` times its mean squared input, so it cannot saturate for good."""

    def __init__(self, restraint: float) -> None:
        super().__init__()
        self.restraint = restraint

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            penalty = x.detach() * (2 * self.restraint / x.numel())
            x.register_hook(lambda gradient: gradient + penalty)
        return x.tanh()


class RestrainedPolicy(TD3Policy):
    """TD3's usual policy, with an actor that starts near rest and ends in a `RestrainedTanh`."""

    def __init__(self, *arguments: Any, restraint: float, **options: Any) -> None:
        self.restraint = restraint
        super().__init__(*arguments, **options)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> Actor:
        actor = super().make_actor(features_extractor)
        last: Any = actor.mu[-2]
        with torch.no_grad():
            last.weight *= 0.1
            last.bias.zero_()
        actor.mu[-1] = RestrainedTanh(self.restraint)
        return actor

    def set_training_mode(self, mode: bool) -> None:
        """No layer depends on it, and telling them all takes longer than an action does."""
        self.training = mode

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"restraint": self.restraint}
