"""How every method's encoder sees a training cloud."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..physics.tools import Tool
from ..sensors import AllPoints, CameraPoints, Sensor, flaws


def generator() -> np.random.Generator:
    """From torch's global one, which the trainer seeds for each update."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


@dataclass(frozen=True)
class Sensing:
    """Flaws that are added to the encoder's own sensor. By default there are none.

    Attributes:
        noise, outliers: their means. Each cloud gets from none to twice as much.
        subsample: the most points that a cloud keeps.
        camera: what shows every other item of a batch, to an encoder of whole clouds.
    """

    noise: float = 0.0
    outliers: float = 0.0
    subsample: int | None = None
    camera: CameraPoints | None = None

    def observe(self, sensor: Sensor, points: Tensor, tools: Sequence[Tool], state: Tensor) -> Tensor:
        """As `sensor.observe`."""
        if self == Sensing():
            return sensor.observe(points, tools, state)
        rng = generator()
        noise, outliers = 2 * rng.random((2, len(points))) * [[self.noise], [self.outliers]]
        if not sensor.unordered:
            return sensor.observe(flaws.disturbed(points, noise, outliers, rng), tools, state)
        seen = flaws.thinned(sensor.observe(points, tools, state), self.subsample or points.shape[1], rng)
        if self.camera and isinstance(sensor, AllPoints) and len(points) > 1:
            self.camera.seed(int(rng.integers(2**62)))
            seen = seen.clone()
            seen[1::2] = self.camera.observe(points[1::2], tools, state[1::2])
        return flaws.disturbed(seen, noise, outliers, rng)
