"""Shapes that hold material, at the start or as a goal."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from scipy.spatial import KDTree

from ..physics.constants import DX, GRID, HIGHEST, LOWEST
from ..physics.tools import Size
from ..pointcloud.arrays import check_cloud, check_inside
from ..pointcloud.files import read_array

Vector = tuple[float, float, float]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def beside_task_file(path: Path, info: ValidationInfo) -> Path:
    """Paths in a task file are relative to it."""
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


class Body(Model):
    #: This body's weight in the split of the particles. By default it is the body's volume.
    share: Annotated[float, Field(gt=0)] | None = None

    def volume(self) -> float:
        raise NotImplementedError

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Points (n, 3), uniform in the body."""
        raise NotImplementedError


class _Solid(Body):
    center: Vector

    def half_extents(self) -> np.ndarray:
        raise NotImplementedError

    @model_validator(mode="after")
    def _inside(self) -> "_Solid":
        check_inside("the body", min(self.center - self.half_extents()), max(self.center + self.half_extents()))
        return self


class Box(_Solid):
    #: Full widths.
    size: tuple[Size, Size, Size]

    def half_extents(self) -> np.ndarray:
        return np.array(self.size) / 2

    def volume(self) -> float:
        return math.prod(self.size)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.center + rng.uniform(-1, 1, (n, 3)) * self.half_extents()


def _in_ball(n: int, dimensions: int, rng: np.random.Generator) -> np.ndarray:
    directions = rng.normal(size=(n, dimensions))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.random((n, 1)) ** (1 / dimensions)


class Sphere(_Solid):
    radius: Size

    def half_extents(self) -> np.ndarray:
        return np.full(3, self.radius)

    def volume(self) -> float:
        return 4 / 3 * math.pi * self.radius**3

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.center + self.radius * _in_ball(n, 3, rng)


class Ring(_Solid):
    """A torus that lies flat."""

    ring_radius: Size
    radius: Size

    def half_extents(self) -> np.ndarray:
        return np.array([1, 0, 1]) * self.ring_radius + self.radius

    def volume(self) -> float:
        return 2 * math.pi**2 * self.ring_radius * self.radius**2

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        outward, up = self.radius * _in_ball(n, 2, rng).T
        # There is more material on the outer side, in proportion to the distance from the axis.
        outward *= np.where(rng.random(n) < (1 + outward / self.ring_radius) / 2, 1, -1)
        angle, reach = rng.uniform(0, 2 * math.pi, n), self.ring_radius + outward
        return self.center + np.stack([reach * np.cos(angle), up, reach * np.sin(angle)], 1)


class Points(Body):
    """A cloud that fills the body, from a file. Each point is scaled, then offset."""

    file: Path
    scale: Annotated[float, Field(gt=0)] = 1.0
    offset: Vector = (0.0, 0.0, 0.0)

    _locate = field_validator("file")(beside_task_file)

    @model_validator(mode="after")
    def _readable(self) -> "Points":
        try:
            self.cloud()
        except OSError as error:
            raise ValueError(f"{error} Paths are relative to the task file") from None
        return self

    def cloud(self) -> np.ndarray:
        points = read_array(self.file)
        return check_cloud(str(self.file), points * self.scale + self.offset if points.shape[-1:] == (3,) else points)

    def volume(self) -> float:
        return len(np.unique((self.cloud() * GRID).astype(int), axis=0)) * DX**3

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        cloud = self.cloud()
        points = cloud[np.resize(rng.permutation(len(cloud)), n)]
        if n > len(cloud):  # Further points fill the gaps between the file's own.
            spacing = min(float(np.median(KDTree(cloud).query(cloud, [2])[0])), 4 * DX)
            points[len(cloud) :] += spacing * _in_ball(n - len(cloud), 3, rng)
        return points


SHAPES: dict[str, type[Body]] = {body.__name__.lower(): body for body in (Box, Sphere, Ring, Points)}


def sample(bodies: Sequence[Body], n: int) -> np.ndarray:
    """The same `n` points (n, 3) every time, sorted along their longest axis.

    The simulator splits particles among threads by index, and is fastest when neighbours stay together.
    """
    rng = np.random.default_rng(0)
    shares = np.cumsum([0, *(body.share or body.volume() for body in bodies)])
    counts = np.diff(np.round(shares / shares[-1] * n)).astype(int)
    points = np.concatenate([body.sample(count, rng) for body, count in zip(bodies, counts, strict=True)])
    points = points.clip(LOWEST, HIGHEST)
    cells = (points * GRID + 0.5).astype(int)[:, np.argsort(np.ptp(points, axis=0).round(2), kind="stable")]
    return points[np.lexsort(cells.T)]
