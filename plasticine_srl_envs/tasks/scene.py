"""What a task file may say. docs/task-files.md is the reference."""

import difflib
import functools
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..physics import tools as tool_shapes
from ..physics.material import PROPERTIES, SOFTEST, YIELD_STRAIN_LIMIT
from ..physics.on_tensors import apply
from ..physics.resolution import CELLS, Resolution
from ..physics.simulator import Simulator
from ..physics.tools import Point, Tool, Tools, ToolState
from ..rendering.camera import Camera
from ..support import limits
from . import bodies as body_shapes
from .bodies import Body, Model, Vector, beside_task_file
from .names import EPISODE_STEPS
from .probes import KEYPOINTS

_MOST_SUBSTEPS = 400


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, 1)
    return f"did you mean '{close[0]}'?" if close else f"use one of {', '.join(choices)}"


def _by_shape(shapes: Mapping[str, type[BaseModel]], others: Iterable[str] = ()) -> BeforeValidator:
    """Build the class that the key `shape` names. `others` are further keys that may stand beside its own."""

    def build(value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, BaseModel):
            return value
        if not isinstance(value, dict) or "shape" not in value:
            raise ValueError(f"needs a 'shape' and its sizes; the shapes are {', '.join(shapes)}")
        fields = dict(value)
        name = str(fields.pop("shape")).lower().replace("_", "").replace(" ", "")
        if name not in shapes:
            raise ValueError(f"unknown shape '{value['shape']}'; {suggestion(name, shapes)}")
        check_keys(fields, [*shapes[name].model_fields, *others])
        return shapes[name].model_validate(fields, context=info.context)

    return BeforeValidator(build)


def check_keys(given: Any, known: Iterable[str]) -> Any:
    known = list(known)
    for key in given if isinstance(given, dict) else ():
        if key not in known:
            raise ValueError(f"unknown key '{key}'; {suggestion(key, known)}")
    return given


def explain(error: ValidationError) -> str:
    """The first fault, as one line: the key, and what to do."""
    fault = error.errors()[0]
    keys = [str(key) for index, key in enumerate(fault["loc"]) if (index, key) != (2, "tool")]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        message = "has too few values" if isinstance(fault["loc"][-1], int) else "is missing; add it"
        keys = keys[:-1] if isinstance(fault["loc"][-1], int) else keys
    elif fault["type"] in ("dict_type", "model_type"):
        message = "must be 'name: value' entries, not a list or a single value"
    elif fault["type"] == "tuple_type":
        message = "must be a list in brackets, such as [0.5, 0.1, 0.5]"
    elif fault["type"] != "value_error" and isinstance(fault["input"], str | int | float):
        message += f", not {fault['input']!r:.40}"
    return ": ".join(filter(None, [".".join(keys), message]))


def camera_for(own: Camera, camera: Camera | Mapping[str, Any] | None) -> Camera:
    """A camera as given, or the task's own with some changes."""
    try:
        return camera if isinstance(camera, Camera) else own.moved(**(camera or {}))
    except ValidationError as error:
        raise ValueError(f"camera: {explain(error)}") from None


class _Section(Model):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        return check_keys(value, cls.model_fields)


_Count = Annotated[int, BeforeValidator(lambda value: float(value) if isinstance(value, str) else value), Field(ge=1)]
_Bodies = Annotated[dict[str, Annotated[SerializeAsAny[Body], _by_shape(body_shapes.SHAPES)]], Field(max_length=64)]


class Material(_Section):
    youngs_modulus: Annotated[float, Field(ge=SOFTEST)] = 5000.0
    poisson_ratio: Annotated[float, Field(ge=0, le=0.48)] = 0.2
    yield_stress: Annotated[float, Field(gt=0)] = 50.0

    @model_validator(mode="after")
    def _within_reach(self) -> "Material":
        if self.yield_stress > (most := YIELD_STRAIN_LIMIT * self.youngs_modulus / (1 + self.poisson_ratio)):
            raise ValueError(
                f"yield_stress {self.yield_stress:g} allows more elastic strain than the model holds; "
                f"at this youngs_modulus use at most {math.floor(most)}"
            )
        return self

    @property
    def stiffness(self) -> float:
        """What limits the time step."""
        return self.youngs_modulus / (1 - 2 * self.poisson_ratio)

    @property
    def values(self) -> list[float]:
        return [getattr(self, name) for name in PROPERTIES]


