"""How finely space and time are cut. The world is the unit cube, with y up."""

import math
from dataclasses import dataclass

#: PlasticineLab's resolution, and the default. A step lasts as long at any other.
CELLS, SUBSTEPS, DT = 64, 19, 1e-4
STEP_DURATION = SUBSTEPS * DT
#: The most E / (1 − 2ν), as a part of (dx / dt)², at which a lone particle is the first to go unstable.
_STABLE = 0.7


@dataclass(frozen=True)
class Resolution:
    """`cells` along each axis, and `substeps` in a step."""

    cells: int = CELLS
    substeps: int = SUBSTEPS

    @classmethod
    def stable(cls, cells: int, stiffness: float) -> "Resolution":
        """The time step shrinks with the cells, and further if the stiffest material's E / (1 − 2ν) needs it."""
        needed = STEP_DURATION * cells * math.sqrt(stiffness / _STABLE)
        return cls(cells, math.ceil(max(SUBSTEPS * cells / CELLS, needed) - 1e-9))

    @property
    def dx(self) -> float:
        return 1 / self.cells

    @property
    def dt(self) -> float:
        return DT * (SUBSTEPS / self.substeps)

    @property
    def stiffest(self) -> float:
        """The most E / (1 − 2ν) that is stable."""
        return _STABLE * (self.dx / self.dt) ** 2

    @property
    def wall(self) -> int:
        """Nodes up to this many cells from a face belong to its wall, which is about as thick at any resolution."""
        return max(1, self.cells // 32)

    @property
    def lowest(self) -> float:
        """For a particle to start at. Below 0.134 cells a spline weight is negative, and the simulation explodes."""
        return 0.0025 * (CELLS / self.cells)

    @property
    def highest(self) -> float:
        return 1 - (self.wall + 1) * self.dx

    @property
    def bounds(self) -> tuple[float, float]:
        return self.lowest, self.highest

    # Node (x, y, z) is stored at x · x_stride + y · y_stride + z. Material lies low, so y varies slowest, and the
    # strides avoid powers of two, which collide in caches.

    @property
    def strides(self) -> tuple[int, int, int]:
        return self.cells + 4, (self.cells + 4) * (self.cells + 3), 1

    @property
    def nodes(self) -> int:
        """The length of a stored grid."""
        return self.strides[1] * self.cells
