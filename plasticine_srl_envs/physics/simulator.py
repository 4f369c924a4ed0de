"""The simulator as differentiable torch functions of an immutable state."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..support.derivatives import apply, first_order
from ..support.isolation import own_settings
from . import measure, step
from .compiler.program import Program
from .compiler.runner import Runner
from .resolution import Resolution
from .state import CONSTANT, MOVING
from .state import State as State
from .tools import Tool, Tools


class Measures(NamedTuple):
    """With m the grid's mass and m* the goal's.

    Attributes:
        sums: Σ (|m − m*| − |m*|), Σ m · distance and Σ m · m* over the nodes (batch, 3), in float64.
        peak: max m, counted in particles (batch,). It has no gradient.
        distances: signed, from each movable tool to each particle (batch, tools, n).
    """

    sums: Tensor
    peak: Tensor
    distances: Tensor


@functools.cache
def _runner(program: Callable[..., Program], arguments: tuple[Any, ...], *target: Any) -> Runner:
    return Runner(program(*arguments), *target)


class Simulator:
    """MLS-MPM for one set of tools. It holds no state, and building one starts nothing.

    Args:
        youngs_modulus, poisson_ratio, yield_stress, floor_friction: for a state that has none of its own.
        gradient_softness: if given, the gradient of a step is that of the same step at this softness.
        concurrent: use the GPU's schedule. The default is to do so on a GPU.
    """

    @own_settings(grad=False)
    def __init__(
        self,
        tools: Sequence[Tool],
        *,
        youngs_modulus: float,
        poisson_ratio: float,
        yield_stress: float,
        gravity: Sequence[float],
        floor_friction: float,
        softness: float,
        dtype: torch.dtype,
        device: torch.device,
        resolution: Resolution = Resolution(),
        gradient_softness: float | None = None,
        concurrent: bool | None = None,
    ) -> None:
        self.tools, self.resolution, self.dtype, self.device = Tools(tools), resolution, dtype, device
        self.concurrent = device.type == "cuda" if concurrent is None else concurrent
        tensor = functools.partial(torch.tensor, dtype=dtype, device=device)
        self._defaults = {
            "material": tensor([youngs_modulus, poisson_ratio, yield_stress]),
            "friction": tensor([floor_friction, *(tool.friction for tool in tools)]),
        }
        self._forward = {"gravity": tensor(gravity), "softness": tensor(softness)}
        self._backward = self._forward | ({} if gradient_softness is None else {"softness": tensor(gradient_softness)})
        self._sizes = {"tools": self.tools.state_size, "surfaces": 1 + len(tools)}

    @own_settings()
    def step[S: State](self, state: S, actions: Tensor, **changes: Any) -> S:
        """A step later, with `changes` to the other fields. Actions (batch, action) are clipped to [−1, 1]."""
        moved = apply(_Step, self, actions, *self.fields(state).values())
        return state.replace(**dict(zip(MOVING, moved, strict=True)), **changes)

    @own_settings()
    def measure(self, state: State, goals: Mapping[str, Tensor], particle_mass: Tensor) -> Measures:
        """Against each env's goal, from `footprints.pack`."""
        self.fields(state)
        sums, peak, blocks = apply(_Measure, self, {**goals, "particle_mass": particle_mass}, state.points, state.tools)
        return Measures(sums, peak, blocks.flatten(2)[..., : state.points.shape[1]])

    def deposit(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that a cloud (n, 3) touches, and how many particles' worth each gets. Always in float64."""
        runner = _runner(measure.deposit, (self.resolution, Tools()), torch.float64, self.device, self.concurrent)
        out = runner(1, len(points), points_in=torch.from_numpy(points))
        nodes, counts = (out[name].view(-1)[: out["length"].item()].cpu().numpy() for name in ("nodes", "counts"))
        return nodes.astype(np.int32), counts.copy()

    def fields(self, state: State) -> dict[str, Tensor]:
        """Each field of a `State`, with the defaults filled in and the shapes checked."""
        fields = {}
        for name, shape in _shapes(tuple(state.points.shape[:2]), *self._sizes.items()).items():
            fields[name] = tensor = self._defaults[name].expand(shape) if (own := getattr(state, name)) is None else own
            if tensor.shape != shape or 0 in shape:
                raise ValueError(f"state.{name} has shape {tuple(tensor.shape)}, where {shape} is needed.")
        return fields

    def run(self, program: Callable[..., Program], *options: Any, **inputs: Tensor) -> dict[str, Tensor]:
        batch, n, _ = inputs["points_in"].shape
        return _runner_of(self, program, *options)(batch, n, **inputs)


@functools.lru_cache(64)
def _runner_of(own: Simulator, program: Callable[..., Program], *options: Any) -> Runner:
    """Found by the simulator's identity, since hashing and comparing its tools would slow every step."""
    return _runner(program, (own.resolution, own.tools, *options), own.dtype, own.device, own.concurrent)


@functools.lru_cache(64)
def _shapes(lead: tuple[int, ...], *named: tuple[str, int]) -> dict[str, tuple[Any, ...]]:
    sizes: dict[Any, int] = dict(named, particles=lead[-1])
    return {name: (lead[0], *(sizes.get(size, size) for size in shape)) for name, shape in State.shapes().items()}


def _named(suffix: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {name + suffix: tensor for name, tensor in zip(MOVING + CONSTANT, tensors, strict=False)}


class _Step(torch.autograd.Function):
    @staticmethod
    def alone(simulator: Simulator, actions: Tensor, *fields: Tensor) -> tuple[Tensor, ...]:
        out = simulator.run(step.forward, actions=actions, **simulator._forward, **_named("_in", fields))
        moved = ((out[name + "_out"], field) for name, field in zip(MOVING, fields, strict=False))
        return tuple(new if new.ndim == old.ndim else new.view_as(old) for new, old in moved)

    @staticmethod
    def forward(ctx: Any, simulator: Simulator, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.simulator = simulator
        ctx.save_for_backward(*inputs)
        return _Step.alone(simulator, *inputs)

    @staticmethod
    @first_order
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        actions, *fields = ctx.saved_tensors
        inputs = _named("_in", fields) | _named("_out_grad", grads) | ctx.simulator._backward
        out = ctx.simulator.run(step.backward, any(ctx.needs_input_grad[-len(CONSTANT) :]), actions=actions, **inputs)
        # Each part of an env gives its own share of these.
        out |= {name: out[name].sum(1) for name in ("actions_grad", "tools_grad", "friction_grad") if name in out}
        wanted = {"actions_grad": actions, **_named("_grad", fields)}
        return None, *(out[name].view_as(like).to(like) if name in out else None for name, like in wanted.items())


class _Measure(torch.autograd.Function):
    @staticmethod
    def alone(simulator: Simulator, goals: Any, points: Tensor, tools: Tensor) -> tuple[Tensor, ...]:
        out = simulator.run(measure.forward, points_in=points, tools_in=tools, **goals)
        return out["sums"], out["peak"], out["distances"]

    @staticmethod
    def forward(ctx: Any, simulator: Simulator, goals: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.simulator, ctx.goals = simulator, goals
        ctx.save_for_backward(*inputs)
        sums, peak, distances = _Measure.alone(simulator, goals, *inputs)
        ctx.mark_non_differentiable(peak)
        return sums, peak, distances

    @staticmethod
    @first_order
    def backward(ctx: Any, sums_grad: Tensor, _: Tensor, distances_grad: Tensor) -> tuple[Tensor | None, ...]:
        points, tools = ctx.saved_tensors
        grads = {"sums_grad": sums_grad, "distances_grad": distances_grad.clone()}  # Blocks need aligned memory.
        out = ctx.simulator.run(measure.backward, points_in=points, tools_in=tools, **ctx.goals, **grads)
        return None, None, out["points_grad"].to(points), out["tools_grad"].to(tools)
