"""The model's equations on torch tensors or NumPy arrays, for code that needs a few of them outside a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .compiler import tracing
from .terms import Scalar, Tensor
from .tools import Tool, Tools


def apply[A: (torch.Tensor, np.ndarray)](equation: Callable[..., Any], *vectors: A) -> A:
    """Apply an equation of vectors, each along an array's last axis. Its outputs come flat along the last axis."""
    first: Any = vectors[0]
    broadcast: Any
    library, constant, broadcast = (
        (np, first.dtype.type, np.broadcast_arrays)
        if isinstance(first, np.ndarray)
        else (torch, first.new_tensor, torch.broadcast_tensors)
    )

    def lookup(table: tracing.Table, index: Any) -> Any:
        inside = library.nan_to_num(index).clip(0, len(table.values) - 1)
        if isinstance(first, np.ndarray):
            return table.values[np.asarray(inside, int)].astype(first.dtype)
        return torch.from_numpy(table.values).to(first.device)[inside.long()].to(first)

    operations = {name: getattr(library, name) for name in ("sqrt", "floor", "where")}
    operations |= {**tracing.ARITHMETIC, "input": lambda x: x, "lookup": lookup, "constant": constant}
    entries = [
        list(v.unbind(-1)) if isinstance(v, torch.Tensor) else [v[..., i] for i in range(v.shape[-1])] for v in vectors
    ]
    return library.stack(broadcast(*tracing.leaves(tracing.evaluate(equation, entries, operations))), -1)


def piece_distances[A: (torch.Tensor, np.ndarray)](tools: Sequence[Tool], state: A, points: A) -> A:
    """Signed distances (..., pieces) from points (..., 3) to every rigid piece of tools in `state` (..., k)."""

    def equation(point: Tensor, state: Tensor) -> list[Scalar]:
        return [tool.piece_distances(tool.pose(own), point) for tool, own in Tools(tools).each(state)]

    return apply(equation, points, state.to(points) if isinstance(state, torch.Tensor) else state)
