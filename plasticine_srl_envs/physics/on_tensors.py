"""The model's equations on torch tensors, for code that needs a few of them outside a kernel."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import particles, terms
from .constants import GRID
from .tools import Tool

_OPERATIONS = {**terms.ARITHMETIC, "sqrt": torch.sqrt, "floor": torch.floor, "where": torch.where, "input": lambda x: x}


def apply(equation: Callable[..., Any], *vectors: torch.Tensor) -> torch.Tensor:
    """Apply an equation of vectors, each along a tensor's last axis. Its outputs come flat along the last axis."""
    operations = _OPERATIONS | {"constant": vectors[0].new_tensor}
    outputs = terms.evaluate(equation, [list(vector.unbind(-1)) for vector in vectors], operations)
    return torch.stack(torch.broadcast_tensors(*terms.leaves(outputs)), -1)


def piece_distances(tools: Sequence[Tool], state: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Signed distances (..., pieces) from points (..., 3) to every rigid piece of tools in `state` (..., k)."""

    def equation(point: terms.Tensor, state: terms.Tensor) -> list[terms.Scalar]:
        states = terms.split(state, [tool.state_size for tool in tools])
        return [tool.piece_distances(tool.pose(own), point) for tool, own in zip(tools, states, strict=True)]

    return apply(equation, points, state.to(points))


def grid_mass(points: torch.Tensor) -> torch.Tensor:
    """The mass (64, 64, 64) that points (n, 3) of unit mass put on the grid."""
    wx, wy, wz = apply(particles.weights, points).unflatten(-1, (3, 3)).unbind(1)
    weights = wx[:, :, None, None] * wy[:, None, :, None] * wz[:, None, None, :]
    offsets = torch.tensor(list(itertools.product((-1, 0, 1), repeat=3)))
    nodes = (apply(particles.centre_node, points).long()[:, None] + offsets) @ torch.tensor([GRID**2, GRID, 1])
    return torch.bincount(nodes.flatten(), weights.flatten(), GRID**3).view(GRID, GRID, GRID)
