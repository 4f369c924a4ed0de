"""Ray-traced frames: a shaded surface, soft shadows, the tools, and the target as a ghost."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import taichi as ti
import torch

from ..physics.compiler import runtime
from ..physics.compiler.lanes import Value, inline
from ..physics.footprints import Footprint
from ..physics.simulator import Simulator
from ..physics.tools import Tool
from . import rays, volumes
from .camera import Camera
from .rays import MISS, least, most, square, triple

#: The depth of a pixel that shows nothing nearer.
FAR = 10.0

_LIGHT = (-0.40, 0.84, 0.3666)
_CLAY, _GHOST = (0.90, 0.27, 0.10), (0.06, 0.52, 0.42)
_MOVABLE, _FIXED = (0.10, 0.22, 0.62), (0.52, 0.54, 0.58)
_FLOOR, _BEYOND = (0.86, 0.85, 0.82), (0.96, 0.96, 0.96)
#: Pixels whose colour differs by this much from a neighbour's are traced again, four times.
_EDGE = 0.2


class Frame(NamedTuple):
    """`color` is (height, width, 3) in uint8. `depth` is along the camera's axis; the ghost has none."""

    color: np.ndarray
    depth: np.ndarray


def _tool_color(tool: Tool) -> tuple[float, ...]:
    return _MOVABLE if tool.action_scale else _FIXED


@inline
def _lit(tools: Sequence[Tool], a: Mapping[str, Any], point: Value, normal: Value) -> Value:
    """How much of the light reaches a point of a surface."""
    light = ti.Vector(_LIGHT)
    facing = ti.max(normal.dot(light), 0.0)
    if facing > 0:
        _, _, clearance = rays.trace_tools(tools, a["rows"], 0, point + 0.003 * normal, light, MISS)
        voxel = a["clay_frame"][6]
        _, cover = volumes.trace(a["clay"], a["clay_frame"], point + voxel * (normal + light), light, 1 / light, MISS)
        facing *= clearance * (1 - ti.math.smoothstep(0.35, 1.0, cover))
    return facing


@inline
def _shade(tools: Sequence[Tool], a: Mapping[str, Any], direction: Value) -> Value:
    """The colour along a ray, ready for display, and how far the ray goes."""
    eye, reciprocal = triple(a["camera"], 0), rays.inverse(direction)
    floor = ti.select(direction[1] < -1e-6 and eye[1] > 0, ti.min(-eye[1] / direction[1], MISS), MISS)
    distance, tool, _ = rays.trace_tools(tools, a["rows"], 0, eye, direction, floor)
    clay, _ = volumes.trace(a["clay"], a["clay_frame"], eye, direction, reciprocal, distance)
    distance = ti.min(distance, clay)
    point, normal, gloss = eye + distance * direction, ti.Vector([0.0, 1.0, 0.0]), 0.0

    outside = ti.max(ti.abs(point[0] - 0.5), ti.abs(point[2] - 0.5)) > 0.5
    tile = (int(point[0] * 10) + int(point[2] * 10)) & 1
    color = ti.select(outside, ti.Vector(_BEYOND), ti.Vector(_FLOOR) * (1 - 0.045 * tile))
    if clay < MISS:
        normal, color, gloss = volumes.normal(a["clay"], a["clay_frame"], point), ti.Vector(_CLAY), 0.12
    else:
        for index, shape in ti.static(enumerate(tools)):
            if tool == index:
                normal = ti.Vector(rays.tool_normal(shape, a["rows"], index, point)).normalized(1e-9)
                color, gloss = ti.Vector(_tool_color(shape)), 0.35
    if distance < MISS:
        sun = _lit(tools, a, point, normal)
        facing = square(square(most(normal.dot((ti.Vector(_LIGHT) - direction).normalized()), 0.0)))
        shine = gloss * sun * square(square(square(facing)))
        color = color * (0.30 + 0.14 * normal[1] + 0.10 * ti.abs(normal.dot(direction)) + 0.6 * sun) + shine

    ghost, _ = volumes.trace(a["ghost"], a["ghost_frame"], eye, direction, reciprocal, distance - 0.008)
    if ghost < MISS:  # It fades out where the material has reached it.
        rim = 1 - ti.abs(volumes.normal(a["ghost"], a["ghost_frame"], eye + ghost * direction).dot(direction))
        color = ti.math.mix(
            color, ti.Vector(_GHOST), (0.26 + 0.45 * rim * rim) * ti.math.smoothstep(0.008, 0.025, distance - ghost)
        )
    return ti.sqrt(least(color, 1.0)), distance


