"""Ray-traced frames: a shaded surface, soft shadows, the tools, and the target as a ghost.

A first pass traces a coarse lattice of pixels. Each further pass halves its stride, and traces only where the colours
around differ. A last pass smooths the edges.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import taichi as ti
import torch

from ..physics.compiler import runtime
from ..physics.compiler.lanes import Value, inline
from ..physics.footprints import Footprint
from ..physics.simulator import Simulator
from ..physics.tools import Tool, Tools
from . import rays, volumes
from .camera import Camera
from .rays import MISS, least, most, square, triple

#: The depth of a pixel that shows nothing nearer.
FAR = 10.0

_LIGHT = (-0.40, 0.84, 0.3666)
_CLAY, _GHOST = (0.90, 0.27, 0.10), (0.06, 0.52, 0.42)
_MOVABLE, _FIXED = (0.10, 0.22, 0.62), (0.52, 0.54, 0.58)
_FLOOR, _BEYOND = (0.86, 0.85, 0.82), (0.96, 0.96, 0.96)
_TRACE, _REFINE, _FINISH = range(3)
#: Threads share a row in so many pieces.
_PIECES = 32
#: The first pass's rays lie at most this far apart where the camera looks, so that no tool slips between them.
_DETAIL = 0.01
#: Colours that differ by less than the first are blended. A pixel that differs from a neighbour by more than the
#: second is traced three more times.
_SMOOTH, _EDGE = 0.05, 0.2


def _tool_color(tool: Tool) -> tuple[float, ...]:
    return _MOVABLE if tool.action_scale else _FIXED


@inline
def _lit(tools: Tools, a: Mapping[str, Any], point: Value, normal: Value) -> Value:
    """How much of the light reaches a point of a surface."""
    light = ti.Vector(_LIGHT)
    facing = ti.max(normal.dot(light), 0.0)
    if facing > 0:
        _, _, clearance = rays.trace_tools(tools, a["tools"], 0, point + 0.003 * normal, light, MISS)
        voxel = a["clay_frame"][6]
        _, cover = volumes.trace(a["clay"], a["clay_frame"], point + voxel * (normal + light), light, 1 / light, MISS)
        facing *= clearance * (1 - ti.math.smoothstep(0.35, 1.0, cover))
    return facing


@inline
def _shade(tools: Tools, a: Mapping[str, Any], direction: Value) -> Value:
    """The colour along a ray, ready for display, and how far the ray goes."""
    eye, reciprocal = triple(a["camera"], 0), rays.inverse(direction)
    floor = ti.select(direction[1] < -1e-6 and eye[1] > 0, ti.min(-eye[1] / direction[1], MISS), MISS)
    distance, tool, _ = rays.trace_tools(tools, a["tools"], 0, eye, direction, floor)
    clay, _ = volumes.trace(a["clay"], a["clay_frame"], eye, direction, reciprocal, distance)
    distance = ti.min(distance, clay)
    point, normal, gloss = eye + distance * direction, ti.Vector([0.0, 1.0, 0.0]), 0.0

    outside = ti.max(ti.abs(point[0] - 0.5), ti.abs(point[2] - 0.5)) > 0.5
    tile = (int(point[0] * 10) + int(point[2] * 10)) & 1
    color = ti.select(outside, ti.Vector(_BEYOND), ti.Vector(_FLOOR) * (1 - 0.045 * tile))
    if clay < MISS:
        normal, color, gloss = volumes.normal(a["clay"], a["clay_frame"], point), ti.Vector(_CLAY), 0.12
    else:
        for shape, start, stop, __ in ti.static(tools.groups()):
            if start <= tool < stop:
                normal = ti.Vector(rays.tool_normal(shape, a["tools"], tool, point)).normalized(1e-9)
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
def _drafted(a: Mapping[str, Any], row: Value, column: Value) -> Value:
    return triple(a["draft"], 3 * (row * a["pitch"] + column))


@inline
def _between(a: Mapping[str, Any], row: Value, column: Value) -> Value:
    """The mean colour of the nearest pixels of the pass before, and whether they differ too much to use it."""
    down, right = row & a["stride"], column & a["stride"]
    p, q, r, s = [_drafted(a, row + i * down, column + j * right) for i, j in [(-1, -1), (-1, 1), (1, -1), (1, 1)]]
    spread = most(most(p, q), most(r, s)) - least(least(p, q), least(r, s))
    return (p + q + r + s) * 0.25, spread.sum() > _SMOOTH


@inline
def _on_edge(a: Mapping[str, Any], row: Value, column: Value) -> Value:
    """The pixel's colour, and whether it lies on an edge."""
    here, contrast = _drafted(a, row, column), 0.0
    for down, right in ti.static([(-1, 0), (1, 0), (0, -1), (0, 1)]):
        contrast = most(contrast, ti.abs(_drafted(a, most(row + down, 0), most(column + right, 0)) - here).sum())
    return here, contrast > _EDGE


