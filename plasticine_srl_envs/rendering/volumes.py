"""Material as a smooth field on voxels, about one inside and zero outside, and rays through it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import taichi as ti
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from ..physics.compiler import runtime
from ..physics.compiler.lanes import Value, inline
from ..physics.compiler.program import unsigned
from .rays import MISS, least, most, square, through_box, triple

_LEVEL = 0.55
_MOST_VOXELS_A_SIDE = 160
#: A particle spreads over this many voxels on each side of its own.
_REACH = 2
#: The box ends this far, in voxels, inside the array, so that rounding cannot take a ray out of it.
_INSET = 0.05


@dataclass(frozen=True)
class Volume:
    """`frame` holds the corners of the box, the voxel's size, and the strides of x and y."""

    values: torch.Tensor
    frame: torch.Tensor

    @classmethod
    def of(cls, values: torch.Tensor, low: np.ndarray, voxel: float) -> "Volume":
        high = low + (np.array(values.shape) - 1 - _INSET) * voxel
        frame = torch.tensor([*(low + _INSET * voxel), *high, voxel, *values.stride()[:2]], dtype=torch.float32)
        return cls(values, frame.to(values.device))


def from_grid(mass: np.ndarray, device: torch.device) -> Volume:
    """A target's shape. Its density may vary, so each node is compared with those around it."""
    smooth = ndimage.gaussian_filter(np.pad(mass.clip(0), 4), 0.6)
    full = np.maximum(ndimage.maximum_filter(smooth, 5), 0.08 * smooth.max())
    (box,) = ndimage.find_objects(ndimage.binary_dilation(smooth > 0.1 * full, iterations=2).astype(int))
    values = torch.tensor(ndimage.gaussian_filter(1.35 * smooth / full, 0.5)[box], dtype=torch.float32, device=device)
    return Volume.of(values, (np.array([side.start for side in box]) - 4) / len(mass), 1 / len(mass))


def from_points(points: torch.Tensor) -> Volume:
    """Each particle counts for the room that it has, so dense and sparse material look alike."""
    cloud = points.detach().cpu().numpy()
    sample = cloud[:: max(1, len(cloud) // 200)]
    spacing = np.percentile(KDTree(cloud, 128, False, balanced_tree=False).query(sample, [4])[0].clip(max=0.03), 80)
    voxel = max(1.3 * float(spacing), float(np.ptp(cloud, axis=0).max()) / _MOST_VOXELS_A_SIDE, 0.004)
    low = cloud.min(0) - (_REACH + 1.5) * voxel
    shape = ((cloud.max(0) - low) / voxel).astype(int) + _REACH + 4
    crowding, values = torch.zeros(2, *shape, dtype=torch.float32, device=points.device)
    volume = Volume.of(values, low, voxel)
    arguments = {"points": points.detach().float().contiguous(), "crowding": crowding, "values": values}
    with runtime.exclusive():
        _splatter(points.is_cuda).launch(points.device, {}, arguments | {"frame": volume.frame, "n": len(cloud)})
    return volume


@inline
def _in_voxels(frame: Value, point: Value) -> Value:
    return (point - triple(frame, 0)) * (1 / frame[6]) + _INSET


@inline
def _index(frame: Value, voxel: Value) -> Value:
    return voxel[0] * int(frame[7]) + voxel[1] * int(frame[8]) + voxel[2]


@inline
def _splat(field: Value, frame: Value, point: Value, amount: Value, parallel: bool) -> None:
    position = _in_voxels(frame, point)
    first = ti.cast(position + 0.5, ti.i32) - _REACH
    bell = ti.Matrix([[most(1 - square((first[a] + i - position[a]) * 0.4), 0.0) for i in range(5)] for a in range(3)])
    bell = bell * bell * bell * (1 / 2.286)  # Along each axis it sums to one.
    for i, j in ti.static(ti.ndrange(5, 5)):
        start, row = _index(frame, first + ti.Vector([i, j, 0])), amount * bell[0, i] * bell[1, j]
        for k in ti.static(range(5)):
            if ti.static(parallel):
                field[start + k] += row * bell[2, k]
            else:
                field[start + k] = field[start + k] + row * bell[2, k]


@functools.cache
def _splatter(parallel: bool) -> runtime.Kernel:
    @inline
    def body(a: Mapping[str, Any]) -> None:
        ti.loop_config(serialize=not parallel)
        for p in range(a["n"]):
            _splat(a["crowding"], a["frame"], triple(a["points"], 3 * p), 1.0, parallel)
        ti.loop_config(serialize=not parallel)
        for p in range(a["n"]):
            point = triple(a["points"], 3 * p)
            _splat(a["values"], a["frame"], point, 1 / _sample(a["crowding"], a["frame"], point), parallel)

    return runtime.Kernel(body, dict.fromkeys(("points", "crowding", "values", "frame"), ti.f32), ["n"], simd=False)


@inline
def _interpolate(values: Value, x: Value, y: Value, position: Value) -> Value:
    """The field at a position in voxels, which must be inside. `x` and `y` are strides."""
    corner = ti.cast(position, ti.i32)
    f, start = position - corner, unsigned(corner[0] * x + corner[1] * y + corner[2])
    near, far = [ti.Vector([values[start + o + k] for o in (0, y, x, x + y)]) for k in (0, 1)]
    rows = near + f[2] * (far - near)
    low, high = rows[0] + f[1] * (rows[1] - rows[0]), rows[2] + f[1] * (rows[3] - rows[2])
    return low + f[0] * (high - low)


@inline
def _sample(values: Value, frame: Value, point: Value) -> Value:
    inside = least(most(point, triple(frame, 0)), triple(frame, 3))
    return _interpolate(values, int(frame[7]), int(frame[8]), _in_voxels(frame, inside))


@inline
def normal(values: Value, frame: Value, point: Value) -> Value:
    slope = ti.Vector([0.0, 0.0, 0.0])
    for corner in ti.static([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]):
        slope -= ti.Vector(corner) * _sample(values, frame, point + 0.7 * frame[6] * ti.Vector(corner))
    return slope.normalized(1e-9)


@inline
def trace(values: Value, frame: Value, origin: Value, direction: Value, reciprocal: Value, limit: Value) -> Value:
    """The distance to the surface, or `MISS` if that is beyond `limit`; and the most that the ray met, 0 to 1."""
    t, leave = through_box(frame, 0, origin, reciprocal)
    hit, densest = MISS, 0.0
    if t < least(leave, limit):
        voxel, x, y = frame[6], int(frame[7]), int(frame[8])
        position, length = _in_voxels(frame, origin + t * direction), (ti.min(leave, limit + voxel) - t) / voxel
        travelled, before, step = 0.0, 0.0, 1.0
        while travelled < length:
            value = _interpolate(values, x, y, position + travelled * direction)
            densest = most(densest, value)
            if value > _LEVEL:
                hit = t + voxel * (travelled - step * (value - _LEVEL) / (value - before))
                break
            # The field rises slowly, so where it is low the surface is far. Fixed steps let the processor run ahead.
            before, step = value, 0.8 if value > 0.08 else (1.6 if value > 0 else 2.2)
            travelled += step
    return ti.select(hit < limit, hit, MISS), least(densest * (1 / _LEVEL), 1.0)
