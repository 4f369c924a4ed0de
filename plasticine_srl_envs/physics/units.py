"""From a task file's units to the simulator's, and back.

The simulator's world is the unit cube with y up, its material has a density of one, and its step lasts
`STEP_DURATION`. Any scene is similar to one in those terms. The annotated types here convert a file's numbers as they
are validated, if the context has "units".
"""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import AfterValidator, Field, ValidationInfo
from scipy.linalg import block_diag

from .resolution import STEP_DURATION

#: Where the middle of the floor is in the cube.
_MIDDLE = (0.5, 0.0, 0.5)
#: With z up, the cube's axes are x, z and −y.
_Z_UP = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class Units:
    """The defaults are the simulator's own.

    Attributes:
        size: of the workspace, in metres, and `center` that of its floor.
        step_duration: in seconds.
        time_scale: how many times as fast as that the simulated tools move.
    """

    is_si: bool = False
    size: float = 1.0
    center: tuple[float, float, float] = _MIDDLE
    z_up: bool = False
    density: float = 1.0
    step_duration: float = STEP_DURATION
    time_scale: float = 1.0

    @property
    def axes(self) -> np.ndarray:
        """Rows: the cube's axes in the file's."""
        return _Z_UP if self.z_up else np.eye(3)

    @property
    def corners(self) -> np.ndarray:
        """The world's lowest and highest (2, 3), in the file's terms."""
        return np.sort(self.outward(np.array([[0.0] * 3, [1.0] * 3])), 0)

    @property
    def acceleration(self) -> float:
        """The simulator's, for one of the file's."""
        return (self.step_duration / self.time_scale / STEP_DURATION) ** 2 / self.size

    @property
    def stress(self) -> float:
        """The simulator's, for one of the file's."""
        return self.acceleration / self.size / self.density

    def inward[A](self, points: A) -> A:
        """Points (..., 3) of the file's, in the cube."""
        if not self.is_si:
            return points
        return _affine(points, self.axes.T / self.size, _MIDDLE - self.axes @ self.center / self.size)

    def outward[A](self, points: A) -> A:
        if not self.is_si:
            return points
        return _affine(points, self.axes * self.size, self.center - _MIDDLE @ self.axes * self.size)

    def _of_tools(self, joints: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the offset of `tools_outward`."""
        blocks = [[self.axes * self.size, 1, self.axes, *[self.size] * count] for count in joints]
        offsets = [[*self.outward(np.zeros(3)), *[0] * (4 + count)] for count in joints]
        return block_diag(*(each for own in blocks for each in own)), np.concatenate(offsets)

    def tools_outward[A](self, state: A, tools: Any) -> A:
        """The state (..., k) of some `Tools`, in the file's units. Joints are lengths."""
        return _affine(state, *self._of_tools([len(tool.joints) for tool in tools])) if self.is_si else state

    def tools_inward[A](self, state: A, tools: Any) -> A:
        if not self.is_si:
            return state
        matrix, offset = self._of_tools([len(tool.joints) for tool in tools])
        return _affine(state, inverse := np.linalg.inv(matrix), -offset @ inverse)

    def length(self, own: float) -> str:
        """One of the cube's, for a message."""
        return f"{own * self.size:.3g}{' m' * self.is_si}"

    def check_inside(self, name: str, points: np.ndarray) -> None:
        """Refuses points (..., 3), given in the cube's terms, that lie outside it."""
        lowest, highest = float(points.min()), float(points.max())
        if lowest >= -1e-6 and highest <= 1 + 1e-6:
            return
        if not self.is_si:
            raise ValueError(
                f"{name} reaches from {lowest:.4g} to {highest:.4g}, outside the unit cube; "
                "move or scale it into 0 to 1."
            )
        own, corners = self.outward(points.reshape(-1, 3)), self.corners
        axis = int(np.maximum(corners[0] - own.min(0), own.max(0) - corners[1]).argmax())
        raise ValueError(
            f"{name} reaches from {own[:, axis].min():.4g} to {own[:, axis].max():.4g} m in {'xyz'[axis]}, outside the "
            f"workspace, which is from {corners[0, axis]:.4g} to {corners[1, axis]:.4g}; move or scale it."
        )


def _affine(values: Any, matrix: np.ndarray, offset: np.ndarray) -> Any:
    if isinstance(values, torch.Tensor):
        return values @ values.new_tensor(matrix) + values.new_tensor(offset)
    return values @ matrix + offset


CUBE = Units()


def units_of(info: ValidationInfo) -> Units:
    return (info.context or {}).get("units", CUBE)


def _converted(convert: Any) -> AfterValidator:
    def validate(value: Any, info: ValidationInfo) -> Any:
        return convert(value, units) if (units := units_of(info)).is_si else value

    return AfterValidator(validate)


def _size(value: float, units: Units) -> float:
    if not 0 < value <= units.size:
        raise ValueError(f"must be above 0 and within the workspace's {units.size:g} m, not {value:g}")
    return value / units.size


def _turned(vector: Any, units: Units, factor: float = 1.0) -> tuple[float, ...]:
    return tuple((units.axes @ vector * factor).tolist())


def _point(point: Any, units: Units) -> tuple[float, ...]:
    units.check_inside("it", own := units.inward(np.array(point)))
    return tuple(own.clip(0, 1).tolist())


def _in_cube(point: tuple[float, ...]) -> tuple[float, ...]:
    CUBE.check_inside("it", np.array(point))
    return point


def _unit(q: tuple[float, ...]) -> tuple[float, ...]:
    if (norm := math.hypot(*q)) < 1e-6:
        raise ValueError("a zero quaternion is no rotation; write [1, 0, 0, 0] for none")
    # PlasticineLab starts its rolling pin at (.707, .707, 0, 0), so a length that close to one stays.
    return q if 0.999 <= norm <= 1 else tuple(value / norm for value in q)


Vector = tuple[float, float, float]
#: A length that fits in the world.
Size = Annotated[float, _converted(_size), Field(gt=0, le=1)]
Length = Annotated[float, _converted(lambda value, units: value / units.size)]
#: A size along each axis.
Sizes = Annotated[tuple[Size, Size, Size], _converted(lambda sizes, units: tuple(map(abs, _turned(sizes, units))))]
Shift = Annotated[Vector, _converted(lambda shift, units: _turned(shift, units, 1 / units.size))]
Acceleration = Annotated[Vector, _converted(lambda vector, units: _turned(vector, units, units.acceleration))]
Place = Annotated[Vector, _converted(lambda place, units: tuple(units.inward(np.array(place)).tolist()))]
#: A place inside the world.
Point = Annotated[Vector, _converted(_point), AfterValidator(_in_cube)]
#: (w, x, y, z), about the file's axes.
Turn = Annotated[tuple[float, float, float, float], AfterValidator(_unit)]
Quaternion = Annotated[Turn, _converted(lambda q, units: (q[0], *_turned(q[1:], units)))]
#: An angle about, or toward, the level axis that is not x.
Angle = Annotated[float, _converted(lambda angle, units: -angle if units.z_up else angle)]
