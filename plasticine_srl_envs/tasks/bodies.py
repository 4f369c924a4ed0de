"""Shapes that hold material, at the start or as a goal."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, ValidationInfo, model_validator

from ..physics.resolution import Resolution
from ..physics.units import Angle, Length, Place, Size, Sizes, units_of
from .sampling import Even
from .sections import Model

Source = np.random.Generator | Even


class Body(Model):
    """A shape, which is then warped, squeezed, turned and set on the floor, in that order. All keep its volume."""

    #: This body's weight in the split of the particles. By default it is the body's volume.
    share: Annotated[float, Field(gt=0)] | None = None
    #: Where it differs from the task's.
    material: dict[str, float] = Field(default_factory=dict)
    #: About how far a smooth random deformation moves it sideways.
    warp: Annotated[Length, Field(ge=0, le=0.5)] = 0.0
    warp_seed: Annotated[int, Field(ge=0)] = 0
    #: Scales it along a level axis, which is z turned by `squeeze_yaw`. It grows alike along the other two.
    squeeze: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    squeeze_yaw: float = 0.0
    #: In degrees, about x, z and y.
    roll: float = 0.0
    pitch: Angle = 0.0
    yaw: float = 0.0
    on_floor: bool = False

    def volume(self) -> float:
        raise NotImplementedError

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the half extents of a box around the shape as it is given."""
        raise NotImplementedError

    def fill(self, n: int, rng: Source) -> np.ndarray:
        """Points (n, 3), uniform in the shape as it is given."""
        raise NotImplementedError

    def sample(self, n: int, rng: Source) -> np.ndarray:
        """Points (n, 3), uniform in the body."""
        return self._changed(self.fill(n, rng)) + self._drop if self._is_changed else self.fill(n, rng)

    @property
    def _is_changed(self) -> bool:
        return any((self.warp, self.squeeze != 1, self.roll, self.pitch, self.yaw, self.on_floor))

    @functools.cached_property
    def _inside(self) -> np.ndarray:
        return self._changed(self.fill(512, Even()))

    @functools.cached_property
    def _drop(self) -> np.ndarray:
        return np.array([0, -self._inside[:, 1].min() * self.on_floor, 0])

    @functools.cached_property
    def outline(self) -> np.ndarray:
        """Some points (512, 3) that fill it evenly, for telling where it is."""
        return self._inside + self._drop

    @functools.cached_property
    def _change(self) -> tuple[np.ndarray, list[tuple[float, float, float]], np.ndarray]:
        """The centre; each of the warp's waves as a frequency, a phase and a mean; and the squeeze and the turns."""
        (center, half_extents), waves = self.bounds(), []
        if self.warp:  # They are about as long as the body.
            drawn = np.random.default_rng(self.warp_seed).random((4, 2)) * [1.8, 2 * math.pi] + [1.2, 0]
            waves = [(k / half_extents.max(), phase, math.sin(phase) * math.sin(k) / k) for k, phase in drawn]
        axis = np.array([math.sin(math.radians(self.squeeze_yaw)), 0, math.cos(math.radians(self.squeeze_yaw))])
        matrix = self.squeeze**-0.5 * np.eye(3) + (self.squeeze - self.squeeze**-0.5) * np.outer(axis, axis)
        for degrees, (a, b) in ((self.roll, (1, 2)), (self.pitch, (0, 1)), (self.yaw, (2, 0))):
            if degrees:
                cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
                matrix[a], matrix[b] = cos * matrix[a] - sin * matrix[b], sin * matrix[a] + cos * matrix[b]
        return center, waves, matrix

    def _changed(self, points: np.ndarray) -> np.ndarray:
        center, waves, matrix = self._change
        points = points - center
        for (moved, across), (frequency, phase, mean) in zip([(2, 0), (0, 2)] * 2, waves, strict=False):
            points[:, moved] += self.warp * (np.sin(frequency * points[:, across] + phase) - mean)  # A shear.
        return center + points @ matrix.T

    @model_validator(mode="after")
    def _in_the_world(self, info: ValidationInfo) -> "Body":
        center, half_extents = self.bounds()
        reach = self.outline if self._is_changed else np.array([center - half_extents, center + half_extents])
        units_of(info).check_inside("the body", reach)
        return self


class _Solid(Body):
    center: Place

    def half_extents(self) -> np.ndarray:
        raise NotImplementedError

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.center), self.half_extents()


class Box(_Solid):
    #: Full widths.
    size: Sizes

    def half_extents(self) -> np.ndarray:
        return np.array(self.size) / 2

    def volume(self) -> float:
        return math.prod(self.size)

    def fill(self, n: int, rng: Source) -> np.ndarray:
        return self.center + rng.uniform(-1, 1, (n, 3)) * self.half_extents()


def in_ball(n: int, dimensions: int, rng: Source) -> np.ndarray:
    directions = rng.normal(size=(n, dimensions))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.random((n, 1)) ** (1 / dimensions)


