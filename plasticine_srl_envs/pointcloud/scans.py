"""From a scan of things on a table to a solid. Scans have y up here, with the table at zero."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from .solids import Solid

#: A denser scan is thinned to this many points, and a solid has at most this many voxels along a side.
_MOST_POINTS, _MOST_VOXELS = 6000, 128
#: A point is a stray if its neighbours lie this many times as far away as is usual.
_NEIGHBOURS, _STRAY = 8, 1.5
#: A piece that is smaller than this part of the largest is dropped.
_SPECK = 0.05
#: The table's points are taken to reach this part of the way up the thing on it.
_TABLE = 0.25


class TableOffFloor(ValueError):
    """`args[0]` is the height of the scan's lowest parts."""


def filled(points: np.ndarray, table: float | None) -> Solid:
    """All that lies between the scan's upper surface and the floor.

    Args:
        table: the height up to which points are the table's. By default it is worked out.
    """
    points = np.unique(points, axis=0)
    if len(points) < 10 * _NEIGHBOURS:
        raise ValueError(f"only {len(points)} of its points are in the workspace and the crop; check their units")
    if table is None:
        bottom, top = np.quantile(_without_strays(_thinned(points), 3.0)[0][:, 1], [0.01, 0.995])
        if abs(bottom) > _TABLE * (top - bottom):
            raise TableOffFloor(bottom)
        table = bottom + _TABLE * (top - bottom)
        level, is_low = np.insert(points[:, ::2] - points[:, ::2].mean(0), 0, 1, axis=1), points[:, 1] <= table
        if np.quantile(level @ np.linalg.lstsq(level[is_low], points[is_low, 1])[0], 0.99) > table:
            raise ValueError("its table is not level. Turn it with quaternion, crop it, or give table")
    if (is_raised := points[:, 1] > table).sum() < 5 * _NEIGHBOURS:
        raise ValueError("nothing in it stands above the table")
    raised, reach = _without_strays(_thinned(points[is_raised]), _STRAY)
    low, high = raised.min(0) - 2 * reach, raised.max(0) + 2 * reach
    low[1], side = 0, max(reach / 4, (high - low).max() / _MOST_VOXELS)
    x, y, z = (np.arange(start + side / 2, stop, side) for start, stop in zip(low, high, strict=True))
    pixels = np.stack(np.meshgrid(x, z, indexing="ij"), -1)
    distances, nearest = KDTree(raised[:, ::2]).query(pixels, 5)
    # Gaps between the points are closed, and the outline stays where they end.
    covered = ndimage.distance_transform_edt(distances[..., 0] < 1.2 * reach, side) > 1.1 * reach
    pieces, _ = ndimage.label(ndimage.binary_opening(covered, iterations=max(1, round(reach / side / 2))))
    sizes = np.bincount(pieces.ravel(), (pieces > 0).ravel())
    if not sizes.any():
        raise ValueError("its points above the table are too few or scattered to make a surface")
    heights = ndimage.gaussian_filter(raised[nearest, 1].max(-1), 1.0) * (sizes >= _SPECK * sizes.max())[pieces]
    return Solid(y[:, None] < heights[:, None], low, np.full(3, side))


def _thinned(points: np.ndarray) -> np.ndarray:
    """To a point a voxel, where they are too many. That evens out a camera's dense and sparse parts too."""
    side, all_of_them = np.ptp(np.quantile(points, [0.01, 0.99], axis=0), axis=0).max() / 150, points
    while len(points) > _MOST_POINTS:
        cells = np.floor((all_of_them - all_of_them.min(0)) / side).astype(np.int64) @ [2**40, 2**20, 1]
        points, side = all_of_them[np.unique(cells, return_index=True)[1]], 1.5 * side
    return points


def _without_strays(points: np.ndarray, factor: float) -> tuple[np.ndarray, float]:
    """Those that are left, and how far their neighbours usually reach."""
    reaches = KDTree(points).query(points, [_NEIGHBOURS + 1])[0][:, 0]
    return points[reaches <= factor * (usual := float(np.median(reaches)))], usual
