"""The functional, batched, differentiable core of every env, agent and trainer."""

import copy
import functools
import os
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..physics.footprints import Footprint
from ..physics.state import CONSTANT, State
from ..physics.tools import ToolState
from ..pointcloud.arrays import as_tensor, to_numpy
from ..rendering.camera import Camera
from ..support import devices, limits, memory, threads
from ..support.isolation import own_settings
from . import bodies, files, goals, overrides, starts
from .goals import REFERENCE_MASS, Goals, Shape
from .loss import Loss, Terms
from .names import same_task
from .scene import camera_for
from .starts import Start, Starts
from .state import EpisodeState

#: A start that is nearer to its goal than this counts as this far, so that progress stays finite.
_NEAREST_START = 1e-3
#: Numbers that a particle takes in a state, its successor and an observation.
_NUMBERS_A_PARTICLE = 70


class Transition(NamedTuple):
    """What a step of a batch of episodes leads to. All but `state` and `info` are (batch,).

    Attributes:
        truncated: the episode has had all its steps, or has `diverged`. One that diverged stays as it was.
        guide_reward: the guide's, if there is one, or else `reward`.
        info: if it was asked for.
    """

    state: EpisodeState
    reward: Tensor
    truncated: np.ndarray
    diverged: np.ndarray
    guide_reward: Tensor
    info: dict[str, np.ndarray]


