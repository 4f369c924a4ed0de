"""Rigid tools: their shapes, and how actions move them.

A new shape is a subclass with its dimensions and a `shape` method; its normals and all its
gradients follow from that.
"""

import itertools
import math
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from . import rotations
from .material import IDENTITY
from .resolution import Resolution
from .terms import Scalar, Tensor, absolute, array, clamp, length, maximum, minimum
from .units import CUBE, Point, Sizes, Units, units_of
from .units import Size as Size

#: Every tool class by the name that task files use: its own, in lower case.
SHAPES: dict[str, type["Tool"]] = {}


class ToolState(NamedTuple):
    """Where a tool is. The quaternion is (w, x, y, z). Chopsticks and a gripper have a joint, their gap."""

    position: Any
    quaternion: Any
    joints: Any

    @classmethod
    def of(cls, values: Any) -> "ToolState":
        """From the three side by side, along the last axis of an array or a tensor."""
        return cls(values[..., :3], values[..., 3:7], values[..., 7:])


class Pose(NamedTuple):
    """A tool's state with the quaternion spelt out as a matrix, which many points then share."""

    position: Tensor
    rotation: Tensor
    joints: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Pose":
        return cls(values[:3], values[3:12].reshape(3, 3), values[12:])


class Motion(NamedTuple):
    """How fast a tool moves and turns. A tool may put more values after these, for its own `velocity`."""

    velocity: Tensor
    spin: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Motion":
        return cls(values[:3], values[3:12].reshape(3, 3))

    def at(self, offset: Tensor) -> Tensor:
        """The velocity of the tool's point that lies this far from its position."""
        return self.velocity + self.spin @ offset


def _flat(parts: tuple[Tensor, ...]) -> Tensor:
    return array(value for part in parts for value in part.ravel())


