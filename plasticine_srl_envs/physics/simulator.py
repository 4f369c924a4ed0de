"""The simulator as differentiable torch functions of an immutable state."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import grid, measure, step
from .compiler.program import Program
from .compiler.schedule import Runner
from .tools import Tool


@dataclass(frozen=True, eq=False)
class State:
    """A batch of worlds. Make a changed one with `replace`.

    Attributes:
        points: positions (batch, n, 3).
        velocities: (batch, n, 3).
        affine: velocity gradients C (batch, n, 3, 3).
        strain: F Fᵀ − I as xx, yy, zz, xy, xz, yz (batch, n, 6). Zero in undeformed material.
        tools: each tool's position, quaternion and joints (batch, k), always in float64.
    """

    points: Tensor
    velocities: Tensor
    affine: Tensor
    strain: Tensor
    tools: Tensor

    @classmethod
    def at_rest(cls, points: Tensor, tools: Tensor) -> "State":
        batch, n, _ = points.shape
        velocities, affine, strain = (points.new_zeros(batch, n, *shape) for shape in ((3,), (3, 3), (6,)))
        return cls(points, velocities, affine, strain, tools)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.points, self.velocities, self.affine, self.strain, self.tools))

    def replace(self, **fields: Tensor) -> "State":
        return dataclasses.replace(self, **fields)

    def map(self, function: Callable[[Tensor], Tensor]) -> "State":
        return State(*map(function, self))

    def detach(self) -> "State":
        return self.map(Tensor.detach)

    def where(self, mask: Tensor, other: "State") -> "State":
        """This state's worlds where `mask` (batch,) is true, and the other's elsewhere."""
        return State(*(a.where(mask.view(-1, *[1] * (a.ndim - 1)), b) for a, b in zip(self, other, strict=True)))


class Measures(NamedTuple):
    """With m the grid's mass and m* the target's, both counted in particles.

    Attributes:
        sums: Σ (|m − m*| − |m*|), Σ m · distance and Σ m · m* over the nodes (batch, 3), in float64.
        peak: max m (batch,). It has no gradient.
        distances: signed, from each movable tool to each particle (batch, tools, n).
    """

    sums: Tensor
    peak: Tensor
    distances: Tensor


@functools.cache
def _runner(
    program: Callable[..., Program], tools: tuple[Tool, ...], dtype: torch.dtype, device: torch.device, concurrent: bool
) -> Runner:
    return Runner(program(tools), dtype, device, concurrent)


class Simulator:
    """MLS-MPM for one material and one set of tools. It holds no state, and building one starts nothing.

    Args:
        concurrent: use the GPU's schedule. The default is to do so on a GPU.
    """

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
        concurrent: bool | None = None,
    ) -> None:
        self.tools, self.dtype, self.device = tuple(tools), dtype, device
        self.concurrent = device.type == "cuda" if concurrent is None else concurrent
        self._tools_size = sum(tool.state_size for tool in tools)
        mu = youngs_modulus / (2 * (1 + poisson_ratio))
        lam = 2 * mu * poisson_ratio / (1 - 2 * poisson_ratio)
        constants = [mu, lam, yield_stress / (2 * mu), *gravity, floor_friction, softness]
        self.constants = torch.tensor(constants, dtype=dtype)

    def step(self, state: State, actions: Tensor, guide: "Simulator | None" = None) -> State:
        """The state a step later. Actions (batch, action) are clipped to [−1, 1].

        The gradient is exact, unless a `guide` is given: it is then that of the guide's step from the same state.
        """
        self._check(state)
        return State(*_Step.apply(self, guide or self, actions, *state))

    def target(self, mass: Tensor, distance: Tensor) -> Tensor:
        """A target for `measure`, from its mass and its distance field, each (64, 64, 64)."""
        return grid.lay_out(torch.stack([mass, distance], -1).to(self.device, self.dtype))

    def measure(self, state: State, target: Tensor) -> Measures:
        self._check(state)
        return Measures(*_Measure.apply(self, target, state.points, state.tools))

    def _check(self, state: State) -> None:
        lead = tuple(state.points.shape[:2])
        shapes = [(*lead, 3), (*lead, 3), (*lead, 3, 3), (*lead, 6), (lead[0], self._tools_size)]
        for field, tensor, shape in zip(vars(state), state, shapes, strict=True):
            if tensor.shape != shape or 0 in shape:
                raise ValueError(f"state.{field} has shape {tuple(tensor.shape)}, where {shape} is needed.")

    def run(self, program: Callable[..., Program], **inputs: Tensor) -> dict[str, Tensor]:
        runner = _runner(program, self.tools, self.dtype, self.device, self.concurrent)
        batch, n, _ = inputs["x_in"].shape
        return runner(batch, n, **inputs)


_FIELDS = [*step.FIELDS, "tools"]


def _named(suffix: str, tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {name + suffix: tensor for name, tensor in zip(_FIELDS, tensors, strict=True)}


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, simulator: Simulator, guide: Simulator, actions: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.simulator = guide
        ctx.save_for_backward(actions, *state)
        out = simulator.run(step.forward, constants=simulator.constants, actions=actions, **_named("_in", state))
        return tuple(out[name + "_out"].view_as(field) for name, field in zip(_FIELDS, state, strict=True))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        actions, *state = ctx.saved_tensors
        inputs = _named("_in", state) | _named("_out_grad", grads)
        out = ctx.simulator.run(step.backward, constants=ctx.simulator.constants, actions=actions, **inputs)
        out["tools_grad"] = out["tools_grad"].sum(1)
        fields = (out[name + "_grad"].view_as(field).to(field) for name, field in zip(_FIELDS, state, strict=True))
        return None, None, out["actions_grad"].sum(1).to(actions), *fields


class _Measure(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, simulator: Simulator, target: Tensor, points: Tensor, tools: Tensor) -> tuple[Tensor, ...]:
        ctx.simulator, ctx.target = simulator, target
        ctx.save_for_backward(points, tools)
        out = simulator.run(measure.forward, target=target, x_in=points, tools_in=tools)
        ctx.mark_non_differentiable(out["peak"])
        return out["sums"], out["peak"], out["distances"].flatten(2)[..., : points.shape[1]]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, sums_grad: Tensor, _: Tensor, distances_grad: Tensor) -> tuple[Tensor | None, ...]:
        points, tools = ctx.saved_tensors
        grads = {"sums_grad": sums_grad, "distances_grad": distances_grad.mT}
        out = ctx.simulator.run(measure.backward, target=ctx.target, x_in=points, tools_in=tools, **grads)
        return None, None, out["x_grad"].to(points), out["tools_grad"].to(tools)
