"""What every sensor has."""

import abc
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict, PrivateAttr
from torch import Tensor

from ..physics.tools import Tool

#: A scan may stray past the walls by its noise. This far out, it is in other units or another frame.
_MARGIN = 0.25


class Sensor(BaseModel, abc.ABC):
    """A view of the material. Its settings are fixed, and whatever it draws comes from its own generator."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: Its name in files and on the command line.
    kind: ClassVar[str]
    #: Whether it gives a cloud in which neither the number of points nor their order means anything.
    unordered: ClassVar[bool] = False

    _generator: np.random.Generator = PrivateAttr(default_factory=np.random.default_rng)

    @abc.abstractmethod
    def shape(self, n_particles: int) -> tuple[int, ...]:
        """Of one observation."""

    @abc.abstractmethod
    def observe(self, points: Tensor, tools: Sequence[Tool] = (), state: Tensor | None = None) -> Tensor:
        """A view of each cloud (batch, n, 3). Any `tools` may hide particles, and need their `state` (batch, k).

        Gradients reach the particles that were seen.
        """

    def seed(self, seed: int) -> None:
        self._generator = np.random.default_rng(seed)

    def check(self, observed: Tensor) -> None:
        """Refuses observations of another world."""
        check_in_world(observed)

    def normalize(self, observed: Tensor, center: Tensor, scale: float) -> Tensor:
        """Observations as a network takes them, for material about `center` (3,)."""
        return (observed - center) / scale

    def record(self) -> dict[str, Any] | None:
        """What `build` makes it from again."""
        needed = {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}
        return {"kind": self.kind} | self.model_dump(mode="json", include=needed)


def check_in_world(points: Tensor) -> None:
    lowest, highest = map(float, points.detach().aminmax())
    if lowest < -_MARGIN or highest > 1 + _MARGIN:
        raise ValueError(
            f"The cloud reaches from {lowest:.4g} to {highest:.4g}, far outside the world, which is the unit cube. "
            "Move and scale it into the task's coordinates."
        )


@functools.lru_cache(maxsize=32)
def shuffled(n: int, seed: int) -> np.ndarray:
    """One fixed order of n particles for each seed."""
    return np.random.default_rng(seed).permutation(n)
