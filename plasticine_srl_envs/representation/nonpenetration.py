"""Moving points the least distance that frees them from every tool and wall at once.

A point that one tool pushes into another, or into the floor, belongs where their surfaces meet.
So rays find a free place near the best, and Newton's method then finds the exact nearest point on
each meeting of the surfaces around it.
"""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from ..physics.on_tensors import piece_distances
from ..physics.simulator import Simulator
from ..support.isolation import own_settings

#: Freed points end this far from a tool, so that they are still free in float32.
_CLEARANCE = 1e-5
_RAYS = 96
#: Which of the three nearest surfaces a solution may lie on.
_MEETINGS = [choice for choice in itertools.product((True, False), repeat=3) if any(choice)]


def free(points: Tensor, world: Simulator, state: Tensor) -> Tensor:
    """Points (batch, n, 3) outside the tools, whose state is (batch, k). Points that were free do not move."""
    boxed = points.clamp(*world.resolution.bounds)
    with torch.no_grad():
        caught = piece_distances(world.tools, state[:, None], boxed.double()).amin(-1) < 0
    if not caught.any():
        return boxed
    start = points[caught].double()
    moved = _Freed.apply(start, state[caught.nonzero()[:, 0]], world)
    return boxed.index_put((caught,), moved.to(points))


class _Freed(torch.autograd.Function):
    """`_nearest_free`, with its first derivative by the points. Asking for any other raises."""

    @staticmethod
    def forward(ctx: Any, start: Tensor, state: Tensor, world: Simulator) -> Tensor:
        # Newton's method uses autograd itself, which inference mode and its tensors do not allow.
        with own_settings(grad=False, device=start.device):
            end, ctx.jacobian = _nearest_free(start.detach().clone(), world, state.detach().clone())
        return end

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("Freeing points from the tools has no second derivative.")
        if ctx.needs_input_grad[1]:
            raise NotImplementedError("Freeing points has no derivative by the tools' state; detach that.")
        return (gradient[:, None] @ ctx.jacobian)[:, 0], None, None


def _clearances(world: Simulator, state: Tensor, points: Tensor) -> Tensor:
    """To each piece of each tool, and to the six walls."""
    lowest, highest = world.resolution.bounds
    return torch.cat([piece_distances(world.tools, state, points) - _CLEARANCE, points - lowest, highest - points], -1)


def _nearest_free(start: Tensor, world: Simulator, state: Tensor) -> tuple[Tensor, Tensor]:
    """For points (m, 3), each with its own tools' state: where they go, and that place's derivative (m, 3, 3)."""
    # Most points lie in one surface, and are free once straight out of it.
    deepest = _clearances(world, state, start).argmin(-1, keepdim=True).expand(-1, 3)
    only_first = torch.tensor([True, False, False], device=start.device).expand_as(deepest)
    end, jacobian, solved = _project(start, start, world, state, deepest, only_first, iterations=3)
    if solved.all():
        return end, jacobian

    start, state = start[~solved], state[~solved]
    guess = _cast_rays(start, world, state)
    surfaces = _clearances(world, state, guess).topk(3, largest=False).indices
    meetings = torch.tensor(_MEETINGS, device=start.device)[:, None].expand(-1, len(start), -1)
    x, y, own_state, own_surfaces = (t.expand(len(meetings), *t.shape) for t in (start, guess, state, surfaces))
    places, slopes, valid = _project(x, y, world, own_state, own_surfaces, meetings, iterations=7)
    # The guess itself stands in, should no meeting be as near.
    places, slopes = torch.cat([places, guess[None]]), torch.cat([slopes, torch.zeros_like(slopes[:1])])
    lengths = (places - start).norm(dim=-1)
    best = torch.cat([lengths[:-1].where(valid, math.inf), lengths[-1:] + 1e-9]).argmin(0), torch.arange(len(start))
    end[~solved], jacobian[~solved] = places[best], slopes[best]
    return end, jacobian


def _cast_rays(start: Tensor, world: Simulator, state: Tensor) -> Tensor:
    """The nearest free place on rays spread over all directions. A ray slides along a wall that it meets."""
    index = torch.arange(_RAYS).to(start)
    height, angle = 1 - (2 * index + 1) / _RAYS, index * math.pi * (3 - math.sqrt(5))
    ring = (1 - height**2).sqrt()
    directions = torch.stack([ring * angle.cos(), height, ring * angle.sin()], -1)
    origin, travelled = start.clamp(*world.resolution.bounds)[:, None], start.new_zeros(len(start), _RAYS, 1)
    for step in range(64):
        places = (origin + travelled * directions).clamp(*world.resolution.bounds)
        depth = _CLEARANCE - piece_distances(world.tools, state[:, None], places).amin(-1)
        lengths = (places - start[:, None]).norm(dim=-1)
        shortest, best = lengths.where(depth <= 0, math.inf).min(1)
        going = (depth > 0) & (lengths < shortest[:, None])
        if not going.any() or (step >= 12 and shortest.isfinite().all()):
            break
        travelled = travelled + (going * (depth + 2e-4 * 1.2**step))[..., None]
    return places[torch.arange(len(start)), best]


def _project(
    x: Tensor, y: Tensor, world: Simulator, state: Tensor, surfaces: Tensor, active: Tensor, iterations: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The point nearest to `x` on the active ones of three surfaces, by Newton's method from `y`.

    It solves  y − x = Σ λ ∇d(y)  and  d(y) = 0.  Returns y, ∂y/∂x, and whether y is a free solution.
    """
    multipliers, identity = torch.zeros_like(y), torch.eye(3).to(y)
    for _ in range(iterations):
        with torch.enable_grad():
            copies = y[..., None, :].expand(*surfaces.shape, 3).clone().requires_grad_()
            distances = _clearances(world, state[..., None, :], copies).gather(-1, surfaces[..., None])[..., 0] * active
            (normals,) = torch.autograd.grad(distances.sum(), copies, create_graph=True)
            pull = (multipliers[..., None] * normals).sum(-2)
            rows = [torch.autograd.grad(pull[..., axis].sum(), copies, retain_graph=True)[0] for axis in range(3)]
        curvature, normals = torch.stack(rows, -1).sum(-3), normals.detach()
        top = torch.cat([identity - curvature, -normals.mT], -1)
        bottom = torch.cat([normals, torch.diag_embed((~active).to(y))], -1)
        inverse = torch.linalg.inv_ex(torch.cat([top, bottom], -2)).inverse
        change = (inverse @ torch.cat([y - x - pull.detach(), distances.detach()], -1)[..., None])[..., 0]
        y, multipliers = y - change[..., :3], multipliers - change[..., 3:]
    settled = change[..., :3].norm(dim=-1) < 1e-7
    valid = settled & (_clearances(world, state, y).amin(-1) > -1e-10) & inverse.isfinite().all(-1).all(-1)
    return y.clamp(*world.resolution.bounds), inverse[..., :3, :3], valid
