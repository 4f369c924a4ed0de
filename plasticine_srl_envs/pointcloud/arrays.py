"""Arrays and clouds, taken as users have them."""

import math
from typing import Any

import numpy as np
import torch

from ..support import limits


def as_tensor(name: str, value: Any) -> torch.Tensor:
    """Finite floats from a list, an array or a tensor. A float tensor comes back as it is, gradient and all."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, torch.Tensor) for item in value):
        value = torch.stack(list(value))
    if isinstance(value, torch.Tensor):
        tensor = value if value.is_floating_point() else value.double()
    else:
        try:
            tensor = torch.from_numpy(np.asarray(value).astype(np.float64, order="C", casting="same_kind"))
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be an array of real numbers, not {value!r:.60}.") from None
    if not math.isfinite(tensor.sum(dtype=torch.float64).item()):
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    return tensor


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Forcing takes several times as long, and every step does this a dozen times."""
    return tensor.numpy(force=tensor.requires_grad or not tensor.is_cpu)


def check_cloud(name: str, points: np.ndarray) -> np.ndarray:
    """`points`, if they are a cloud (n, 3)."""
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"{name} must have shape (n, 3), not {points.shape}.")
    limits.count(f"The number of points in {name}", len(points), limits.CLOUD_POINTS)
    return points
