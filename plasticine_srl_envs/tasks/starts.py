"""How an episode begins: its particles, tools, material and goal, from the task's scene or from one drawn for it."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..physics.simulator import Simulator
from ..physics.state import State
from ..pointcloud.arrays import as_tensor
from ..support import limits
from ..support.batches import Batch, field
from ..support.isolation import own_settings
from . import bodies, goals, sampling
from .goals import Goals, Shape
from .names import TEST_EPISODES
from .probes import KEYPOINTS, PROBES, Probes
from .scene import Scene
from .variants import Variant

#: Recipes are simulated at fixed settings, so that a goal is the same whatever the env's.
_RECIPE_SOFTNESS = 666.0

#: All that decides an episode: whether it is a test episode, and a number.
Key = tuple[bool, int]


def keys(batch: int, generator: Any, episode: Any) -> list[Key]:
    """From the arguments of `Task.reset`."""
    if episode is not None:
        chosen = _each("episode", episode, batch) or [episode] * batch
        return [(True, limits.count("episode", each, TEST_EPISODES - 1, 0)) for each in chosen]
    if isinstance(generator, numbers.Integral):
        generator = range(int(generator), int(generator) + batch)
    return [(False, _number(each)) for each in _each("generator", generator, batch) or [generator] * batch]


def _each(name: str, value: Any, batch: int) -> list[Any] | None:
    if not (isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0):
        return None
    if len(value) != batch:
        raise ValueError(f"{name} has {len(value)} entries, for {batch} envs.")
    return list(value)


def _number(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return int(torch.randint(2**62, (), generator=generator, device=generator.device))
    if not (generator is None or isinstance(generator, np.random.Generator)):
        generator = limits.count("generator, if it is not NumPy's or torch's,", generator, least=0)
    return int(np.random.default_rng(generator).integers(2**62))


@dataclass(frozen=True, eq=False)
class Start(Batch):
    """`bodies` says which body each particle is of. The other fields are those of an `EpisodeState`."""

    points: Tensor = field("particles", 3)
    tools: Tensor = field("tools")
    material: Tensor = field("particles", 3)
    friction: Tensor = field("surfaces")
    bodies: Tensor = field("particles")
    probes: Probes = dataclasses.field(kw_only=True)
    goals: Goals | None = None


class Starts:
    """
    Args:
        mass: of all the material.
        target: a cloud or a grid in place of the scene's own.
        shows_goal: whether goals come with a cloud to observe.
    """

    def __init__(
        self, variant: Variant, simulator: Simulator, n: int, mass: float, target: Any, shows_goal: bool
    ) -> None:
        self._variant, self._simulator, self._n, self._mass = variant, simulator, n, mass
        self._n_shown = n if shows_goal else 0
        scene = variant.scene
        source = scene.target.file if target is None and scene.target else target
        # Read now, so that a bad one fails now.
        self._given = None if source is None else Shape(goals.read("target", source, simulator.resolution, scene.units))
        self.has_goal = bool(self._given or scene.target)

    def draw(self, keys: Sequence[Key], with_goals: bool) -> Start:
        if not self._variant.varies:
            return (self.middle if with_goals else self._without_goal).repeat(len(keys))
        return Start.cat([self._drawn(key, with_goals) for key in keys])

    def _drawn(self, key: Key, with_goal: bool) -> Start:
        # A stream each, so that the number of particles changes nothing else.
        for_scene, for_particles, for_goal = (np.random.default_rng([stream, *map(int, key)]) for stream in range(3))
        scene = self._variant.draw(for_scene)
        start = self._start(scene, for_particles)
        return start.replace(goals=self._own_goal(scene, start, for_goal)) if with_goal else start

    @functools.cached_property
    @own_settings(grad=False)
    def _without_goal(self) -> Start:
        return self._start(self._variant.scene, None)

    @functools.cached_property
    @own_settings(grad=False)
    def middle(self) -> Start:
        """The one start of a task that does not vary, or else that with every range at its middle."""
        return self._without_goal.replace(goals=self._own_goal(self._variant.scene, self._without_goal, None))

    @functools.cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """How many probes each body has, and their order. These never vary, so a keypoint is always the same part."""
        own = list(self._variant.scene.bodies.values())
        counts = bodies.shares(own, PROBES)
        return counts, sampling.compact_order(bodies.evenly(own, counts), KEYPOINTS)

    def _places(self, own: Sequence[bodies.Body]) -> np.ndarray:
        counts, order = self._layout
        return bodies.evenly(own, counts)[order].clip(self._simulator.resolution.lowest)

    def _start(self, scene: Scene, rng: np.random.Generator | None) -> Start:
        simulator, own = self._simulator, list(scene.bodies.values())
        points, body = bodies.particles(own, self._n, simulator.resolution, rng)

        def tensor(values: Any, dtype: torch.dtype = simulator.dtype) -> Tensor:
            return torch.from_numpy(np.asarray(values))[None].to(simulator.device, dtype)

        material = np.array([each.values for each in scene.materials])[body]
        fields = tensor(points), tensor(scene.tool_state, torch.float64), tensor(material), tensor(scene.friction)
        return Start(*fields, tensor(body, torch.int64), probes=Probes.at(self._places(own), points, fields[0]))

    def goals(self, shapes: Sequence[Shape], start: Start) -> Goals:
        """From one shape for all of the start's envs, or one for each."""
        each = Goals.cat([shape.goal(self._simulator, self._mass, self._n_shown) for shape in shapes])
        each = each.repeat(start.batch // len(shapes))
        return each if shapes[0].paired else each.paired_with(start.probes.keypoints(start.points))

    def _own_goal(self, scene: Scene, start: Start, rng: np.random.Generator | None) -> Goals | None:
        return self.goals([self._given or self._shape(scene, rng)], start) if self.has_goal else None

    def _shape(self, scene: Scene, rng: np.random.Generator | None) -> Shape:
        assert scene.target
        r, own = self._simulator.resolution, list((scene.goal_bodies or scene.bodies).values())
        if rng:  # Points that are spread evenly give the grid's mass well at 8 a cell.
            count = min(scene.reference_particles, max(512, round(8 * self._variant.scene.volume * r.cells**3)))
            counts = bodies.shares(own, count)
            points, body = bodies.evenly(own, counts).clip(*r.bounds), np.repeat(np.arange(len(own)), counts)
        else:
            points, body = bodies.particles(own, scene.reference_particles, r)
        if scene.target.actions:
            return self._played(scene, points, body, rng)
        shown = bodies.particles(own, self._n_shown, r, rng)[0] if self._n_shown else None
        if scene.target.changes:
            return Shape(points, self._places(own), True, shown)
        places = bodies.evenly(own, bodies.shares(own, PROBES)).clip(r.lowest)
        return Shape(points, places[sampling.compact_order(places, KEYPOINTS)], False, shown)

    def _played(self, scene: Scene, points: np.ndarray, body: np.ndarray, rng: np.random.Generator | None) -> Shape:
        """Where the target's actions leave the material."""
        assert scene.target
        device = self._simulator.device
        simulator = self._variant.scene.simulator(_RECIPE_SOFTNESS, torch.float32, device)
        tensor = functools.partial(torch.tensor, dtype=torch.float32, device=device)
        material = np.array([each.values for each in scene.materials])[body]
        tools = tensor([scene.tool_state], dtype=torch.float64)
        state = State.at_rest(
            tensor(points[None]), tools, material=tensor(material[None]), friction=tensor([scene.friction])
        )
        carried = Probes.at(self._places(list(scene.bodies.values())), points, state.points)
        for stroke in scene.target.actions:
            for _ in range(stroke.steps):
                state = simulator.step(state, tensor((stroke.action / scene.action_limits)[None]))
        end = as_tensor("The end state of the target's actions", state.points[0]).double().numpy(force=True)
        shown = end[np.resize(rng.permutation(len(end)), self._n_shown)] if rng else None
        return Shape(end, carried.places(state.points)[0].astype(float), True, shown)


def given_probes(points: Tensor) -> Probes:
    """For each cloud of the user's (batch, n, 3)."""
    return Probes.cat([Probes.among(cloud, points) for cloud in points.numpy(force=True)])
