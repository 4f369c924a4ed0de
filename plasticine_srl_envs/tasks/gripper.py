"""A parallel gripper, whose fingers may have the shape of any tool."""

from typing import Annotated, Any

from pydantic import Field, SerializeAsAny, model_serializer, model_validator

from ..physics import rotations
from ..physics.resolution import Resolution
from ..physics.terms import Scalar, Tensor, array, clamp, where
from ..physics.tools import SHAPES, Pose, Tool, ToolState
from ..physics.units import Length, Quaternion, Shift, Size
from .sections import Model, by_shape


class Placed(Model):
    """A tool's shape and where it is. A file gives the keys of both side by side."""

    tool: Annotated[SerializeAsAny[Tool], by_shape(SHAPES, ["position", "quaternion"])]
    position: Shift = (0.0, 0.0, 0.0)
    quaternion: Quaternion = (1.0, 0.0, 0.0, 0.0)

    @model_validator(mode="before")
    @classmethod
    def _separate(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        placement = {key: value[key] for key in ("position", "quaternion") if key in value}
        return placement | {"tool": {key: item for key, item in value.items() if key not in placement}}

    def _side_by_side(self, dumped: dict[str, Any]) -> dict[str, Any]:
        return {"shape": type(self.tool).__name__, **dumped.pop("tool", {}), **dumped}


class Finger(Placed):
    """Placed in the frame of its jaw."""

    def __hash__(self) -> int:
        return hash((self.tool, self.position, self.quaternion))

    @model_serializer(mode="wrap")
    def _as_written(self, dump: Any) -> dict[str, Any]:
        return self._side_by_side(dump(self))

    @model_validator(mode="after")
    def _rigid(self) -> "Finger":
        if self.tool.action_scale or self.tool.joints or "friction" in self.tool.model_dump(exclude_defaults=True):
            raise ValueError("a finger is only a rigid shape; give action_scale and friction to the gripper")
        return self

    def distance(self, p: Tensor) -> Scalar:
        return self.tool.shape((p - array(self.position)) @ rotations.matrix(array(self.quaternion)))


class Gripper(Tool):
    """Two jaws, `gap` apart along its own x. Action: translation, rotation about the world's axes, closing."""

    #: At −x and at +x. If there is one, the other is the same, turned half about the upright axis.
    fingers: Annotated[tuple[Finger, ...], Field(min_length=1, max_length=2)]
    #: At the start, at the least and at the most.
    gap: Size
    least_gap: Annotated[Length, Field(ge=0)] = 0.0
    most_gap: Size = 1.0

    action_sizes = (0, 7)

    @model_validator(mode="after")
    def _within_limits(self) -> "Gripper":
        if not self.least_gap <= self.gap <= self.most_gap:
            raise ValueError("gap must lie from least_gap to most_gap")
        return self

    @property
    def joints(self) -> tuple[float, ...]:
        return (self.gap,)

    @property
    def joint_limits(self) -> list[tuple[float, float]]:
        return [(self.least_gap, self.most_gap)]

    @property
    def placement_sizes(self) -> tuple[int, int]:
        return 13, 13

    def pieces(self, p: Tensor, joints: Tensor) -> list[Scalar]:
        half = array([joints[0] / 2, 0, 0])
        turn = array([1, 1, 1] if len(self.fingers) == 2 else [-1, 1, -1])
        return [self.fingers[0].distance(p + half), self.fingers[-1].distance((p - half) * turn)]

    def move(self, state: ToolState, delta: Tensor) -> ToolState:
        gap = clamp(state.joints - delta[6:], self.least_gap, self.most_gap)
        return super().move(state._replace(joints=gap), delta[:6])

    def advance(self, r: Resolution, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Its motion ends with how fast it opens, since here the fingers push as they close."""
        after, pose, motion = super().advance(r, state, action)
        return after, pose, array([*motion, (after[7] - state[7]) / r.dt])

    def velocity(self, pose: Tensor, motion: Tensor, point: Tensor) -> Tensor:
        first, second = self.piece_distances(pose, point)
        opening = where(first < second, -0.5, 0.5) * motion[12]
        return super().velocity(pose, motion, point) + Pose.of(pose).rotation[:, 0] * opening
