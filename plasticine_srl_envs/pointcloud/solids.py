"""A solid of any shape, as voxels."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

#: The voxels around a solid that `distances` covers too.
_MARGIN = 8


@dataclass(frozen=True, eq=False)
class Solid:
    """Voxel (i, j, k) of `inside` begins at `low` + (i, j, k) · `spacing`."""

    inside: np.ndarray
    low: np.ndarray
    spacing: np.ndarray

    @functools.cached_property
    def _voxels(self) -> np.ndarray:
        return np.flatnonzero(self.inside)

    @property
    def volume(self) -> float:
        return len(self._voxels) * float(self.spacing.prod())

    @functools.cached_property
    def surface(self) -> np.ndarray:
        """The middles of its outermost voxels (n, 3)."""
        return self.low + (np.argwhere(self.inside & ~ndimage.binary_erosion(self.inside)) + 0.5) * self.spacing

    def points(self, fractions: np.ndarray) -> np.ndarray:
        """From points (n, 3) of the unit cube, axis by axis. Those that are spread evenly stay so."""
        voxels, shape = self._voxels, self.inside.shape
        first, last, places = np.zeros(len(fractions), int), np.full(len(fractions), len(voxels)), []
        for axis, stride in enumerate([shape[1] * shape[2], shape[2], 1]):
            rank = first + fractions[:, axis] * (last - first)
            layer = voxels[np.minimum(rank.astype(int), last - 1)] // stride
            first, last = voxels.searchsorted([layer * stride, (layer + 1) * stride])
            places.append(layer % shape[axis] + (rank - first) / (last - first))
        return self.low + np.stack(places, 1) * self.spacing

    @functools.cached_property
    def thickness(self) -> float:
        """The widest ball that, moved about inside it, reaches half of it."""
        depths, _, spacing = self.distances
        low, high = 0.0, -float(depths.min())
        for _ in range(6):
            radius = (low + high) / 2
            reached = ndimage.distance_transform_edt(depths > -radius, spacing) <= radius + spacing.mean()
            low, high = (radius, high) if reached[depths < 0].mean() >= 0.5 else (low, radius)
        return low + high

    @functools.cached_property
    def distances(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Signed, from its surface to the nodes of a lattice around it; the first node; and their spacing."""
        inside = np.pad(self.inside, _MARGIN)
        inner, outer = (ndimage.distance_transform_edt(each, self.spacing) for each in (inside, ~inside))
        signed = outer - inner + np.where(inside, 0.5, -0.5) * self.spacing.mean()
        smooth = ndimage.gaussian_filter(signed, 1.0, mode="nearest")  # Or normals would show the voxels.
        return smooth[::2, ::2, ::2], self.low + (0.5 - _MARGIN) * self.spacing, 2 * self.spacing
