"""The model's equations on torch tensors, for code that needs a few of them outside a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .compiler import tracing
from .terms import Scalar, Tensor
from .tools import Tool, Tools

_OPERATIONS = {"sqrt": torch.sqrt, "floor": torch.floor, "where": torch.where, "input": lambda x: x, **tracing.ARITHMETIC}


def apply(equation: Callable[..., Any], *vectors: torch.Tensor) -> torch.Tensor:
    """Apply an equation of vectors, each along a tensor's last axis. Its outputs come flat along the last axis."""
    operations = _OPERATIONS | {"constant": vectors[0].new_tensor}
    outputs = tracing.evaluate(equation, [list(vector.unbind(-1)) for vector in vectors], operations)
    return torch.stack(torch.broadcast_tensors(*tracing.leaves(outputs)), -1)


def piece_distances(tools: Sequence[Tool], state: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Signed distances (..., pieces) from points (..., 3) to every rigid piece of tools in `state` (..., k)."""

    def equation(point: Tensor, state: Tensor) -> list[Scalar]:
        return [tool.piece_distances(tool.pose(own), point) for tool, own in Tools(tools).each(state)]

    return apply(equation, points, state.to(points))