@inline
def _on_edge(a: Mapping[str, Any], row: Value, column: Value) -> Value:
    here, contrast = triple(a["draft"], 3 * (row * a["width"] + column)), 0.0
    for down, right in ti.static([(-1, 0), (1, 0), (0, -1), (0, 1)]):
        other = ti.math.clamp(row + down, 0, a["height"] - 1) * a["width"] + ti.math.clamp(
            column + right, 0, a["width"] - 1
        )
        contrast = most(contrast, ti.abs(triple(a["draft"], 3 * other) - here).sum())
    return contrast > _EDGE


@functools.cache
def _kernel(tools: tuple[Tool, ...]) -> runtime.Kernel:
    """Launched twice: for a draft with one ray a pixel, and then to finish it."""

    @inline
    def body(a: Mapping[str, Any]) -> None:
        rays.fill_tool_rows(tools, a["state"], a["rows"], 0)
        ti.loop_config(block_dim=256)
        for pixel in range(a["width"] * a["height"]):
            row = ti.raw_div(pixel, a["width"])
            column, samples, color = pixel - row * a["width"], 1, ti.Vector([0.0, 0.0, 0.0])
            if a["finish"]:
                samples, color = 4 * ti.select(_on_edge(a, row, column), 1, 0), triple(a["draft"], 3 * pixel)
            for i in range(samples):
                u, v = (
                    column + 0.5 + a["finish"] * (i * 0.25 - 0.375),
                    row + 0.5 + a["finish"] * (i * 2 % 5 * 0.2 - 0.4),
                )
                direction = rays.pixel_ray(a["camera"], u, v)
                shade, distance = _shade(tools, a, direction)
                color += shade
                if not a["finish"]:
                    a["depth"][pixel] = ti.min(distance * direction.dot(triple(a["camera"], 9)), FAR)
            for channel in ti.static(range(3)):
                if a["finish"]:
                    a["color"][3 * pixel + channel] = ti.cast(255 * color[channel] / (1 + samples) + 0.5, ti.u8)
                else:
                    a["draft"][3 * pixel + channel] = color[channel]

    floats = ("camera", "state", "rows", "clay", "clay_frame", "ghost", "ghost_frame", "draft", "depth")
    return runtime.Kernel(
        body, dict.fromkeys(floats, ti.f32) | {"color": ti.u8}, ["width", "height", "finish"], simd=False
    )


@functools.lru_cache(16)
def _ghost(goal: Footprint | None, device: torch.device) -> volumes.Volume:
    if goal is None:
        return volumes.Volume.of(torch.zeros(2, 2, 2, dtype=torch.float32, device=device), np.zeros(3), 1e-3)
    return volumes.from_grid(goal.mass, device)


def draw(
    simulator: Simulator, points: torch.Tensor, tools: torch.Tensor, camera: Camera, goal: Footprint | None = None
) -> Frame:
    """One world: points (n, 3) and its tools' state (k,), with the goal as a ghost."""
    device, ghost = simulator.device, _ghost(goal, simulator.device)
    empty = functools.partial(torch.empty, dtype=torch.float32, device=device)
    size, clay = (camera.height, camera.width), volumes.from_points(points.to(device))
    color, depth = empty(*size, 3, dtype=torch.uint8), empty(size)
    arguments = {
        "camera": rays.camera_row(camera).to(device),
        "state": tools.detach().to(device, torch.float32).contiguous(),
        "rows": empty(len(simulator.tools), rays.TOOL_ROW),
        "clay": clay.values,
        "clay_frame": clay.frame,
        "ghost": ghost.values,
        "ghost_frame": ghost.frame,
        "draft": empty(*size, 3),
        "depth": depth,
        "color": color,
    }
    with runtime.exclusive():
        for finish in (0, 1):
            integers = {"width": camera.width, "height": camera.height, "finish": finish}
            _kernel(simulator.tools).launch(device, {}, {**arguments, **integers})
    return Frame(color.cpu().numpy(), depth.cpu().numpy())