class Task:
    """Scenes, goals and a reward, as functions of a state. It holds none, and building one starts nothing.

    Every env and agent goes through these methods, so a subclass with its own `reward` or `reset` is obeyed by all.

    Example:
        >>> task = Task("Rope", n_particles=1000)
        >>> actions = torch.zeros(1, task.action_size, requires_grad=True)
        >>> state = task.step(task.reset(), actions)
        >>> task.reward(state).sum().backward()

    Args:
        task: a built-in task's name, the path of a task file, or a dict of what a file would say.
        variant: counted from 1.
        n_particles, softness, episode_steps, substeps: by default the task file's.
        particle_mass: the reward scales with it and the motion does not. The default keeps the
            material's mass at PlasticineLab's, whatever `n_particles` is.
        target: in place of the task's own, a grid of mass or a cloud (n, 3), as an array or a file.
        softness: contact reaches 2.3 / softness beyond a tool's surface. Zero means no margin.
        contact_loss: the distance from each movable tool to its nearest particle, or a smooth mean.
        observe_goal: whether observations have the goal and the time. By default they do if the task varies.
    """

    @own_settings(grad=False)
    def __init__(
        self,
        task: str | os.PathLike[str] | Mapping[str, Any],
        variant: int = 1,
        n_particles: int | None = None,
        particle_mass: float | None = None,
        target: Any = None,
        softness: float | None = None,
        contact_loss: Literal["hard", "soft"] = "hard",
        dtype: str | torch.dtype = "float32",
        device: str | torch.device = "cpu",
        episode_steps: int | None = None,
        substeps: int | None = None,
        observe_goal: bool | None = None,
    ) -> None:
        if (precision := str(dtype).removeprefix("torch.")) not in ("float32", "float64"):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
        threads.share_cores()
        self.file = files.load(task)
        own, self.variant = self.file.variant(variant).with_substeps(substeps), int(variant)
        #: Whether each reset draws another episode. `scene` then has every range at its middle.
        self.varies, self.scene = own.varies, own.scene
        #: Those of observations and of the arguments of `reset`. A state and `scene` are in the simulator's.
        self.units = own.units
        n, steps = (self.scene.n_particles if n_particles is None else n_particles), episode_steps
        self.n_particles = limits.count("n_particles", n, limits.PARTICLES)
        self.episode_steps = limits.count("episode_steps", self.scene.episode_steps if steps is None else steps)
        if particle_mass is None:
            particle_mass = self.scene.reference_particles * REFERENCE_MASS / self.n_particles
        self.particle_mass = limits.number("particle_mass", particle_mass, positive=True)
        softness = self.scene.softness if softness is None else softness
        self.softness, self.contact_loss = limits.number("softness", softness, positive=False), _form(contact_loss)
        self.dtype: torch.dtype = getattr(torch, precision)
        self.device = devices.resolve(device)
        self.simulator = self.scene.simulator(self.softness, self.dtype, self.device)
        self.action_size, self.tools_size = self.simulator.tools.action_size, self.simulator.tools.state_size
        self.observes_goal = self.varies if observe_goal is None else bool(observe_goal)
        self._mass = torch.tensor(self.particle_mass, dtype=self.dtype, device=self.device)
        mass = self.particle_mass * self.n_particles
        self._starts = Starts(own, self.simulator, self.n_particles, mass, target, self.observes_goal)
        self.has_target = self._starts.has_goal

    @functools.cached_property
    def start_points(self) -> np.ndarray:
        """Where the particles of `scene` start (n, 3), as they are observed."""
        points = bodies.particles(list(self.scene.bodies.values()), self.n_particles, self.simulator.resolution)[0]
        return self.units.outward(points)

    @property
    def start_tools(self) -> np.ndarray:
        return self.units.tools_outward(np.array(self.scene.tool_state), self.simulator.tools)

    @property
    def goals(self) -> Goals | None:
        """The goal of `scene`, as a batch of one."""
        return self._starts.middle.goals

    @property
    def target(self) -> Footprint:
        """That goal on the grid."""
        if not self.goals:
            raise ValueError("This task has no target.")
        return self.goals.footprints[0]

    def lasting(self, episode_steps: int) -> Self:
        """The same task, with episodes of another length."""
        other = copy.copy(self)
        other.episode_steps = limits.count("max_episode_steps", episode_steps)
        return other

    def guide(self, contact_loss: str, softness: float) -> Self:
        """The same task with gradients that are easier to follow: those of another form of the contact loss and, if
        this task's softness is 0, of contact at `softness`. The motion stays the same."""
        other = copy.copy(self)
        other.contact_loss = _form(contact_loss) if self.scene.loss.contact else self.contact_loss
        if not self.softness:
            other.simulator = self.scene.simulator(0, self.dtype, self.device, gradient_softness=softness)
        return other

    # ---- Starting

    @own_settings()
    def reset(
        self,
        batch: int | None = None,
        points: Any = None,
        tools: Any = None,
        *,
        generator: Any = None,
        episode: Any = None,
        material: Mapping[str, Any] | None = None,
        goal: Any = None,
    ) -> EpisodeState:
        """A batch of episodes at rest. Gradients reach `points`, `tools` and `material`.

        Each argument is given once for all envs, or for each.

        Args:
            batch: by default that of the other arguments, or else 1.
            points: (n, 3), in place of the task's own and with their materials. They are kept off the floor,
                where the model is unstable, and out of the far walls.
            tools: (k,), in place of the task's own.
            generator: what a task that varies draws from: a generator of NumPy or torch, or a seed. With one seed,
                env `i` gets `seed + i`.
            episode: the number of a test episode, which no generator draws.
            material: any of youngs_modulus, poisson_ratio, yield_stress, floor_friction and tool_friction. Each is a
                number or a tensor (batch,), or a dict of those by the names of bodies or of tools.
            goal: a cloud (m, 3), a grid of mass, or a file with one.
        """
        own_goals = overrides.goals(goal)
        if batch is None:
            batch = overrides.batch_of(points, tools, [generator, episode], material, own_goals)
        batch = self.check_batch("batch", batch)
        start = self._starts.draw(starts.keys(batch, generator, episode), with_goals=not own_goals)
        if points is not None:
            points = overrides.batched("points", points, batch, (self.n_particles, 3)).to(self.device, self.dtype)
            points = overrides.points(points, self.scene)
            probes = starts.given_probes(points)
            start = start.replace(points=points.expand(batch, -1, -1), probes=probes.repeat(batch // len(points)))
        if tools is not None:
            tools = overrides.batched("tools", tools, batch, (self.tools_size,)).to(self.device, torch.float64)
            start = start.replace(tools=overrides.tools(tools, self.scene).expand(batch, -1))
        if material is not None:
            start = overrides.material(material, start, self.scene)
        if own_goals:
            start = start.replace(goals=self._goals(own_goals, start))
        # Copies, since the caller may write to them.
        own = {name: getattr(start, name).clone(memory_format=torch.contiguous_format) for name in _GIVEN}
        return self._begin(State.at_rest(**own), start)

    def check_batch(self, name: str, batch: object) -> int:
        """`batch`, if so many envs are within the limits and fit in memory."""
        size = limits.batch(name, batch, self.n_particles)
        if (each := _NUMBERS_A_PARTICLE * self.dtype.itemsize * self.n_particles) * size > 2**27:
            memory.require(
                f"A batch of {self.n_particles:,} particles each", name, size, lambda b: b * each, self.device
            )
        return size

    def _goals(self, given: Any, start: Start) -> Goals:
        if len(given) not in (1, start.batch):
            raise ValueError(f"goal has {len(given)} entries, for {start.batch} envs.")
        shapes = [Shape(goals.read("goal", each, self.simulator.resolution, self.units)) for each in given]
        return self._starts.goals(shapes, start)

    def _begin(self, state: State, start: Start) -> EpisodeState:
        zero = torch.zeros(state.batch, dtype=torch.float64, device=self.device)
        begun = EpisodeState(
            **self.simulator.fields(state),
            steps=zero.long(),
            action=zero.new_zeros(state.batch, self.action_size),
            **dict.fromkeys(("start_loss", "start_iou", "start_distance"), zero),
            probes=start.probes,
            goals=start.goals,
            tasks=(self.file.identity,) * state.batch,
        )
        if not start.goals:
            return begun
        loss = self.loss(begun)
        iou, distance = (torch.from_numpy(each).to(zero) for each in (loss.terms.iou, loss.terms.distance))
        return begun.replace(start_loss=loss.total, start_iou=iou, start_distance=distance)

    @own_settings()
    def resume(self, state: State | str | os.PathLike[str]) -> EpisodeState:
        """A state of this task, or its file, checked and ready to go on. A bare `State` begins a new episode."""
        if isinstance(state, str | os.PathLike):
            state = EpisodeState.load(state)
        if not isinstance(state, State):
            raise ValueError(f"state must be a State, such as env.unwrapped.state, or its file; not {state!r:.60}.")
        if (n := state.points.shape[1]) != self.n_particles:
            raise ValueError(f"The state has {n:,} particles, and this task {self.n_particles:,}; set n_particles={n}.")
        if state.points.dtype != self.dtype:
            raise ValueError(f"The state is in {state.points.dtype}, and this task in {self.dtype}; set dtype.")
        if isinstance(state, EpisodeState):
            if other := [each for each in set(state.tasks) if not same_task(each, self.file.identity)]:
                raise ValueError(f"The state is of the task {other[0]}, and this is {self.file.identity}.")
            if state.goals and state.goals.footprints[0].resolution.cells != self.scene.cells:
                raise ValueError(f"The state's goal is on another grid than this task's {self.scene.cells} cells.")
        for name, value in self.simulator.fields(state).items():
            as_tensor(f"state.{name}", value)
        return self._as_episode(state.to(self.device))

    def _as_episode(self, state: State) -> EpisodeState:
        if isinstance(state, EpisodeState):
            return state
        if self.varies:
            raise ValueError("A bare State has no goal; put its fields in a state from reset, with replace.")
        start = self._starts.middle.repeat(state.batch)
        if state.points.shape == start.points.shape:
            state = state.replace(**{name: getattr(start, name) for name in CONSTANT if getattr(state, name) is None})
        return self._begin(state, start.replace(probes=starts.given_probes(state.points)))

    # ---- Going on

    @own_settings()
    def step(self, state: State, actions: Any) -> EpisodeState:
        """The state a step later. Actions (batch, action) are parts of each `action_scale`, clipped to [−1, 1]."""
        actions, state = as_tensor("action", actions), self._as_episode(state)
        if actions.shape != (expected := (state.batch, self.action_size)):
            raise ValueError(f"actions must have shape {expected}, not {tuple(actions.shape)}.")
        return self.simulator.step(state, actions, steps=state.steps + 1, action=actions.to(state.action).clamp(-1, 1))

    @own_settings()
    def advance(
        self, state: EpisodeState, actions: Any, guide: "Task | None" = None, running: Any = True, info: bool = False
    ) -> Transition:
        """`step`, with all that an env or an agent then needs to know. An env that diverges harms no other.

        Args:
            guide: from `guide()`. Gradients are then its own.
            running: which envs (batch,) to warn of, if they diverge.
        """
        step = (guide or self).step
        after = step(state, actions)
        if (diverged := ~np.isfinite(to_numpy(after.points.sum((1, 2))))).any():
            if (diverged & running).any():
                warnings.warn("The simulation diverged, so the episode is truncated.", RuntimeWarning, stacklevel=3)
            lost = torch.from_numpy(diverged).to(self.device)
            if after.points.requires_grad:  # Its gradient would be NaN even at a weight of zero, so cut it off.
                actions = as_tensor("action", actions).to(self.device)
                after = step(state.detach().where(lost, state), actions.detach().where(lost[:, None], actions))
            after = state.where(lost, after)
        if after.goals:  # For the calls below to share. It must not outlive them, or two callers would share a graph.
            vars(after)[_SHARED] = self._terms(after)
        try:
            guide_reward = reward = _checked_reward(guide or self, after)
            if guide and guide.contact_loss != self.contact_loss:
                with torch.no_grad():
                    reward = _checked_reward(self, after)
            report = self.info(after) if info else {}
        finally:
            vars(after).pop(_SHARED, None)
        truncated = diverged | (to_numpy(after.steps) >= self.episode_steps)
        return Transition(after, reward, truncated, diverged, guide_reward, report)

    # ---- Reading a state

    def observe(self, state: EpisodeState) -> dict[str, Tensor]:
        """ "points" and "tools"; and if the task observes its goal, "goal" and "time", the part that remains."""
        observation = self.seen(state.points, state.tools)
        if self.observes_goal:
            if state.goals:
                observation["goal"] = self.units.outward(state.goals.cloud())
            observation["time"] = (1 - state.steps.to(state.points) / self.episode_steps).clamp(min=0)[:, None]
        return observation

    def seen(self, points: Tensor, tools: Tensor) -> dict[str, Tensor]:
        """Those fields of a state, in the task's units."""
        tools = self.units.tools_outward(tools, self.simulator.tools)
        return {"points": self.units.outward(points), "tools": tools.to(points)}

    def reward(self, state: EpisodeState) -> Tensor:
        """For the step that led to `state` (batch,): the loss at the start less the loss now. Zero with no target."""
        return state.start_loss - self.loss(state).total if state.goals else torch.zeros_like(state.start_loss)

    @own_settings()
    def loss(self, state: State, contact_loss: str | None = None) -> Loss:
        """With the task's own form of the contact loss, unless another is named."""
        return self._terms(self._as_episode(state)).loss(
            self.contact_loss if contact_loss is None else _form(contact_loss)
        )

    def _terms(self, state: EpisodeState) -> Terms:
        shared = vars(state).get(_SHARED)
        return (
            shared
            if shared and shared.particle_mass is self._mass
            else Terms(self.scene, self.simulator, self._mass, state)
        )

    @own_settings(grad=False)
    def info(self, state: EpisodeState) -> dict[str, np.ndarray]:
        """What an env reports, each (batch,). Nothing if there is no target."""
        if not state.goals:
            return {}
        loss = self.loss(state)
        names = ["density", "sdf", "contact"]
        names += [name for name in ("keypoints", "grip", "shape") if getattr(self.scene.loss, name)]
        rows = [loss.total, *(getattr(loss, name) for name in names), state.start_iou, state.start_distance]
        *losses, start_iou, start_distance = np.array([to_numpy(row) for row in rows])
        iou, best_iou = loss.terms.iou, to_numpy(state.goals.own_iou)
        progress = (start_distance - loss.terms.distance) / np.maximum(start_distance, _NEAREST_START)
        return dict(zip(["loss", *(f"{name}_loss" for name in names)], losses, strict=True)) | {
            "iou": iou,
            "incremental_iou": np.minimum(np.maximum(iou - start_iou, 0) / np.maximum(best_iou - start_iou, 1e-12), 1),
            "progress": progress,
            "is_success": progress > self.scene.success,
        }

    def tool_states(self, tools: Any) -> dict[str, ToolState]:
        """Each tool's position, quaternion and joints by its name, from a state's or an observation's "tools"."""
        return self.scene.tool_states(tools)

    @own_settings(grad=False)
    def render(self, state: State, camera: Camera | Mapping[str, Any] | None = None, depth: bool = False) -> np.ndarray:
        """A frame of each env (batch, height, width, 3), with its goal as a ghost; or its depth image."""
        from ..rendering.frames import draw  # Stable-Baselines3 asks for frames that it never draws.

        own, placed = getattr(state, "goals", None), camera_for(self.scene.camera, camera, self.units)
        frames = [
            draw(self.simulator, state.points[i], state.tools[i], placed, own.footprints[i] if own else None, depth)
            for i in range(state.batch)
        ]
        return np.stack(frames) * np.float32(self.units.size) if depth else np.stack(frames)


_GIVEN = ("points", "tools", *CONSTANT)
_SHARED = "_terms"


def _form(contact_loss: Any) -> str:
    if contact_loss not in ("hard", "soft"):
        raise ValueError(f"contact_loss must be 'hard' or 'soft', not {contact_loss!r}.")
    return contact_loss


def _checked_reward(task: Task, state: EpisodeState) -> Tensor:
    reward = task.reward(state)
    if not (isinstance(reward, Tensor) and reward.shape == (state.batch,)):
        found = tuple(reward.shape) if isinstance(reward, Tensor) else type(reward).__name__
        raise ValueError(f"{type(task).__name__}.reward must give a tensor of shape ({state.batch},), not {found}.")
    return as_tensor(f"{type(task).__name__}.reward", reward)
