"""What a task file may say. docs/task-files.md is the reference."""

import functools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import (
    BeforeValidator,
    Field,
    SerializeAsAny,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..physics.material import PROPERTIES, SOFTEST, YIELD_STRAIN_LIMIT
from ..physics.on_tensors import apply
from ..physics.resolution import CELLS, Resolution
from ..physics.simulator import Simulator
from ..physics.tools import Tools, ToolState
from ..physics.units import CUBE, Acceleration, Length, Place, Point, Shift, Units, units_of
from ..rendering.camera import Camera
from ..support import limits
from .bodies import Body, Box, Cylinder, Ring, Rope, Sphere
from .from_files import MeshBody, Points, Scan
from .gripper import Placed
from .names import EPISODE_STEPS
from .probes import KEYPOINTS
from .sections import Section, beside_task_file, by_shape, check_keys, explain, keys_of, within

_BODIES = {body.__name__.lower(): body for body in (Box, Sphere, Cylinder, Ring, Rope, Points, Scan)} | {
    "mesh": MeshBody
}
MOST_SUBSTEPS = 400


class _Orbit(Section, extra="allow"):
    """A camera's keys that have units."""

    look_at: Place | None = None
    distance: Length | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        return check_keys(value, Camera.model_fields)


def _camera_keys(keys: Any, units: Units) -> Any:
    if not isinstance(keys, Mapping):
        return keys
    return _Orbit.model_validate(dict(keys), context={"units": units}).model_dump(exclude_unset=True)


def camera_for(own: Camera, camera: Camera | Mapping[str, Any] | None, units: Units) -> Camera:
    """A camera as given, or the task's own with some changes, which are in the task's units."""
    try:
        return camera if isinstance(camera, Camera) else own.moved(**_camera_keys(camera or {}, units))
    except ValidationError as error:
        raise ValueError(f"camera: {explain(error)}") from None


_Count = Annotated[int, BeforeValidator(lambda value: float(value) if isinstance(value, str) else value), Field(ge=1)]
_Bodies = Annotated[dict[str, Annotated[SerializeAsAny[Body], by_shape(_BODIES)]], Field(max_length=64)]


class Material(Section):
    youngs_modulus: Annotated[float, Field(gt=0)] = 5000.0
    poisson_ratio: Annotated[float, Field(ge=0, le=0.48)] = 0.2
    yield_stress: Annotated[float, Field(gt=0)] = 50.0

    @field_validator("youngs_modulus", "yield_stress")
    @classmethod
    def _in_the_cube(cls, value: float, info: ValidationInfo) -> float:
        units = units_of(info)
        if info.field_name == "youngs_modulus" and value * units.stress < SOFTEST:
            advice = "; or raise step_duration, or lower time_scale" * units.is_si
            raise ValueError(f"must be at least {math.ceil(SOFTEST / units.stress)}, not {value:g}{advice}")
        return value * units.stress

    @model_validator(mode="after")
    def _within_reach(self, info: ValidationInfo) -> "Material":
        unit = units_of(info).stress
        if self.yield_stress > (most := YIELD_STRAIN_LIMIT * self.youngs_modulus / (1 + self.poisson_ratio)):
            raise ValueError(
                f"yield_stress {self.yield_stress / unit:g} allows more elastic strain than the model holds; "
                f"at this youngs_modulus use at most {math.floor(most / unit)}"
            )
        return self

    def as_written(self, units: Units) -> dict[str, float]:
        return {name: value if name == "poisson_ratio" else value / units.stress for name, value in vars(self).items()}

    @property
    def stiffness(self) -> float:
        """What limits the time step."""
        return self.youngs_modulus / (1 - 2 * self.poisson_ratio)

    @property
    def values(self) -> list[float]:
        return [getattr(self, name) for name in PROPERTIES]


class PlacedTool(Placed):
    """A tool and where it starts."""

    position: Point

    @model_validator(mode="after")
    def _within_bounds(self) -> "PlacedTool":
        if not all(a <= b <= c for a, b, c in zip(self.tool.lower, self.position, self.tool.upper, strict=True)):
            raise ValueError("position is outside lower and upper; move it, or widen them")
        return self

    @property
    def state(self) -> tuple[float, ...]:
        return (*self.position, *self.quaternion, *self.tool.joints)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Signed, from each of its pieces (..., pieces) to points (..., 3)."""
        pose = self.tool.pose(np.array(self.state))
        return apply(lambda point: self.tool.piece_distances(pose, point), points)

    def as_written(self, copies: Mapping[str, str]) -> dict[str, Any]:
        return self._side_by_side(self.model_dump(context=copies))


class Stroke(Section):
    """One action, held for some steps."""

    steps: Annotated[_Count, Field(le=200)]
    action: tuple[Annotated[float, Field(ge=-1, le=1)], ...]


class Target(Section):
    """A recipe for the goal: shapes, the task's own bodies with some changes, the end state of some actions, or a file
    with a grid or a cloud."""

    bodies: _Bodies = Field(default_factory=dict)
    changes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    actions: Annotated[tuple[Stroke, ...], Field(max_length=200)] = ()
    file: Path | None = None

    _locate = field_validator("file")(beside_task_file)

    @model_validator(mode="after")
    def _one_recipe(self) -> "Target":
        if sum(map(bool, (self.bodies, self.changes, self.actions, self.file))) != 1:
            raise ValueError("give exactly one of bodies, changes, actions and file")
        return self


_Weight = Annotated[float, Field(ge=0)]


class Grip(Section):
    """The point `at` of a tool, in its own frame, should be at the mean of some keypoints plus `offset`."""

    tool: str
    keypoints: Annotated[tuple[Annotated[int, Field(ge=0, lt=KEYPOINTS)], ...], Field(min_length=1)]
    offset: Shift = (0.0, 0.0, 0.0)
    at: Shift = (0.0, 0.0, 0.0)


class Weights(Section):
    """Of each term of the loss. The defaults are PlasticineLab's."""

    density: _Weight = 10.0
    sdf: _Weight = 10.0
    contact: _Weight = 1.0
    keypoints: _Weight = 0.0
    grip: _Weight = 0.0
    shape: _Weight = 0.0


class World(Section):
    """All that the motion depends on, apart from the state."""

    cells: Annotated[_Count, Field(ge=16, le=128)] = CELLS
    #: By default the fewest that are stable.
    substeps: Annotated[_Count, Field(le=MOST_SUBSTEPS)] | None = None
    material: Material = Material()
    gravity: Acceleration = (0.0, -30.0, 0.0)
    floor_friction: Annotated[float, Field(ge=0)] = 1.5
    tools: Annotated[dict[str, PlacedTool], Field(max_length=16)]
    #: Those of its file. All the rest is in the simulator's.
    units: Annotated[Units, Field(repr=False, default=CUBE, validate_default=True)]

    @field_validator("units")
    @classmethod
    def _of_file(cls, _: Units, info: ValidationInfo) -> Units:
        return units_of(info)

    @field_validator("tools")
    @classmethod
    def _one_moves(cls, tools: dict[str, PlacedTool]) -> dict[str, PlacedTool]:
        if not any(placed.tool.action_scale for placed in tools.values()):
            raise ValueError("no tool can move; give one an action_scale")
        return tools

    def _materials(self) -> list[Material]:
        return [self.material]

    @model_validator(mode="after")
    def _stable(self) -> "World":
        stiffest = max(self._materials(), key=lambda material: material.stiffness)
        if (needed := Resolution.stable(self.cells, stiffest.stiffness).substeps) > MOST_SUBSTEPS:
            if self.units.is_si:
                raise ValueError(
                    f"a step of this material needs {needed} substeps, and {MOST_SUBSTEPS} are the most. Shorten "
                    "step_duration and each action_scale alike, use fewer cells, or raise time_scale"
                )
            nu, most = stiffest.poisson_ratio, Resolution(self.cells, MOST_SUBSTEPS).stiffest
            raise ValueError(
                f"youngs_modulus {stiffest.youngs_modulus:g} is too stiff for the shortest time step; "
                f"at poisson_ratio {nu:g} and {self.cells} cells use at most {math.floor(most * (1 - 2 * nu))}"
            )
        if self.substeps and self.substeps < needed:
            raise ValueError(
                f"substeps: {self.substeps} are too few for these cells and materials; use {needed} or more"
            )
        return self

    @property
    def resolution(self) -> Resolution:
        if self.substeps:
            return Resolution(self.cells, self.substeps)
        return Resolution.stable(self.cells, max(material.stiffness for material in self._materials()))

    def simulator(self, softness: float, dtype: torch.dtype, device: torch.device, **options: Any) -> Simulator:
        return Simulator(
            self.shapes,
            **self.material.model_dump(),
            gravity=self.gravity,
            floor_friction=self.floor_friction,
            softness=softness,
            dtype=dtype,
            device=device,
            resolution=self.resolution,
            **options,
        )

    def world_as_written(self, copies: Mapping[str, str] | None = None) -> dict[str, Any]:
        """The keys that `World` reads, in the simulator's units, for storing with data.

        Args:
            copies: the paths of the tools' mesh files, by their digests.
        """
        tools = {name: placed.as_written(copies or {}) for name, placed in self.tools.items()}
        resolution = {} if self.resolution == Resolution() else vars(self.resolution)
        return self.model_dump(include={"material", "gravity", "floor_friction"}) | {"tools": tools} | resolution

    def moves_like(self, other: "World") -> bool:
        """Whether one simulator serves both, which it does wherever their tools start."""
        mine, theirs = ((w.resolution, w.material, w.gravity, w.floor_friction, w.shapes) for w in (self, other))
        return mine == theirs

    @property
    def shapes(self) -> Tools:
        return Tools(placed.tool for placed in self.tools.values())

    def tool_states(self, tools: Any) -> dict[str, ToolState]:
        return {name: ToolState.of(own) for name, (_, own) in zip(self.tools, self.shapes.each(tools), strict=True)}

    @property
    def action_limits(self) -> np.ndarray:
        """What an env's action of this much does in full (action,): one, or in SI units each `action_scale`."""
        scales = np.abs([each for tool in self.shapes for each in tool.action_limits(self.units)])
        return (
            np.where(scales > 0, scales, min(scales[scales > 0], default=1))
            if self.units.is_si
            else np.ones(len(scales))
        )

    @property
    def friction(self) -> list[float]:
        """Of the floor, and then of each tool."""
        return [self.floor_friction, *(tool.friction for tool in self.shapes)]

    @property
    def tool_state(self) -> list[float]:
        return [value for placed in self.tools.values() for value in placed.state]


class Scene(World):
    """One variant of a task, or one draw from its ranges."""

    bodies: Annotated[_Bodies, Field(min_length=1)]
    #: The material weighs as much as this many of PlasticineLab's particles, which sets the reward's scale.
    reference_particles: Annotated[_Count, Field(le=limits.PARTICLES)] = 10_000
    n_particles: Annotated[_Count, Field(le=limits.PARTICLES)] = 8192
    softness: Annotated[float, Field(ge=0)] = 666.0
    episode_steps: Annotated[_Count, Field(le=limits.EPISODE_STEPS)] = EPISODE_STEPS
    target: Target | None = None
    #: An episode succeeds if its progress is above this.
    success: Annotated[float, Field(gt=0, lt=1)] = 0.8
    loss: Weights = Weights()
    grips: Annotated[tuple[Grip, ...], Field(max_length=64)] = ()
    camera: Annotated[Camera, BeforeValidator(lambda keys, info: _camera_keys(keys, units_of(info)))] = Camera()

    @property
    def volume(self) -> float:
        return sum(body.volume() for body in self.bodies.values())

    @functools.cached_property
    def materials(self) -> list[Material]:
        """Of each body."""
        own, context = self.material.as_written(self.units), {"units": self.units}
        return [
            within(f"bodies.{name}.material", Material, own | body.material, context)
            if body.material
            else self.material
            for name, body in self.bodies.items()
        ]

    def _materials(self) -> list[Material]:
        return self.materials

    @functools.cached_property
    def goal_bodies(self) -> dict[str, Body]:
        """The goal's shapes, if the target gives it by shapes."""
        if not (self.target and self.target.changes):
            return self.target.bodies if self.target else {}
        changes, bodies = _known("target.changes", self.target.changes, self.bodies), dict(self.bodies)
        for name, changed in changes.items():
            key, kind = f"target.changes.{name}", type(bodies[name])
            fields = _known(key, changed, set(keys_of(kind)) - {"file", "share", "material"})
            if self.units.is_si:
                fields = {field: _converted(key, kind, field, value, self.units) for field, value in fields.items()}
            bodies[name] = within(key, kind, bodies[name].model_dump() | fields)
        return bodies

    @model_validator(mode="after")
    def _consistent(self) -> "Scene":
        for index, stroke in enumerate(self.target.actions if self.target else ()):
            if len(stroke.action) != (size := self.shapes.action_size):
                raise ValueError(
                    f"target.actions.{index}.action has {len(stroke.action)} values; the tools take {size}"
                )
        for key, group in (("bodies", self.bodies), ("target.bodies", self.goal_bodies)):
            if len({body.share is None for body in group.values()}) > 1:
                raise ValueError(f"{key}: only some have a share; give one to all of them, or to none")
        _known("grips", dict.fromkeys(grip.tool.lower() for grip in self.grips), self.tools)
        if bool(self.grips) != bool(self.loss.grip):
            raise ValueError("grips and loss.grip go together; give both, or neither")
        return self


def _known(key: str, given: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
    try:
        return check_keys(given, sorted(known))
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _converted(key: str, kind: Any, name: str, value: Any, units: Units) -> Any:
    """One field of a body, from the file's units."""
    try:
        return _adapter(kind, name).validate_python(value, context={"units": units})
    except ValidationError as error:
        raise ValueError(f"{key}.{name}: {explain(error)}") from None


@functools.cache
def _adapter(kind: Any, name: str) -> TypeAdapter[Any]:
    return TypeAdapter(kind.model_fields[name].rebuild_annotation())