class Tool(BaseModel):
    """All that is constant about a tool. Where it is belongs to the simulation's state."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    #: What an action of one does in a step: nothing (a fixed tool), translation, or that and rotation.
    action_scale: tuple[Annotated[float, Field(ge=-3.2, le=3.2)], ...] = ()
    friction: Annotated[float, Field(ge=0)] = 0.9
    lower: Point = (0.0, 0.0, 0.0)
    upper: Point = (1.0, 1.0, 1.0)
    #: Whether its action's triples are along x, y and z of a file that has z up.
    z_up: Annotated[bool, Field(repr=False)] = False

    action_sizes: ClassVar[tuple[int, ...]] = (0, 3, 6)
    #: Whether the first three values of its action move it along x, y and z.
    translates: ClassVar[bool] = True
    #: Which values of its action are lengths. The others are angles.
    lengths: ClassVar[tuple[int, ...]] = (0, 1, 2, 6)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        SHAPES[cls.__name__.lower()] = cls

    @model_validator(mode="before")
    @classmethod
    def _with_z_up(cls, fields: Any, info: ValidationInfo) -> Any:
        """The cube's z is then −y, so each bound takes its y from the other."""
        if not ((units := units_of(info)).z_up and isinstance(fields, dict)):
            return fields
        corners = units.corners.tolist()
        lower, upper = fields.get("lower", corners[0]), fields.get("upper", corners[1])
        if all(isinstance(each, list) and len(each) == 3 for each in (lower, upper)):
            lower, upper = [lower[0], upper[1], lower[2]], [upper[0], lower[1], upper[2]]
        return fields | {"lower": lower, "upper": upper, "z_up": True}

    @field_validator("action_scale")
    @classmethod
    def _in_the_cube(cls, scales: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        return tuple(np.divide(scales, cls._action_units(len(scales), units_of(info))).tolist())

    @classmethod
    def _action_units(cls, size: int, units: Units) -> list[float]:
        return [units.size if index in cls.lengths else 1.0 for index in range(size)]

    def action_limits(self, units: Units = CUBE) -> list[float]:
        """`action_scale` as the file has it."""
        return np.multiply(self.action_scale, self._action_units(len(self.action_scale), units)).tolist()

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
    def joint_limits(self) -> list[tuple[float, float]]:
        return [(start, math.inf) for start in self.joints]

    @property
    def state_size(self) -> int:
        return 7 + len(self.joints)

    @property
    def reach(self) -> float:
        """The most that its position moves along an axis in a step."""
        return max(map(abs, self.action_scale[:3]), default=0.0)

    @property
    def placement_sizes(self) -> tuple[int, int]:
        """Of its pose and of its motion."""
        return 12 + len(self.joints), 12

    def shape(self, p: Tensor) -> Scalar:
        """Signed distance to the point `p` (3,), in the tool's own frame."""
        raise NotImplementedError

    def pieces(self, p: Tensor, joints: Tensor) -> list[Scalar]:
        """Signed distances to the tool's rigid pieces."""
        return [self.shape(p)]

    def move(self, state: ToolState, delta: Tensor) -> ToolState:
        """The state after a substep whose scaled action is `delta`."""
        if len(delta) == 6:
            state = state._replace(quaternion=rotations.compose(rotations.small_turn(delta[3:]), state.quaternion))
        return self.translate(state, delta[:3])

    def delta(self, action: Tensor) -> Tensor:
        """What an action does in a step, along the cube's axes."""
        delta = action * array(self.action_scale)
        for y in range(1, min(len(delta), 6), 3) if self.z_up and self.translates else ():
            delta[y], delta[y + 1] = delta[y + 1], -delta[y]
        return delta

    def translate(self, state: ToolState, by: Tensor) -> ToolState:
        return state._replace(position=clamp(state.position + by, array(self.lower), array(self.upper)))

    # Kernels hold a state, a pose and a motion each as one row of numbers.

    def pose(self, state: Tensor) -> Tensor:
        position, quaternion, joints = ToolState.of(state)
        return _flat(Pose(position, rotations.matrix(quaternion), joints))

    def piece_distances(self, pose: Tensor, point: Tensor) -> list[Scalar]:
        position, rotation, joints = Pose.of(pose)
        return self.pieces((point - position) @ rotation, joints)

    def distance(self, pose: Tensor, point: Tensor) -> Scalar:
        """Signed distance to a point of the world."""
        nearest, *others = self.piece_distances(pose, point)
        for other in others:
            nearest = minimum(nearest, other)
        return nearest

    def velocity(self, pose: Tensor, motion: Tensor, point: Tensor) -> Tensor:
        """Of the tool at a point of the world. Joints add nothing, as in PlasticineLab."""
        return Motion.of(motion).at(point - Pose.of(pose).position)

    def advance(self, r: Resolution, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One substep: the next state, the pose before it, and the motion between them."""
        before = after = ToolState.of(state)
        if len(action):
            after = self.move(before, self.delta(clamp(action, -1, 1)) / r.substeps)
        spin = rotations.matrix(after.quaternion) @ rotations.matrix(before.quaternion).T - IDENTITY
        return _flat(after), self.pose(state), _flat(Motion(after.position - before.position, spin)) / r.dt


class Tools(tuple[Tool, ...]):
    """A world's tools. Their states stand side by side in this order, and so do their actions."""

    @property
    def state_size(self) -> int:
        return sum(tool.state_size for tool in self)

    @property
    def action_size(self) -> int:
        return sum(len(tool.action_scale) for tool in self)

    @property
    def movable(self) -> int:
        return sum(bool(tool.action_scale) for tool in self)

    def groups(self) -> list["Group"]:
        """Neighbours that differ in friction at most. A kernel loops over each group, so that it compiles once."""
        keys = [tool.model_copy(update={"friction": 0}) for tool in self]
        groups = (list(indices) for _, indices in itertools.groupby(range(len(self)), keys.__getitem__))
        return [Group(self[first], first, first + 1 + len(rest), Tools(self[:first])) for first, *rest in groups]

    def each(self, state: Any) -> list[tuple[Tool, Any]]:
        """Each tool, with its own part of the last axis of `state`."""
        ends = itertools.accumulate(tool.state_size for tool in self)
        return [(tool, state[..., end - tool.state_size : end]) for tool, end in zip(self, ends, strict=True)]


class Group(NamedTuple):
    """The tools from `start` up to `stop`, which are all like `tool`, and those that come `before` them."""

    tool: Tool
    start: int
    stop: int
    before: Tools

    def state(self, index: Any) -> tuple[Any, int]:
        """Where one of them has its part of the tools' state, and how long that is."""
        return self.before.state_size + (index - self.start) * self.tool.state_size, self.tool.state_size

    def action(self, index: Any) -> tuple[Any, int]:
        size = len(self.tool.action_scale)
        return self.before.action_size + (index - self.start) * size, size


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
    half_extents: Sizes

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

    def move(self, state: ToolState, delta: Tensor) -> ToolState:
        turned = rotations.compose(state.quaternion, rotations.small_turn(delta[3:6]))
        return self.translate(ToolState(state.position, turned, maximum(state.joints - delta[6:], self.gap)), delta[:3])


class RollingPin(Capsule):
    """A capsule that rolls without slipping. Action: roll, yaw, lift."""

    action_sizes = (0, 3)
    translates = False
    lengths = (2,)

    @property
    def reach(self) -> float:
        roll, _, lift = self.action_scale or (0, 0, 0)
        return max(abs(roll) * self.radius, abs(lift))

    def move(self, state: ToolState, delta: Tensor) -> ToolState:
        roll, yaw, lift = delta
        ahead = rotations.cross(array([0, 1, 0]), -rotations.matrix(state.quaternion)[:, 1]) * (self.radius * roll)
        rolled = rotations.compose(state.quaternion, rotations.small_turn([0, roll, 0]))
        turned = rotations.compose(rotations.small_turn([0, -yaw, 0]), rolled)
        return self.translate(state._replace(quaternion=turned), array([ahead[0], lift, ahead[2]]))
