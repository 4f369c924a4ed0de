"""The kernel that finds which particle each pixel of a camera shows."""

import functools
from collections.abc import Mapping
from typing import Any

import taichi as ti
import torch
from torch import Tensor

from ..physics.compiler import runtime
from ..physics.compiler.lanes import Value, inline
from ..physics.tools import Tool
from ..rendering import rays
from ..rendering.camera import Camera
from ..rendering.rays import MISS, square, triple


def shown_particles(points: Tensor, tools: tuple[Tool, ...], state: Tensor, camera: Camera, radius: float) -> Tensor:
    """The index of the particle in each pixel (batch, height, width), or −1."""
    device, (batch, n, _) = points.device, points.shape
    size = (batch, camera.height, camera.width)
    shown = torch.full(size, -1, dtype=torch.int64, device=device)
    arguments = {
        "points": points.detach().float().contiguous(),
        "state": state.detach().to(device, torch.float32).contiguous(),
        "camera": torch.cat([rays.camera_row(camera), torch.tensor([radius], dtype=torch.float32)]).to(device),
        "rows": torch.empty(batch, len(tools) or 1, rays.TOOL_ROW, dtype=torch.float32, device=device),
        "nearest": torch.full(size, MISS, dtype=torch.float32, device=device),
        "shown": shown,
    }
    with runtime.exclusive():
        _kernel(tools).launch(device, {}, {**arguments, "batch": batch, "n": n})
    return shown


@inline
def _draw_ball(a: Mapping[str, Any], env: Value, p: Value) -> None:
    camera = ti.static(a["camera"])
    offset = triple(a["points"], 3 * (env * a["n"] + p)) - triple(camera, 0)
    depth, width, height = offset.dot(triple(camera, 9)), int(camera[13]), int(camera[14])
    if depth > 2 * camera[15]:
        zoom = camera[12] / depth
        u, v = zoom * offset.dot(triple(camera, 3)) + width / 2, zoom * offset.dot(triple(camera, 6)) + height / 2
        reach = zoom * camera[15]
        for row in range(ti.max(int(v - reach + 0.5), 0), ti.min(int(v + reach + 0.5), height)):
            for column in range(ti.max(int(u - reach + 0.5), 0), ti.min(int(u + reach + 0.5), width)):
                pixel = (env * height + row) * width + column
                if depth < a["nearest"][pixel] and square(column + 0.5 - u) + square(row + 0.5 - v) < reach * reach:
                    a["nearest"][pixel], a["shown"][pixel] = depth, ti.cast(p, ti.i64)


@inline
def _hide_behind_tools(tools: tuple[Tool, ...], a: Mapping[str, Any], env: Value) -> None:
    rays.fill_tool_rows(tools, a["state"], a["rows"], env)
    eye, pixels = triple(a["camera"], 0), int(a["camera"][13]) * int(a["camera"][14])
    for pixel in range(env * pixels, (env + 1) * pixels):
        if a["shown"][pixel] >= 0:
            sight = triple(a["points"], 3 * (env * a["n"] + int(a["shown"][pixel]))) - eye
            _, tool, _ = rays.trace_tools(tools, a["rows"], env, eye, sight.normalized(), sight.norm())
            if tool >= 0:
                a["shown"][pixel] = ti.i64(-1)


@functools.cache
def _kernel(tools: tuple[Tool, ...]) -> runtime.Kernel:
    @inline
    def body(a: Mapping[str, Any]) -> None:
        ti.loop_config(block_dim=1)
        for env in range(a["batch"]):
            for p in range(a["n"]):
                _draw_ball(a, env, p)
            if ti.static(len(tools) > 0):
                _hide_behind_tools(tools, a, env)

    arrays = dict.fromkeys(("points", "state", "camera", "rows", "nearest"), ti.f32) | {"shown": ti.i64}
    return runtime.Kernel(body, arrays, ["batch", "n"], simd=False)
