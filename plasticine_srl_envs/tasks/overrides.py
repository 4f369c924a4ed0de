"""What a caller of `Task.reset` may put in place of the task's own start, checked. Gradients pass through."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..physics.material import PROPERTIES, SOFTEST, YIELD_STRAIN_LIMIT
from ..physics.resolution import Resolution
from ..pointcloud.arrays import as_tensor
from . import thickness
from .scene import Scene
from .sections import check_keys
from .starts import Start

_FRICTIONS = ("floor_friction", "tool_friction")
#: Observations are float32, so a value read from one may lie this far past a bound that it sits on.
_ROUNDING = 1e-6


def batched(name: str, value: Any, batch: int, shape: tuple[int, ...]) -> Tensor:
    """With a first axis of one or of `batch`."""
    tensor = as_tensor(name, value)
    if tensor.shape not in (shape, (1, *shape), (batch, *shape)):
        hint = " The number of points is set by n_particles." if name == "points" else ""
        raise ValueError(f"{name} must have shape {shape} or {(batch, *shape)}, not {tuple(tensor.shape)}.{hint}")
    return tensor.reshape(-1, *shape)


def batch_of(points: Any, tools: Any, seeds: Sequence[Any], material: Any, goals: Sequence[Any]) -> int:
    """How many envs the arguments speak of."""

    def length(name: str, value: Any, axes_of_one: int) -> int:
        if isinstance(value, Mapping):
            return max((length(key, item, 0) for key, item in value.items()), default=1)
        return 1 if value is None or (tensor := as_tensor(name, value)).ndim <= axes_of_one else len(tensor)

    lists = [len(each) for each in seeds if isinstance(each, Sequence) or getattr(each, "ndim", 0) > 0]
    return max(
        length("points", points, 2), length("tools", tools, 1), length("material", material, 0), *lists, len(goals)
    )


def goals(goal: Any) -> Sequence[Any]:
    """One cloud, grid or file for all envs, or one for each; or none."""
    if goal is None:
        return []
    if isinstance(goal, list | tuple) and goal and (isinstance(goal[0], str | os.PathLike) or _axes(goal[0]) > 1):
        return goal if _axes(goal[0]) != 2 or len(goal[0][0]) == 3 else [goal]
    if isinstance(goal, np.ndarray | Tensor) and (goal.ndim == 4 or (goal.ndim == 3 and goal.shape[-1] == 3)):
        return list(goal)
    return [goal]


def _axes(value: Any) -> int:
    return 1 + _axes(value[0]) if isinstance(value, list | tuple) and value else getattr(value, "ndim", 0)


def points(value: Tensor, scene: Scene) -> Tensor:
    scene.units.check_inside("points", (own := scene.units.inward(value)).numpy(force=True))
    return own.clamp(*scene.resolution.bounds)


def tools(value: Tensor, scene: Scene) -> Tensor:
    """A tool that starts past one of its limits would jump there, so it is refused."""
    columns, units = [], scene.units
    value, rounding = units.tools_inward(value, scene.shapes), _ROUNDING / min(units.size, 1)
    for name, (position, quaternion, joints) in scene.tool_states(value).items():
        tool = scene.tools[name].tool
        units.check_inside(f"tools: the position of '{name}'", position.numpy(force=True))
        inside = position.clamp(value.new_tensor(tool.lower), value.new_tensor(tool.upper))
        if (inside - position).abs().max() > rounding:
            lower, upper = np.sort(units.outward(np.array([tool.lower, tool.upper])), 0).round(9).tolist()
            raise ValueError(f"tools: '{name}' is outside its bounds, lower {lower} and upper {upper}.")
        norm = quaternion.norm(dim=1, keepdim=True)
        if (norm < 1e-6).any():
            raise ValueError(f"tools: '{name}' has a zero quaternion; use (1, 0, 0, 0) for no rotation.")
        for gaps, (least, most) in zip(joints.T, tool.joint_limits, strict=True):
            if gaps.min() < least - rounding:
                raise ValueError(f"tools: '{name}' has a gap below its least, {units.length(least)}.")
            if gaps.max() > most + rounding:
                raise ValueError(f"tools: '{name}' has a gap above its most, {units.length(most)}.")
        columns += [position, quaternion / norm.where((norm < 0.999) | (norm > 1), 1), joints]
    return torch.cat(columns, 1)


def material(values: Any, start: Start, scene: Scene) -> Start:
    """Each value is a number or one for each env, or a dict of those by the names of bodies, or of tools."""
    if not isinstance(values, Mapping):
        raise ValueError(f"material must be a dict with some of {', '.join(PROPERTIES + _FRICTIONS)}.")
    columns, friction = list(start.material.unbind(-1)), start.friction
    surfaces = torch.arange(-1, len(scene.tools), device=friction.device)

    def changed(old: Tensor, key: str, owners: Tensor, names: list[str]) -> Tensor:
        """`owners` says which of the `names` each entry of `old` belongs to."""
        by_name = check_keys(dict(values[key]), names) if isinstance(values[key], Mapping) else {None: values[key]}
        for name, value in by_name.items():
            new = batched(f"material: {key}", value, start.batch, ()).to(old)[:, None]
            new = new * scene.units.stress if key in ("youngs_modulus", "yield_stress") else new
            old = new.where(owners >= 0 if name is None else owners == names.index(name), old)
        return old

    for key in check_keys(dict(values), PROPERTIES + _FRICTIONS):
        if key in PROPERTIES:
            index = PROPERTIES.index(key)
            columns[index] = changed(columns[index], key, start.bodies, list(scene.bodies))
        elif key == "tool_friction":
            friction = changed(friction, key, surfaces, list(scene.tools))
        else:
            friction = changed(friction, key, -1 - surfaces, ["floor"])
    properties = torch.stack(columns, -1)
    _check_material(properties.detach().double(), friction.detach(), scene.resolution, scene.units.stress)
    for name, placed in scene.tools.items() if "yield_stress" in values else ():
        thickness.check(name, placed.tool, scene.resolution, properties[..., -1].max().item(), scene.units)
    return start.replace(material=properties, friction=friction)


def _check_material(properties: Tensor, friction: Tensor, r: Resolution, unit: float) -> None:
    (modulus, ratio, stress), slack = properties.unbind(-1), 1 + _ROUNDING
    for fault, message in [
        (modulus < SOFTEST, f"youngs_modulus must be at least {SOFTEST / unit:g}"),
        ((ratio < 0) | (ratio > 0.48 * slack), "poisson_ratio must be from 0 to 0.48"),
        (stress <= 0, "yield_stress must be above zero"),
        (friction < 0, "friction must not be negative"),
        (
            stress * (1 + ratio) > YIELD_STRAIN_LIMIT * modulus * slack,
            f"yield_stress may be at most {YIELD_STRAIN_LIMIT} · youngs_modulus / (1 + poisson_ratio)",
        ),
    ]:
        if fault.any():
            raise ValueError(f"material: {message}.")
    if (stiffness := (modulus / (1 - 2 * ratio)).max().item()) > r.stiffest * slack:
        raise ValueError(
            f"material: youngs_modulus / (1 − 2 · poisson_ratio) is {stiffness / unit:.0f}, too stiff for this task's "
            f"time step, which allows {r.stiffest / unit:.0f}. "
            f"Give the task substeps={Resolution.stable(r.cells, stiffness).substeps}."
        )
