"""What a sensor gives of the material: the points that depth cameras see, a depth image, or tracked points.

A kernel finds the particle that each pixel shows. The observation is then gathered from the
particles in torch, so gradients pass through it to the ones that were seen.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import taichi as ti
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from ..physics.compiler import runtime
from ..physics.compiler.lanes import Value, inline
from ..physics.tools import Tool
from ..pointcloud.chamfer import select
from ..support import limits
from . import rays
from .camera import Camera
from .rays import MISS, square, triple

_RESOLUTION = 128


def views(camera: Camera, count: int) -> tuple[Camera, ...]:
    """Cameras spread evenly around the scene from a task's own, at a sensor's resolution."""
    turns = np.linspace(0, 360, limits.count("cameras", count, 16), endpoint=False)
    return tuple(camera.moved(azimuth=camera.azimuth + turn, width=_RESOLUTION, height=_RESOLUTION) for turn in turns)


@functools.lru_cache(maxsize=32)
def _shuffle(n: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(n)


def subset(points: Tensor, count: int, seed: int = 0) -> Tensor:
    """The same `count` particles of every cloud (batch, n, 3), in the same order."""
    count = limits.count("n_points", count, points.shape[1])
    return points.index_select(1, torch.from_numpy(_shuffle(points.shape[1], seed)[:count]).to(points.device))


class Sensor(BaseModel):
    """A partial view of the material.

    Attributes:
        kind: "camera" gives a cloud (n_points, 3) of what the cameras see. "depth" gives their images
            (cameras, height, width) of the material alone, zero elsewhere. "tracked" gives fixed particles.
        volume: of the material. It sets the size of the balls by which particles hide each other.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Literal["camera", "depth", "tracked"]
    cameras: Annotated[tuple[Camera, ...], Field(min_length=1, max_length=16)]
    n_points: Annotated[int, Field(ge=1, le=limits.PARTICLES)]
    volume: Annotated[float, Field(gt=0)]

    def observe(self, points: Tensor, tools: Sequence[Tool], state: Tensor) -> Tensor:
        """From particles (batch, n, 3), and the tools that may hide them with their state (batch, k)."""
        if self.kind == "tracked":
            return subset(points, self.n_points)
        radius = (self.volume / points.shape[1]) ** (1 / 3)
        shown = [_shown(points, tuple(tools), state, camera, radius) for camera in self.cameras]
        if self.kind == "camera":
            return self._cloud(points, torch.cat([image.flatten(1) for image in shown], 1))
        return torch.stack([_depth(points, *view) for view in zip(shown, self.cameras, strict=True)], 1)

    def _cloud(self, points: Tensor, shown: Tensor) -> Tensor:
        """Seen points in a fixed shuffled order, cut or repeated to size. If none is seen, the point looked at."""
        batch, n, _ = points.shape
        seen = torch.zeros(batch, n + 1, dtype=torch.bool, device=points.device).scatter_(1, shown + 1, True)
        order = torch.from_numpy(_shuffle(n, 0)).to(points.device)
        ranks = seen[:, order + 1].cumsum(1)
        counts = ranks[:, -1:]
        wanted = torch.arange(self.n_points, device=points.device) % counts.clamp(min=1) + 1
        cloud = select(points, order[torch.searchsorted(ranks, wanted).clamp(max=n - 1)])
        return cloud.where(counts[..., None] > 0, points.new_tensor(self.cameras[0].look_at).clamp(0, 1))


def _depth(points: Tensor, shown: Tensor, camera: Camera) -> Tensor:
    depths = ((points - points.new_tensor(camera.position)) * points.new_tensor(camera.axes[2])).sum(-1)
    return torch.nn.functional.pad(depths, (1, 0)).gather(1, shown.flatten(1) + 1).view(shown.shape)


def _shown(points: Tensor, tools: tuple[Tool, ...], state: Tensor, camera: Camera, radius: float) -> Tensor:
    """The index of the particle in each pixel (batch, height, width), or −1."""
    device, (batch, n, _) = points.device, points.shape
    size = (batch, camera.height, camera.width)
    shown = torch.full(size, -1, dtype=torch.int64, device=device)
    arguments = {
        "points": points.detach().float().contiguous(),
        "state": state.detach().to(device, torch.float32).contiguous(),
        "camera": torch.cat([rays.camera_row(camera), torch.tensor([radius], dtype=torch.float32)]).to(device),
        "rows": torch.empty(batch, len(tools), rays.TOOL_ROW, dtype=torch.float32, device=device),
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


@functools.cache
def _kernel(tools: tuple[Tool, ...]) -> runtime.Kernel:
    @inline
    def body(a: Mapping[str, Any]) -> None:
        ti.loop_config(block_dim=1)
        for env in range(a["batch"]):
            rays.fill_tool_rows(tools, a["state"], a["rows"], env)
            for p in range(a["n"]):
                _draw_ball(a, env, p)
            eye, pixels = triple(a["camera"], 0), int(a["camera"][13]) * int(a["camera"][14])
            for pixel in range(env * pixels, (env + 1) * pixels):
                if a["shown"][pixel] >= 0:
                    sight = triple(a["points"], 3 * (env * a["n"] + int(a["shown"][pixel]))) - eye
                    _, tool, _ = rays.trace_tools(tools, a["rows"], env, eye, sight.normalized(), sight.norm())
                    if tool >= 0:
                        a["shown"][pixel] = ti.i64(-1)

    arrays = dict.fromkeys(("points", "state", "camera", "rows", "nearest"), ti.f32) | {"shown": ti.i64}
    return runtime.Kernel(body, arrays, ["batch", "n"], simd=False)
