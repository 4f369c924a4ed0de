"""What a task file may say. docs/task-files.md is the reference."""

import difflib
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel, BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from ..physics import tools as tool_shapes
from ..physics.constants import DT, DX
from ..physics.simulator import Simulator
from ..physics.tools import Point, Tool
from ..rendering.camera import Camera
from ..support import limits
from . import bodies as body_shapes
from .bodies import Body, Model, Vector, beside_task_file

#: The most E / (1 − 2ν). A lone particle is the first to go unstable, at (DX / DT)².
STIFFEST = 0.7 * (DX / DT) ** 2
SOFTEST = 500.0
#: The series in `physics.material` are exact up to this elastic strain.
YIELD_STRAIN_LIMIT = 0.3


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
        nu = self.poisson_ratio
        stiffest = STIFFEST * (1 - 2 * nu)
        if self.youngs_modulus > stiffest:
            raise ValueError(
                f"youngs_modulus {self.youngs_modulus:g} is too stiff for the time step; "
                f"at poisson_ratio {nu:g} use at most {math.floor(stiffest)}"
            )
        if self.yield_stress > (most := YIELD_STRAIN_LIMIT * self.youngs_modulus / (1 + nu)):
            raise ValueError(
                f"yield_stress {self.yield_stress:g} allows more elastic strain than the model holds; "
                f"at this youngs_modulus use at most {math.floor(most)}"
            )
        return self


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

    def as_written(self) -> dict[str, Any]:
        return {"shape": type(self.tool).__name__, **self.tool.model_dump(), **self.model_dump(exclude={"tool"})}


class Stroke(_Section):
    """One action, held for some steps."""

    steps: Annotated[_Count, Field(le=200)]
    action: tuple[Annotated[float, Field(ge=-1, le=1)], ...]


class Goal(_Section):
    """A recipe for the target: shapes, the end state of some actions, or a file with a grid or a cloud."""

    bodies: _Bodies = Field(default_factory=dict)
    actions: Annotated[tuple[Stroke, ...], Field(max_length=200)] = ()
    file: Path | None = None

    _locate = field_validator("file")(beside_task_file)

    @model_validator(mode="after")
    def _one_recipe(self) -> "Goal":
        if sum(map(bool, (self.bodies, self.actions, self.file))) != 1:
            raise ValueError("give exactly one of bodies, actions and file")
        return self


class World(_Section):
    """All that the motion depends on, apart from the state."""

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

    def simulator(self, softness: float, dtype: torch.dtype, device: torch.device) -> Simulator:
        return Simulator(
            [placed.tool for placed in self.tools.values()],
            **self.material.model_dump(),
            gravity=self.gravity,
            floor_friction=self.floor_friction,
            softness=softness,
            dtype=dtype,
            device=device,
        )

    def world_as_written(self) -> dict[str, Any]:
        """The keys of a task file that `World` reads, for storing with data."""
        tools = {name: placed.as_written() for name, placed in self.tools.items()}
        return self.model_dump(include={"material", "gravity", "floor_friction"}) | {"tools": tools}

    def moves_like(self, other: "World") -> bool:
        """Whether one simulator serves both, which it does wherever their tools start."""
        mine, theirs = (
            (world.material, world.gravity, world.floor_friction, [placed.tool for placed in world.tools.values()])
            for world in (self, other)
        )
        return mine == theirs

    @property
    def tool_state(self) -> list[float]:
        return [value for placed in self.tools.values() for value in placed.state]

    @property
    def action_size(self) -> int:
        return sum(len(placed.tool.action_scale) for placed in self.tools.values())


class Scene(World):
    """One variant of a task."""

    bodies: Annotated[_Bodies, Field(min_length=1)]
    #: The material weighs as much as this many of PlasticineLab's particles, which sets the reward's scale.
    reference_particles: Annotated[_Count, Field(le=limits.PARTICLES)] = 10_000
    target: Goal
    camera: Annotated[Camera, BeforeValidator(lambda value: check_keys(value, Camera.model_fields))] = Camera()

    @property
    def volume(self) -> float:
        return sum(body.volume() for body in self.bodies.values())

    @model_validator(mode="after")
    def _consistent(self) -> "Scene":
        for index, stroke in enumerate(self.target.actions):
            if len(stroke.action) != self.action_size:
                raise ValueError(
                    f"target.actions.{index}.action has {len(stroke.action)} values; the tools take {self.action_size}"
                )
        for key, group in (("bodies", self.bodies), ("target.bodies", self.target.bodies)):
            if len({body.share is None for body in group.values()}) > 1:
                raise ValueError(f"{key}: only some have a share; give one to all of them, or to none")
        return self
