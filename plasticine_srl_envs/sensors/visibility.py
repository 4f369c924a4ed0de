"""The kernel that finds which particle each pixel of a camera shows."""

import functools
from collections.abc import Mapping
from typing import Any

import taichi as ti
import torch
from torch import Tensor

from ..physics.compiler import runtime
from ..physics.compiler.lanes import Value, inline
from ..physics.tools import Tools
from ..rendering import rays
from ..rendering.camera import Camera
from ..rendering.rays import square, triple
from ..support import threads

#: A pixel keeps the least *key* of its particles: the bits of the depth, and below them the index. So the order in
#: which threads come does not matter. This one is the greatest, and its index is −1.
_NO_KEY = 2**63 - 1


def shown_particles(points: Tensor, tools: Tools, state: Tensor, camera: Camera, radius: float) -> Tensor:
    """The index of the particle in each pixel (batch, height, width), or −1."""
    device, (batch, n, _) = points.device, points.shape
    shown = torch.full((batch, camera.height, camera.width), _NO_KEY, dtype=torch.int64, device=device)
    arguments = {
        "points": points.detach().float().contiguous(),
        "state": state.detach().to(device, torch.float32).contiguous(),
        "camera": torch.cat([rays.camera_row(camera), torch.tensor([radius], dtype=torch.float32)]).to(device),
        "rows": torch.empty(batch, len(tools) or 1, rays.TOOL_ROW, dtype=torch.float32, device=device),
        "shown": shown,
    }
    with runtime.exclusive():
        _kernel(tools, threads.count() == 1 and not points.is_cuda).launch(
            device, {}, {**arguments, "batch": batch, "n": n, "pixels": shown.numel()}
        )
    return shown


@inline
def _draw_ball(a: Mapping[str, Any], env: Value, p: Value) -> None:
    camera = ti.static(a["camera"])
    offset = triple(a["points"], 3 * (env * a["n"] + p)) - triple(camera, 0)
    depth, width, height = offset.dot(triple(camera, 9)), int(camera[13]), int(camera[14])
    if depth > 2 * camera[15]:
        zoom = camera[12] / depth
        u, v = zoom * offset.dot(triple(camera, 3)) + width / 2, zoom * offset.dot(triple(camera, 6)) + height / 2
        reach, key = zoom * camera[15], ti.cast(ti.bit_cast(depth, ti.i32), ti.i64) << 32 | ti.cast(p, ti.i64)
        for row in range(ti.max(int(v - reach + 0.5), 0), ti.min(int(v + reach + 0.5), height)):
            for column in range(ti.max(int(u - reach + 0.5), 0), ti.min(int(u + reach + 0.5), width)):
                pixel = (env * height + row) * width + column
                if key < a["shown"][pixel] and square(column + 0.5 - u) + square(row + 0.5 - v) < reach * reach:
                    ti.atomic_min(a["shown"][pixel], key)


@inline
def _shown(tools: Tools, a: Mapping[str, Any], pixel: Value) -> Value:
    """The pixel's nearest particle, unless a tool hides it."""
    p = ti.cast(a["shown"][pixel], ti.i32)
    if ti.static(len(tools) > 0):  # noqa: SIM102
        if p >= 0:
            env, eye = pixel // (int(a["camera"][13]) * int(a["camera"][14])), triple(a["camera"], 0)
            sight = triple(a["points"], 3 * (env * a["n"] + p)) - eye
            _, tool, _ = rays.trace_tools(tools, a["rows"], env, eye, sight.normalized(), sight.norm())
            p = ti.select(tool >= 0, -1, p)
    return ti.cast(p, ti.i64)


@functools.cache
def _kernel(tools: Tools, alone: bool) -> runtime.Kernel:
    """`alone`, it wakes no other thread, which would wait for a core that another worker has."""
    loops = {"parallelize": 1} if alone else {"block_dim": 256}

    @inline
    def body(a: Mapping[str, Any]) -> None:
        ti.loop_config(**loops)
        for index in range(a["batch"] * a["n"]):
            env = index // a["n"]
            _draw_ball(a, env, index - env * a["n"])
            if ti.static(len(tools) > 0):  # noqa: SIM102
                if index == env * a["n"]:
                    rays.fill_tool_rows(tools, a["state"], a["rows"], env)
        ti.loop_config(**loops)
        for pixel in range(a["pixels"]):
            a["shown"][pixel] = _shown(tools, a, pixel)

    arrays = dict.fromkeys(("points", "state", "camera", "rows"), ti.f32) | {"shown": ti.i64}
    return runtime.Kernel(body, arrays, ["batch", "n", "pixels"], simd=False)