class PlacedTool(Model):
    """A tool and where it starts. A file gives the keys of both side by side."""

    tool: Annotated[SerializeAsAny[Tool], _by_shape(tool_shapes.SHAPES, ["position", "quaternion"])]
    position: Point
    quaternion: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)

    @model_validator(mode="before")
    @classmethod
    def _separate(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        placement = {key: value[key] for key in ("position", "quaternion") if key in value}
        return placement | {"tool": {key: item for key, item in value.items() if key not in placement}}

    @field_validator("quaternion")
    @classmethod
    def _unit(cls, q: tuple[float, ...]) -> tuple[float, ...]:
        if (norm := math.hypot(*q)) < 1e-6:
            raise ValueError("a zero quaternion is no rotation; write [1, 0, 0, 0] for none")
        # PlasticineLab starts its rolling pin at (.707, .707, 0, 0), so a length that close to one stays.
        return q if 0.999 <= norm <= 1 else tuple(value / norm for value in q)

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

    def as_written(self) -> dict[str, Any]:
        return {"shape": type(self.tool).__name__, **self.tool.model_dump(), **self.model_dump(exclude={"tool"})}


class Stroke(_Section):
    """One action, held for some steps."""

    steps: Annotated[_Count, Field(le=200)]
    action: tuple[Annotated[float, Field(ge=-1, le=1)], ...]


class Target(_Section):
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


class Grip(_Section):
    """The point `at` of a tool, in its own frame, should be at the mean of some keypoints plus `offset`."""

    tool: str
    keypoints: Annotated[tuple[Annotated[int, Field(ge=0, lt=KEYPOINTS)], ...], Field(min_length=1)]
    offset: Vector = (0.0, 0.0, 0.0)
    at: Vector = (0.0, 0.0, 0.0)


class Weights(_Section):
    """Of each term of the loss. The defaults are PlasticineLab's."""

    density: _Weight = 10.0
    sdf: _Weight = 10.0
    contact: _Weight = 1.0
    keypoints: _Weight = 0.0
    grip: _Weight = 0.0


class World(_Section):
    """All that the motion depends on, apart from the state."""

    cells: Annotated[_Count, Field(ge=16, le=128)] = CELLS
    #: By default the fewest that are stable.
    substeps: Annotated[_Count, Field(le=_MOST_SUBSTEPS)] | None = None
    material: Material = Material()
    gravity: Vector = (0.0, -30.0, 0.0)
    floor_friction: Annotated[float, Field(ge=0)] = 1.5
    tools: Annotated[dict[str, PlacedTool], Field(max_length=16)]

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
        if (needed := Resolution.stable(self.cells, stiffest.stiffness).substeps) > _MOST_SUBSTEPS:
            nu, most = stiffest.poisson_ratio, Resolution(self.cells, _MOST_SUBSTEPS).stiffest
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

    def world_as_written(self) -> dict[str, Any]:
        """The keys of a task file that `World` reads, for storing with data."""
        tools = {name: placed.as_written() for name, placed in self.tools.items()}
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
    camera: Annotated[Camera, BeforeValidator(lambda value: check_keys(value, Camera.model_fields))] = Camera()

    @property
    def volume(self) -> float:
        return sum(body.volume() for body in self.bodies.values())

    @functools.cached_property
    def materials(self) -> list[Material]:
        """Of each body."""
        own = vars(self.material)
        return [
            _within(f"bodies.{name}.material", Material, own | body.material) if body.material else self.material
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
            fields = _known(key, changed, set(kind.model_fields) - {"file", "share", "material"})
            bodies[name] = _within(key, kind, bodies[name].model_dump() | fields)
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


def _within(key: str, kind: Any, fields: dict[str, Any]) -> Any:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ValueError(f"{key}: {explain(error)}") from None
