"""One-to-one matching of two clouds, at nearly the least total squared distance.

The exact assignment takes seconds at 8,192 points. Here both clouds are split at medians into
cells, and each cell is solved exactly. Then the pairs are regrouped along other directions and
solved again, which can only lower the total.
"""

import itertools
import math

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..support import threads
from ..support.threads import parallel_map

_CELL = 64
#: Up to this many points, the exact assignment is the faster.
_EXACT = 400
#: The directions of each regrouping.
_TURNS = Rotation.random(6, np.random.default_rng(0)).as_matrix()


def match(source: Tensor, target: Tensor) -> Tensor:
    """For clouds (batch, n, 3), a permutation (batch, n): `source[b, order[b, i]]` goes with `target[b, i]`."""
    if source.shape != target.shape:
        raise ValueError(
            f"Only clouds of one shape can be matched, not {tuple(source.shape)} and {tuple(target.shape)}."
        )
    clouds = (cloud.detach().cpu().double().numpy() for cloud in (source, target))
    shares = [max(1, threads.count() // len(source))] * len(source)
    return torch.from_numpy(np.stack(parallel_map(_match, *clouds, shares))).to(source.device)


def _match(source: np.ndarray, target: np.ndarray, share: int) -> np.ndarray:
    """With a `share` of the threads."""
    levels = round(math.log2(len(source) / _CELL)) if len(source) > _EXACT else 0
    rows, columns = _sort_into_cells(levels, source, target)
    _solve_cells(levels, source, rows, target, columns, share)
    for turn in _TURNS if levels else ():
        (order,) = _sort_into_cells(levels, (source[rows] + target[columns]) @ turn)
        rows, columns = rows[order], columns[order]
        _solve_cells(levels, source, rows, target, columns, share)
    return rows[np.argsort(columns)]


def _edges(n: int, level: int) -> np.ndarray:
    return np.arange(2**level + 1) * n // 2**level


def _sort_into_cells(levels: int, *clouds: np.ndarray) -> list[np.ndarray]:
    """An order for each cloud that halves it `levels` times. A cell is cut across the last cloud's widest axis."""
    n = len(clouds[0])
    orders = [np.arange(n) for _ in clouds]
    span = 2 * max(np.abs(cloud).max() for cloud in clouds) + 1
    for level in range(levels):
        edges, last = _edges(n, level), clouds[-1].take(orders[-1], 0)
        sizes = np.diff(edges)
        spread = np.add.reduceat(last**2, edges[:-1]) - np.add.reduceat(last, edges[:-1]) ** 2 / sizes[:, None]
        axis, offset = spread.argmax(1).repeat(sizes), (span * np.arange(len(sizes))).repeat(sizes)
        orders = [order[np.argsort(cloud[order, axis] + offset)] for cloud, order in zip(clouds, orders, strict=True)]
    return orders


def _solve_cells(
    levels: int, source: np.ndarray, rows: np.ndarray, target: np.ndarray, columns: np.ndarray, share: int
) -> None:
    """Reorder `columns` within each cell, to pair them best with `rows`."""
    edges = _edges(len(rows), levels)
    sizes = np.diff(edges)
    # Centring each cell's points, and lowering each column, keep the best assignment and hasten the solver.
    a, b = (
        p - (np.add.reduceat(p, edges[:-1]) / sizes[:, None]).repeat(sizes, 0) for p in (source[rows], target[columns])
    )
    cells = [slice(start, stop) for start, stop in itertools.pairwise(edges.tolist())]

    def solve(first: int) -> None:
        for cell in cells[first::share]:
            cost = cdist(a[cell], b[cell], "sqeuclidean")
            columns[cell] = columns[cell][linear_sum_assignment(cost - cost.min(0))[1]]

    parallel_map(solve, range(share))