def _across_tube(n: int, radius: float, curvature: Any, rng: Source) -> tuple[np.ndarray, np.ndarray]:
    """How far outward and up each point lies. A bend has more material on its outer side."""
    outward, up = radius * in_ball(n, 2, rng).T
    return outward * np.where(rng.random(n) < (1 + outward * curvature) / 2, 1, -1), up


class Sphere(_Solid):
    radius: Size

    def half_extents(self) -> np.ndarray:
        return np.full(3, self.radius)

    def volume(self) -> float:
        return 4 / 3 * math.pi * self.radius**3

    def fill(self, n: int, rng: Source) -> np.ndarray:
        return self.center + self.radius * in_ball(n, 3, rng)


class Cylinder(_Solid):
    """It stands upright."""

    radius: Size
    height: Size

    def half_extents(self) -> np.ndarray:
        return np.array([self.radius, self.height / 2, self.radius])

    def volume(self) -> float:
        return math.pi * self.radius**2 * self.height

    def fill(self, n: int, rng: Source) -> np.ndarray:
        x, z = in_ball(n, 2, rng).T
        return self.center + np.stack([x, 2 * rng.random(n) - 1, z], 1) * self.half_extents()


class Ring(_Solid):
    """A torus that lies flat."""

    ring_radius: Size
    radius: Size

    def half_extents(self) -> np.ndarray:
        return np.array([1, 0, 1]) * self.ring_radius + self.radius

    def volume(self) -> float:
        return 2 * math.pi**2 * self.ring_radius * self.radius**2

    def fill(self, n: int, rng: Source) -> np.ndarray:
        outward, up = _across_tube(n, self.radius, 1 / self.ring_radius, rng)
        angle, reach = rng.uniform(0, 2 * math.pi, n), self.ring_radius + outward
        return self.center + np.stack([reach * np.cos(angle), up, reach * np.sin(angle)], 1)


class Rope(_Solid):
    """A round rope that lies flat, on average along x, with its centre of mass at `center`."""

    length: Size
    radius: Size
    #: It is cut into as many equal arcs, each of which turns by these degrees toward z.
    bends: Annotated[tuple[Angle, ...], Field(min_length=1, max_length=16)] = (0.0,)

    @functools.cached_property
    def _axis(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At 65 fractions of its length: those, where its axis is as x + iz, and the angle of its heading."""
        fractions, turned = np.linspace(0, 1, 65), np.radians([0, *self.bends]).cumsum()
        heading = np.interp(fractions, np.linspace(0, 1, len(turned)), turned)
        heading -= heading.mean()
        places = np.append(0, np.exp(0.5j * (heading[1:] + heading[:-1])).cumsum()) * self.length / 64
        return fractions, places - places.mean(), heading

    def half_extents(self) -> np.ndarray:
        places = self._axis[1]
        return np.array([abs(places.real).max(), 0, abs(places.imag).max()]) + self.radius

    def volume(self) -> float:
        return math.pi * self.radius**2 * self.length

    def fill(self, n: int, rng: Source) -> np.ndarray:
        along, (fractions, places, heading) = rng.random(n), self._axis
        curvature = np.radians(self.bends)[(along * len(self.bends)).astype(int)] * len(self.bends) / self.length
        outward, up = _across_tube(n, self.radius, curvature, rng)
        flat = np.interp(along, fractions, places) - 1j * outward * np.exp(1j * np.interp(along, fractions, heading))
        return self.center + np.stack([flat.real, up, flat.imag], 1)


def shares(bodies: Sequence[Body], n: int) -> np.ndarray:
    """How many of `n` points each body gets."""
    totals = np.cumsum([0, *(body.share or body.volume() for body in bodies)])
    return np.diff(np.round(totals / totals[-1] * n)).astype(int)


def evenly(bodies: Sequence[Body], counts: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
    """So many points in each body. Without `rng`, the same parts of the material however a body is changed."""
    return np.concatenate([body.sample(int(count), Even(rng)) for body, count in zip(bodies, counts, strict=True)])


def particles(
    bodies: Sequence[Body], n: int, r: Resolution, rng: np.random.Generator | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Where `n` particles are (n, 3), and in which body (n,).

    With `rng` they are new ones in a new order, and otherwise the same every time.
    """
    if not rng:
        return scattered(bodies, n, r, 0)
    points, order = evenly(bodies, counts := shares(bodies, n), rng).clip(*r.bounds), rng.permutation(n)
    return points[order], np.repeat(np.arange(len(counts)), counts)[order]


def scattered(bodies: Sequence[Body], n: int, r: Resolution, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """As `particles`, each drawn on its own.

    They are sorted along their longest axis: the simulator splits particles among threads by index, and is fastest
    when neighbours stay together.
    """
    counts, rng = shares(bodies, n), np.random.default_rng(seed)
    points = np.concatenate([body.sample(count, rng) for body, count in zip(bodies, counts, strict=True)])
    points = points.clip(*r.bounds)
    cells = (points * r.cells + 0.5).astype(int)[:, np.argsort(np.ptp(points, axis=0).round(2), kind="stable")]
    order = np.lexsort(cells.T)
    return points[order], np.repeat(np.arange(len(counts)), counts)[order]
