"""A variant of a task: its scene, or the ranges that each episode's scene is drawn from."""

import collections
import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from scipy.spatial import KDTree

from ..physics.on_tensors import piece_distances
from ..physics.tools import Tool
from . import thickness, workspace
from .bodies import Body
from .ranges import Ranges
from .scene import PlacedTool, Scene
from .sections import explain

#: A file is refused unless this many of its first draws are sound. An episode then seldom needs a hundred.
_SOUND, _TRIED = 10, 200
_MOST_DRAWS = 10_000
#: How far, in cells, a drawn body may reach into a tool. Contact is no finer than that.
_GRAZE = 0.1


class Variant:
    """
    Attributes:
        scene: with every range at its middle, and with a time step that suits the stiffest material of any draw.
        folder: what its paths are relative to.
    """

    def __init__(self, document: dict[str, Any], folder: Path) -> None:
        self._document, self.folder, self._ranges = document, folder, Ranges(document)
        self.varies = bool(self._ranges.all)
        self.units = workspace.units_of_file(self._ranges.at(0.0), {"folder": folder})
        self.scene = self._scene(0.5)
        if stiffness := [each for each in self._ranges.all if each.key.endswith(("youngs_modulus", "poisson_ratio"))]:
            stiffest = self._scene(self._with([*stiffness, *(each.base for each in stiffness if each.base)], 1))
            self.scene = self.scene.model_copy(update={"substeps": stiffest.resolution.substeps})
        placed = [f"bodies.{name}" for name in self.scene.bodies] + [f"tools.{name}" for name in self.scene.tools]
        #: The things whose place or shape varies. The rest may touch as the file has them.
        self._moving = {
            key
            for key in placed
            if any(
                ".material." not in each.key and not each.key.endswith(".friction") for each in self._ranges.under(key)
            )
        }

    def with_substeps(self, substeps: int | None) -> "Variant":
        if substeps is None:
            return self
        return Variant(self._document | {"substeps": substeps}, self.folder)

    def _scene(self, fractions: np.ndarray | float) -> Scene:
        try:
            document = workspace.with_defaults(self._ranges.at(fractions), self.units)
            return Scene.model_validate(document, context={"folder": self.folder, "units": self.units})
        except ValidationError as error:
            raise ValueError(explain(error)) from error

    def _with(self, ranges: list[Any], fraction: float) -> np.ndarray:
        fractions = np.full(len(self._ranges.all), 0.5)
        fractions[[each.index for each in ranges]] = fraction
        return fractions

    def check(self) -> None:
        """Refuse tools that material would pass through, and ranges that cannot work."""
        stresses = [
            (each.high + (each.base.high if each.base else 0)) * self.units.stress
            for each in self._ranges.all
            if each.key.endswith("yield_stress")
        ]
        hardest = max(*stresses, *(material.yield_stress for material in self.scene.materials), 0)
        for name, placed in self.scene.tools.items():
            thickness.check(name, placed.tool, self.scene.resolution, hardest, self.units)
        for each, end in itertools.product(self._ranges.all, (0, 1)):
            try:
                self._scene(self._with([each], end))
            except ValueError as error:  # A value that is out of bounds whatever the others are.
                if isinstance(cause := error.__cause__, ValidationError) and cause.errors()[0]["type"] != "value_error":
                    raise ValueError(f"{error}, which the range of {each.key} reaches") from None
        rng, faults, sound = np.random.default_rng(0), collections.Counter[str](), 0
        while self.varies and sound < _SOUND:
            try:
                self._draw_once(rng)
                sound += 1
            except ValueError as error:
                faults[
                    str(error).partition(" reaches from ")[0] + " leaves the world" * ("reaches from" in str(error))
                ] += 1
            if faults.total() > _TRIED - _SOUND:
                raise ValueError(
                    f"the ranges cannot work: only {sound} of {sound + faults.total()} draws are sound. Most often "
                    f"{faults.most_common(1)[0][0]}; narrow or move them"
                )

    def draw(self, rng: np.random.Generator) -> Scene:
        """A scene in which nothing overlaps or leaves the world."""
        for _ in range(_MOST_DRAWS):
            try:
                return self._draw_once(rng)
            except ValueError as error:
                fault = error
        raise ValueError(f"No sound scene could be drawn: {fault}.")

    def _draw_once(self, rng: np.random.Generator) -> Scene:
        scene = self._scene(rng.random(len(self._ranges.all)))
        r, tools = self.scene.resolution, {f"tools.{name}": placed for name, placed in scene.tools.items()}
        bodies = {f"bodies.{name}": body for name, body in scene.bodies.items()}
        # A goal may lie where a movable tool starts, but not in a fixed one.
        goals = {f"the goal's {name}": body for name, body in scene.goal_bodies.items()}
        moving = self._moving | (set(goals) if any(self._ranges.under("target")) else set())
        for name, body in (bodies | goals).items():
            if name in moving and body.outline.max() > r.highest:
                raise ValueError(f"{name} reaches into the far walls, which begin at {r.highest:g} of its width")
        for group in (bodies, goals):
            for (a, one), (b, other) in itertools.combinations(group.items(), 2):
                if moving & {a, b} and (_reaches_into(one, other) or _reaches_into(other, one)):
                    raise ValueError(f"{a} overlaps {b}")
        for a, placed in tools.items():
            things = {
                name: body.outline for name, body in (bodies if placed.tool.action_scale else bodies | goals).items()
            }
            if not placed.tool.action_scale:
                things |= {b: np.array([each.position]) for b, each in tools.items() if each.tool.action_scale}
            for b, points in things.items():
                if moving & {a, b} and _is_inside(points, placed, _GRAZE * r.dx):
                    raise ValueError(f"{a} overlaps {b}")
        return scene


def _is_inside(points: np.ndarray, placed: PlacedTool, depth: float) -> bool:
    """Whether any point is. Most draws leave a tool far from all of them, and need no distances."""
    near = points[np.square(points - placed.position).sum(1) < _radius(placed.tool) ** 2]
    return bool(len(near) and placed.distances(near).min() < -depth)


@functools.lru_cache(256)
def _radius(tool: Tool) -> float:
    """Of a ball about its position that holds it, from how near it comes to points all around."""
    directions = np.random.default_rng(0).normal(size=(400, 3))
    around = 4 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return 1.1 * float(4 - piece_distances([tool], np.array([0.0, 0, 0, 1, 0, 0, 0, *tool.joints]), around).min())


def _reaches_into(one: Body, other: Body) -> bool:
    """A point is inside a body if that body's nearest points lie all around it."""
    points, around = one.outline, other.outline
    if (points.min(0) > around.max(0)).any() or (points.max(0) < around.min(0)).any():
        return False
    offsets = around[KDTree(around).query(points, 8)[1]].mean(1) - points
    return bool((np.linalg.norm(offsets, axis=1) < 0.3 * (other.volume() / len(around)) ** (1 / 3)).any())
