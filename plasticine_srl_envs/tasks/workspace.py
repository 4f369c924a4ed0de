"""A task file in SI units: its workspace, and how much faster than in life its tools are simulated."""

import dataclasses
import math
from typing import Annotated, Any, Literal

from pydantic import Field

from ..physics.material import SOFTEST
from ..physics.resolution import CELLS, Resolution
from ..physics.units import CUBE, Units, Vector
from . import thickness
from .scene import PlacedTool
from .sections import Model, Section, within

#: The most that inertia may add to the yield stress, as ρv² / σ at the fastest tool's speed, by scaling time.
INERTIA = 0.02
_GRAVITY = 9.81
#: Real goals overlap their starts, where PlasticineLab's terms say little of which way to push.
_LOSS = {"density": 0.3, "sdf": 0, "shape": 10}
#: Real plasticine, as Yang et al. fitted it (DPSI).
PLASTICINE = {"youngs_modulus": 211e3, "poisson_ratio": 0.44, "yield_stress": 11e3, "density": 1098.0}
_Positive = Annotated[float, Field(gt=0)]


class Workspace(Section):
    """A cube that stands on the table. `center` is the middle of its floor."""

    size: _Positive
    center: Vector = (0.0, 0.0, 0.0)
    up: Literal["y", "z"] = "z"
    step_duration: _Positive = 0.1
    #: How many times as fast as in life the tools are simulated.
    time_scale: Annotated[float, Field(ge=1)] | Literal["auto"] = "auto"


class _Material(Model, extra="ignore"):
    youngs_modulus: _Positive
    poisson_ratio: Annotated[float, Field(ge=0, le=0.48)]
    yield_stress: _Positive
    density: _Positive


def units_of_file(document: dict[str, Any], context: dict[str, Any]) -> Units:
    """From what a file says, with each range at its low end."""
    own = document.get("material", {})
    if "workspace" not in document:
        if isinstance(own, dict) and "density" in own:
            raise ValueError("material.density: is for a file in SI units; add a workspace")
        return CUBE
    space = within("workspace", Workspace, document["workspace"])
    materials = [within("material", _Material, PLASTICINE | own if isinstance(own, dict) else own)]
    for name, body in _entries(document, "bodies"):
        if isinstance(changes := body.get("material"), dict):
            materials.append(within(f"bodies.{name}.material", _Material, vars(materials[0]) | changes))
    units = Units(True, space.size, space.center, space.up == "z", materials[0].density, space.step_duration)
    if space.time_scale != "auto":
        return dataclasses.replace(units, time_scale=space.time_scale)
    tools = [
        within(f"tools.{name}", PlacedTool, each, context | {"units": units})
        for name, each in _entries(document, "tools")
    ]
    speed = max((thickness.reach(placed.tool) for placed in tools), default=0) * space.size / space.step_duration
    # Stresses fall with the square of the scale, in the simulator's units.
    squares = [INERTIA * min(each.yield_stress for each in materials) / (units.density * speed**2 or math.inf)]
    squares.append(min(each.youngs_modulus for each in materials) * units.stress / (2 * SOFTEST))
    # Once the substeps are as few as they can be, nothing more is gained.
    stiffness = max(each.youngs_modulus / (1 - 2 * each.poisson_ratio) for each in materials)
    squares.append(stiffness * units.stress / Resolution(CELLS).stiffest)
    return dataclasses.replace(units, time_scale=math.sqrt(max(1, min(squares))))


def _entries(document: dict[str, Any], key: str) -> list[tuple[str, dict[str, Any]]]:
    """Anything else is refused when the scene is read."""
    named = document.get(key)
    return [each for each in named.items() if isinstance(each[1], dict)] if isinstance(named, dict) else []


def with_defaults(document: dict[str, Any], units: Units) -> dict[str, Any]:
    """The document for `Scene`. In SI units it is of real plasticine on Earth, unless it says otherwise."""
    if not units.is_si:
        return document
    material = {key: value for key, value in (PLASTICINE | document.get("material", {})).items() if key != "density"}
    own = {key: value for key, value in document.items() if key != "workspace"}
    loss = _LOSS | loss if isinstance(loss := document.get("loss", {}), dict) else loss
    return {"gravity": (-_GRAVITY * units.axes[1]).tolist()} | own | {"material": material, "loss": loss}
