"""Rigid tools: their shapes, and how actions move them.

A tool's state is its position, its quaternion (w, x, y, z) and then its joints, if it has any.
A new shape is a subclass with its dimensions and a `shape` method; its normals and all its
gradients follow from that.
"""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from . import rotations
from .constants import DT, SUBSTEPS
from .material import IDENTITY
from .terms import Scalar, Tensor, absolute, array, clamp, length, maximum, minimum

Size = Annotated[float, Field(gt=0, le=1)]
Coordinate = Annotated[float, Field(ge=0, le=1)]
Point = tuple[Coordinate, Coordinate, Coordinate]

#: Every tool class by the name that task files use: its own, in lower case.
SHAPES: dict[str, type["Tool"]] = {}


class Tool(BaseModel):
    """All that is constant about a tool. Where it is belongs to the simulation's state."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: What an action of one does in a step: nothing (a fixed tool), translation, or that and rotation.
    action_scale: tuple[Annotated[float, Field(ge=-3.2, le=3.2)], ...] = ()
    friction: Annotated[float, Field(ge=0)] = 0.9
    lower: Point = (0.0, 0.0, 0.0)
    upper: Point = (1.0, 1.0, 1.0)

    action_sizes: ClassVar[tuple[int, ...]] = (0, 3, 6)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        SHAPES[cls.__name__.lower()] = cls

    @model_validator(mode="after")
    def _check(self) -> "Tool":
        if len(self.action_scale) not in self.action_sizes:
            sizes = " or ".join(map(str, self.action_sizes))
            raise ValueError(f"action_scale has {len(self.action_scale)} values; give this tool {sizes}")
        if any(low > high for low, high in zip(self.lower, self.upper, strict=True)):
            raise ValueError("lower is above upper; swap them")
        return self

    @property
    def joints(self) -> tuple[float, ...]:
        """The joints' values at the start."""
        return ()

    @property
    def state_size(self) -> int:
        return 7 + len(self.joints)

    def shape(self, p: Tensor) -> Scalar:
        """Signed distance to the point `p` (3,), in the tool's own frame."""
        raise NotImplementedError

    def pieces(self, p: Tensor, joints: Tensor) -> list[Scalar]:
        """Signed distances to the tool's rigid pieces."""
        return [self.shape(p)]

    def move(self, state: Tensor, delta: Tensor) -> Tensor:
        """The state after a substep whose scaled action is `delta`."""
        turned = rotations.compose(rotations.small_turn(delta[3:]), state[3:]) if len(delta) == 6 else state[3:]
        return array([*self.translate(state, delta[:3]), *turned])

    def translate(self, state: Tensor, by: Tensor) -> Tensor:
        return clamp(state[:3] + by, array(self.lower), array(self.upper))

    # A *pose* is a state with the quaternion spelt out as a matrix, which many points then share.

    def pose(self, state: Tensor) -> Tensor:
        return array([*state[:3], *rotations.matrix(state[3:7]).ravel(), *state[7:]])

    def piece_distances(self, pose: Tensor, point: Tensor) -> list[Scalar]:
        return self.pieces((point - pose[:3]) @ pose[3:12].reshape(3, 3), pose[12:])

    def distance(self, pose: Tensor, point: Tensor) -> Scalar:
        """Signed distance to a point of the world."""
        nearest, *others = self.piece_distances(pose, point)
        for other in others:
            nearest = minimum(nearest, other)
        return nearest

    def advance(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One substep: the next state, the pose before it, and the motion between them.

        The motion (12,) is a velocity v and a matrix M: the tool's point at x moves at v + M (x − position).
        Joints are no part of it, as in PlasticineLab.
        """
        moved = self.move(state, clamp(action, -1, 1) * array(self.action_scale) / SUBSTEPS) if len(action) else state
        spin = rotations.matrix(moved[3:7]) @ rotations.matrix(state[3:7]).T - IDENTITY
        return moved, self.pose(state), array([*(moved[:3] - state[:3]), *spin.ravel()]) / DT


def _extrusion(excess: Tensor) -> Scalar:
    """Signed distance to an intersection of perpendicular slabs, from the distance to each."""
    deepest = excess[0]
    for other in excess[1:]:
        deepest = maximum(deepest, other)
    return minimum(deepest, 0) + length(maximum(excess, 0))


class Sphere(Tool):
    radius: Size

    def shape(self, p: Tensor) -> Scalar:
        return length(p) - self.radius


class Capsule(Tool):
    """A centred segment along y, with a radius."""

    length: Size
    radius: Size

    def shape(self, p: Tensor) -> Scalar:
        return length(array([p[0], p[1] - clamp(p[1], -self.length / 2, self.length / 2), p[2]])) - self.radius


class Torus(Tool):
    """A ring in the xz plane."""

    ring_radius: Size
    radius: Size

    def shape(self, p: Tensor) -> Scalar:
        return length(array([length(p[::2]) - self.ring_radius, p[1]])) - self.radius


class Cylinder(Tool):
    """Along y."""

    radius: Size
    half_height: Size

    def shape(self, p: Tensor) -> Scalar:
        return _extrusion(array([length(p[::2]) - self.radius, absolute(p[1]) - self.half_height]))


class Box(Tool):
    half_extents: tuple[Size, Size, Size]

    def shape(self, p: Tensor) -> Scalar:
        return _extrusion(absolute(p) - array(self.half_extents))


class Chopsticks(Capsule):
    """Two capsules that hang from the tool's position. Action: translation, rotation in its own frame, closing."""

    #: Between the sticks' axes, at the start and at the least.
    gap: Size

    action_sizes = (0, 7)

    @property
    def joints(self) -> tuple[float, ...]:
        return (self.gap,)

    def pieces(self, p: Tensor, joints: Tensor) -> list[Scalar]:
        return [self.shape(p - array([side * joints[0], -self.length / 2, 0])) for side in (0.5, -0.5)]

    def move(self, state: Tensor, delta: Tensor) -> Tensor:
        turned = rotations.compose(state[3:7], rotations.small_turn(delta[3:6]))
        return array([*self.translate(state, delta[:3]), *turned, maximum(state[7] - delta[6], self.gap)])


class RollingPin(Capsule):
    """A capsule that rolls without slipping. Action: roll, yaw, lift."""

    action_sizes = (0, 3)

    def move(self, state: Tensor, delta: Tensor) -> Tensor:
        roll, yaw, lift = delta
        ahead = rotations.cross(array([0, 1, 0]), -rotations.matrix(state[3:])[:, 1]) * (self.radius * roll)
        rolled = rotations.compose(state[3:], rotations.small_turn([0, roll, 0]))
        turned = rotations.compose(rotations.small_turn([0, -yaw, 0]), rolled)
        return array([*self.translate(state, array([ahead[0], lift, ahead[2]])), *turned])
