"""The functional, batched, differentiable core of every env, agent and trainer."""

import functools
import os
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..physics.constants import HIGHEST, LOWEST, REFERENCE_MASS
from ..physics.simulator import State
from ..physics.terms import split
from ..pointcloud.arrays import as_tensor, check_inside
from ..support import devices, limits, threads
from . import bodies, files, targets

#: Of the density and sdf losses, against the contact loss.
GRID_WEIGHT = 10.0


class Loss(NamedTuple):
    """Each (batch,), in float64. `total` is 10 · density + 10 · sdf + contact. `iou` has no gradient."""

    total: Tensor
    density: Tensor
    sdf: Tensor
    contact: Tensor
    iou: Tensor


class _Reference(NamedTuple):
    """What the loss needs of a target. `offsets` complete the simulator's sums with the nodes that it skips."""

    table: Tensor
    offsets: Tensor
    mass: float
    peak: float
    own_iou: float


class Task:
    """A scene, a target and a loss. It holds no state, and building one starts nothing.

    Example:
        >>> task = Task("Rope", n_particles=1000)
        >>> actions = torch.zeros(1, task.action_size, requires_grad=True)
        >>> state = task.step(task.reset(), actions)
        >>> task.loss(state).total.sum().backward()

    Args:
        task: a built-in task's name, or the path of a task file.
        variant: counted from 1.
        particle_mass: the reward scales with it and the motion does not. The default keeps the
            material's mass at PlasticineLab's, whatever `n_particles` is.
        target: in place of the task's own, a grid (64, 64, 64) or a cloud (n, 3), as an array or a file.
        softness: contact reaches 2.3 / softness beyond a tool's surface. Zero means no margin.
        contact_loss: the distance from each movable tool to its nearest particle, or a smooth mean.
    """

    def __init__(
        self,
        task: str | os.PathLike[str],
        variant: int = 1,
        n_particles: int = 8192,
        particle_mass: float | None = None,
        target: Any = None,
        softness: float = 666.0,
        contact_loss: Literal["hard", "soft"] = "hard",
        dtype: str | torch.dtype = "float32",
        device: str | torch.device = "cpu",
    ) -> None:
        if contact_loss not in ("hard", "soft"):
            raise ValueError(f"contact_loss must be 'hard' or 'soft', not {contact_loss!r}.")
        if (precision := str(dtype).removeprefix("torch.")) not in ("float32", "float64"):
            raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
        threads.share_cores()
        self.file = files.load(task)
        self.scene, self.variant = self.file.scene(variant), int(variant)
        self.n_particles = limits.count("n_particles", n_particles, limits.PARTICLES)
        if particle_mass is None:
            particle_mass = self.scene.reference_particles * REFERENCE_MASS / self.n_particles
        self.particle_mass = limits.number("particle_mass", particle_mass, positive=True)
        self.softness, self.contact_loss = limits.number("softness", softness, positive=False), contact_loss
        self.dtype: torch.dtype = getattr(torch, precision)
        self.device = devices.resolve(device)
        self.simulator = self.scene.simulator(self.softness, self.dtype, self.device)
        self.action_size, self.tools_size = self.scene.action_size, len(self.scene.tool_state)
        #: Where the particles start (n, 3).
        self.start_points = bodies.sample(list(self.scene.bodies.values()), self.n_particles)
        if (source := self.scene.target.file if target is None else target) is not None:
            self.target = targets.given(source, self.particle_mass * self.n_particles)  # So that a bad one fails now.

    @functools.cached_property
    def target(self) -> targets.Target:
        return targets.from_recipe(self.scene, self.particle_mass * self.n_particles, self.device)

    @functools.cached_property
    def _reference(self) -> _Reference:
        mass = self.target.mass
        table = self.simulator.target(
            torch.from_numpy(mass / self.particle_mass), torch.from_numpy(self.target.distance)
        )
        offsets = torch.tensor([np.abs(mass).sum(), 0, 0], dtype=torch.float64, device=self.device)
        total, peak = float(mass.sum()), float(mass.max())
        overlap = float(np.square(mass / peak).sum())
        return _Reference(table, offsets, total, peak, overlap / (2 * total / peak - overlap))

    @property
    def target_iou(self) -> float:
        """The target's IoU with itself, which is below one because the grids are soft."""
        return self._reference.own_iou

    def reset(self, batch: int | None = None, points: Any = None, tools: Any = None) -> State:
        """A batch of worlds at rest. Gradients reach `points` and `tools`.

        Args:
            batch: by default that of `points` or `tools`, or else 1.
            points: (n, 3) or (batch, n, 3), in place of the task's own. They are raised to at least
                0.0025 on each axis, below which the model is unstable, and lowered to the far walls.
            tools: (k,) or (batch, k), in place of the task's own.
        """
        points = as_tensor("points", self.start_points if points is None else points)
        tools = as_tensor("tools", self.scene.tool_state if tools is None else tools)
        if batch is None:
            batch = len(points) if points.ndim == 3 else len(tools) if tools.ndim == 2 else 1
        batch = limits.batch("batch", batch, self.n_particles)
        points = _batched("points", points, batch, (self.n_particles, 3))
        tools = _batched("tools", tools, batch, (self.tools_size,)).to(self.device, torch.float64)
        check_inside("points", *map(float, points.detach().aminmax()))
        return State.at_rest(points.to(self.device, self.dtype).clamp(LOWEST, HIGHEST), self._checked(tools))

    def _checked(self, tools: Tensor) -> Tensor:
        columns = []
        states = split(tools.T, [tool.state_size for tool in self.simulator.tools])
        for name, state in zip(self.scene.tools, states, strict=True):
            check_inside(f"tools: the position of '{name}'", *map(float, state[:3].detach().aminmax()))
            norm = state[3:7].norm(dim=0)
            if (norm < 1e-6).any():
                raise ValueError(f"tools: '{name}' has a zero quaternion; use (1, 0, 0, 0) for no rotation.")
            if (state[7:] < 0).any():
                raise ValueError(f"tools: '{name}' has a negative gap.")
            columns += [state[:3], state[3:7] / norm.where((norm < 0.999) | (norm > 1), 1), state[7:]]
        return torch.cat(columns).T.contiguous()

    def step(self, state: State, actions: Any) -> State:
        """The state a step later. Actions (batch, action) are clipped to [−1, 1]."""
        actions = as_tensor("action", actions)
        if actions.shape != (expected := (len(state.points), self.action_size)):
            raise ValueError(f"actions must have shape {expected}, not {tuple(actions.shape)}.")
        return self.simulator.step(state, actions)

    def loss(self, state: State, contact_loss: str | None = None) -> Loss:
        """With the task's own form of the contact loss, unless another is named."""
        reference = self._reference
        sums, peak, distances = self.simulator.measure(state, reference.table)
        density, sdf, overlap = torch.add(reference.offsets, sums, alpha=self.particle_mass).unbind(1)
        if (contact_loss or self.contact_loss) == "hard":
            reach = distances.amin(-1).relu()
        else:
            gaps = distances.relu()
            weights = 1 / (1 + 1e4 * gaps.square())
            reach = (weights * gaps).sum(-1) / weights.sum(-1)
        contact = reach.square().sum(-1).double()
        # Σ ab / (Σ a + Σ b − Σ ab), multiplied through by both peaks.
        overlap = overlap.detach()
        iou = overlap / (peak * reference.mass + state.points.shape[1] * reference.peak - overlap)
        return Loss(torch.add(contact, density + sdf, alpha=GRID_WEIGHT), density, sdf, contact, iou)


def _batched(name: str, value: Tensor, batch: int, shape: tuple[int, ...]) -> Tensor:
    if value.shape not in (shape, (1, *shape), (batch, *shape)):
        hint = " The number of points is set by n_particles." if name == "points" else ""
        raise ValueError(f"{name} must have shape {shape} or {(batch, *shape)}, not {tuple(value.shape)}.{hint}")
    return value.expand(batch, *shape)
