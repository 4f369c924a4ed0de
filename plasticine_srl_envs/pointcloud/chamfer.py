"""The Chamfer distance. K-d trees find the neighbours and torch measures them, so gradients flow."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..support.threads import parallel_map


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)


def _nearest(queries: Tensor, points: Tensor) -> Tensor:
    """For each of `queries` (n, 3), the index of the nearest of `points`."""
    if queries.is_cuda:
        distances = (
            torch.cdist(rows, points, compute_mode="donot_use_mm_for_euclid_dist") for rows in queries.split(4096)
        )
        return torch.cat([block.argmin(1) for block in distances])
    return torch.from_numpy(_tree(points.numpy()).query(queries.numpy())[1])


def chamfer(a: Tensor, b: Tensor) -> Tensor:
    """½ (mean distance from a to b + from b to a), not squared: (batch, n, 3), (batch, m, 3) -> (batch,)."""
    sources, targets = a.detach().unbind(), b.detach().unbind()
    nearest = parallel_map(_nearest, sources + targets, targets + sources)

    def one_way(source: Tensor, target: Tensor, indices: list[Tensor]) -> Tensor:
        return (source - select(target, torch.stack(indices))).norm(dim=-1).mean(-1)

    return (one_way(a, b, nearest[: len(a)]) + one_way(b, a, nearest[len(a) :])) / 2


def select(points: Tensor, indices: Tensor) -> Tensor:
    """points (batch, n, k) at indices (batch, m) -> (batch, m, k)."""
    return points.gather(1, indices[..., None].expand(-1, -1, points.shape[-1]))


def resampling_level(points: Tensor) -> Tensor:
    """The Chamfer distance (batch,) to be expected from each cloud to a fresh sample of its own shape.

    Each point is itself a fresh sample to all the others, so it is their mean distance to the nearest other one.
    """
    spacings = parallel_map(lambda cloud: _tree(cloud).query(cloud, [2])[0].mean(), points.detach().cpu().numpy())
    return points.new_tensor(spacings)