@inline
def _pixel(tools: Tools, a: Mapping[str, Any], row: Value, column: Value) -> None:
    color, needed, finish = ti.Vector([0.0, 0.0, 0.0]), True, a["purpose"] == _FINISH
    if a["purpose"] == _REFINE:
        color, needed = _between(a, row, column)
    elif finish:
        color, needed = _on_edge(a, row, column)
    pixel, samples = row * a["pitch"] + column, ti.select(needed, ti.select(finish, 3, 1), 0)
    for i in range(samples):
        right, down = ti.select(finish, ti.Vector([i * 0.35 - 0.35, i * 2 % 3 * 0.35 - 0.35]), 0.0)
        direction = rays.pixel_ray(a["camera"], column + 0.5 + right, row + 0.5 + down)
        shade, distance = _shade(tools, a, direction)
        color = ti.select(finish, color + (shade - color) / (2 + i), shade)
        a["depth"][pixel] = ti.min(distance * direction.dot(triple(a["camera"], 9)), FAR)
    for channel in ti.static(range(3)):
        if finish:
            a["color"][3 * (row * a["columns"] + column) + channel] = ti.cast(255 * color[channel] + 0.5, ti.u8)
        else:
            a["draft"][3 * pixel + channel] = color[channel]


@functools.cache
def _kernel(tools: Tools) -> runtime.Kernel:
    """One pass, over so many `rows` and `columns` of pixels that lie a `stride` apart."""

    @inline
    def body(a: Mapping[str, Any]) -> None:
        rays.fill_tool_rows(tools, a["state"], a["tools"], 0)
        ti.loop_config(block_dim=32)
        for index in range(a["rows"] * _PIECES):
            row, piece = index // _PIECES, index % _PIECES
            for column in range(piece * a["columns"] // _PIECES, (piece + 1) * a["columns"] // _PIECES):
                if a["purpose"] != _REFINE or (row | column) & 1:
                    _pixel(tools, a, row * a["stride"], column * a["stride"])

    floats = ("camera", "state", "tools", "clay", "clay_frame", "ghost", "ghost_frame", "draft", "depth")
    integers = ["purpose", "stride", "rows", "columns", "pitch"]
    return runtime.Kernel(body, dict.fromkeys(floats, ti.f32) | {"color": ti.u8}, integers, simd=False)


@functools.lru_cache(16)
def _ghost(goal: Footprint | None, device: torch.device) -> volumes.Volume:
    if goal is None:
        return volumes.Volume.of(torch.zeros(2, 2, 2, dtype=torch.float32, device=device), np.zeros(3), 1e-3)
    return volumes.from_grid(goal.mass, device)


def draw(
    simulator: Simulator,
    points: torch.Tensor,
    tools: torch.Tensor,
    camera: Camera,
    goal: Footprint | None = None,
    depth: bool = False,
) -> np.ndarray:
    """One world: points (n, 3) and its tools' state (k,), with the goal as a ghost.

    Gives colours (height, width, 3) in uint8, or each pixel's depth along the camera's axis. The ghost has none.
    """
    device, ghost = simulator.device, _ghost(None if depth else goal, simulator.device)
    empty = functools.partial(torch.empty, dtype=torch.float32, device=device)
    strides = [each for each in (4, 2) if each < _DETAIL * camera.focal_length / camera.distance and not depth] + [1]
    height, width = (-(-size // strides[0]) * strides[0] for size in (camera.height, camera.width))
    clay = volumes.from_points(points.to(device))
    arguments = {
        "camera": rays.camera_row(camera).to(device),
        "state": tools.detach().to(device, torch.float32).contiguous(),
        "tools": empty(len(simulator.tools), rays.TOOL_ROW),
        "clay": clay.values,
        "clay_frame": clay.frame,
        "ghost": ghost.values,
        "ghost_frame": ghost.frame,
        "draft": empty(height + 1, width + 1, 3),
        "depth": empty(height + 1, width + 1),
        "color": empty(camera.height, camera.width, 3, dtype=torch.uint8),
    }
    passes = [
        (_REFINE if each < strides[0] else _TRACE, each, height // each + 1, width // each + 1) for each in strides
    ]
    with runtime.exclusive():
        for purpose, stride, rows, columns in passes + ([] if depth else [(_FINISH, 1, camera.height, camera.width)]):
            integers = {"purpose": purpose, "stride": stride, "rows": rows, "columns": columns, "pitch": width + 1}
            _kernel(simulator.tools).launch(device, {}, {**arguments, **integers})
    return (arguments["depth"][:-1, :-1].contiguous() if depth else arguments["color"]).cpu().numpy()
