"""The state of a batch of worlds. Kernels, checks and files all take its fields from here."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..support.batches import Batch, field


@dataclass(frozen=True, eq=False)
class State(Batch):
    """A batch of worlds. Make a changed one with `replace`, and take some of them by indexing.

    Attributes:
        points: the particles' positions.
        affine: velocity gradients C.
        strain: F Fᵀ − I as xx, yy, zz, xy, xz, yz. Zero in undeformed material.
        tools: each tool's position, quaternion and joints, always in float64.
        material: each particle's Young's modulus, Poisson's ratio and yield stress. By default the simulator's.
        friction: of the floor and then of each tool. By default the simulator's.
    """

    points: Tensor = field("particles", 3)
    velocities: Tensor = field("particles", 3)
    affine: Tensor = field("particles", 3, 3)
    strain: Tensor = field("particles", 6)
    tools: Tensor = field("tools")
    material: Tensor | None = field("particles", 3, default=None)
    friction: Tensor | None = field("surfaces", default=None)

    @staticmethod
    def at_rest(points: Tensor, tools: Tensor, **constants: Tensor) -> "State":
        still = {k: points.new_zeros(*points.shape[:2], *shape) for k, shape in OF_PARTICLES.items() if k != "points"}
        return State(points=points, tools=tools, **still, **constants)

    def __iter__(self) -> Iterator[Tensor]:
        """The fields that a step changes."""
        return (getattr(self, name) for name in MOVING)


#: The fields that a step changes, and those that it only reads.
MOVING = tuple(each.name for each in dataclasses.fields(State) if each.default is not None)
CONSTANT = tuple(name for name in State.shapes() if name not in MOVING)
#: What each particle carries through a step, with its shape.
OF_PARTICLES: dict[str, Any] = {
    name: shape[1:] for name, shape in State.shapes().items() if name in MOVING and shape[0] == "particles"
}
