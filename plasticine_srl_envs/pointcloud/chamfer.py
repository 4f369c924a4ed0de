"""The Chamfer distance. Neighbours are found without gradients and then measured with them."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from ..support.threads import parallel_map

#: How many pairs of points a GPU compares at once.
_TILE = 2**24
#: With more pairs than this in two clouds, a tree is faster on the CPU than comparing all.
_FEW_PAIRS = 2**17


def _tree(points: np.ndarray) -> KDTree:
    return KDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)


def _nearest_by_trees(a: Tensor, b: Tensor) -> list[Tensor]:
    """For each point of `a` (batch, n, 3) the index of the nearest of `b`, and the other way round."""
    found = parallel_map(lambda one, other: _tree(other.numpy()).query(one.numpy())[1], [*a, *b], [*b, *a])
    return [torch.from_numpy(np.stack(each)) for each in (found[: len(a)], found[len(a) :])]


def _nearest_of_few(queries: Tensor, points: Tensor) -> Tensor:
    """As `_nearest_by_products`, in NumPy, whose argmin is several times as fast. Once centred, float32 is enough."""
    middle = points[:, :1].numpy()
    q, p = queries.numpy() - middle, (points.numpy() - middle).swapaxes(1, 2)
    rows, columns = np.dstack([-q, np.ones_like(q[..., 0])]), np.hstack([p, np.square(p).sum(1, keepdims=True) / 2])
    return torch.from_numpy(np.stack([(one @ other).argmin(1) for one, other in zip(rows, columns, strict=True)]))


def _nearest_by_products(queries: Tensor, points: Tensor) -> Tensor:
    """One way round, a tile at a time. The nearest p to q has the least |p|²/2 − p · q, which needs float64."""
    queries, points = queries.double(), points.double()
    halves, rows = points.square().sum(-1)[:, None] / 2, max(1, _TILE // points[..., 0].numel())
    return torch.cat([halves.baddbmm(tile, points.mT, alpha=-1).argmin(-1) for tile in queries.split(rows, 1)], 1)


def chamfer(a: Tensor, b: Tensor) -> Tensor:
    """½ (mean distance from a to b + from b to a), not squared: (batch, n, 3), (batch, m, 3) -> (batch,)."""
    clouds = a.detach(), b.detach()
    if a.is_cuda or a.shape[1] * b.shape[1] <= _FEW_PAIRS:
        in_b, in_a = map(_nearest_by_products if a.is_cuda else _nearest_of_few, clouds, clouds[::-1])
    else:
        in_b, in_a = _nearest_by_trees(*clouds)
    return ((a - select(b, in_b)).norm(dim=-1).mean(-1) + (b - select(a, in_a)).norm(dim=-1).mean(-1)) / 2


def select(points: Tensor, indices: Tensor) -> Tensor:
    """points (batch, n, k) at indices (batch, m) -> (batch, m, k)."""
    return points.gather(1, indices[..., None].expand(-1, -1, points.shape[-1]))


def resampling_level(points: Tensor) -> Tensor:
    """The Chamfer distance (batch,) to be expected from each cloud to a fresh sample of its own shape.

    Each point is itself a fresh sample to all the others, so it is their mean distance to the nearest other one.
    """
    spacings = parallel_map(lambda cloud: _tree(cloud).query(cloud, [2])[0].mean(), points.detach().cpu().numpy())
    return points.new_tensor(spacings)
