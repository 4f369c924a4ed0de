"""Following fixed parts of the material, whichever particles were sampled, and how far their shape is from a goal's.

A *probe* is a point of the material that moves with the particles around it. A *keypoint* is the mean of a
compact group of probes.
"""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from torch import Tensor

from ..pointcloud.arrays import to_numpy
from ..pointcloud.chamfer import select
from ..support.batches import Batch, field
from . import sampling

PROBES, KEYPOINTS = 256, 8
_NEIGHBOURS = 8
#: A shape is compared along this many directions, in as many slices of equal mass, which average out noise.
_DIRECTIONS = _SLICES = 16


@dataclass(frozen=True, eq=False)
class Probes(Batch):
    """Each probe is a weighted sum of some `particles`, and each keypoint one of them all."""

    particles: Tensor = field(PROBES, "neighbours")
    weights: Tensor = field(PROBES, "neighbours")
    keypoint_weights: Tensor = field(KEYPOINTS, "particles")

    @classmethod
    def _of(cls, particles: np.ndarray, weights: np.ndarray, n: int, like: Tensor) -> "Probes":
        rows = np.arange(PROBES)[:, None] * KEYPOINTS // PROBES * n
        means = np.bincount((rows + particles).ravel(), weights.ravel(), KEYPOINTS * n) * (KEYPOINTS / PROBES)
        floats = (torch.from_numpy(each)[None].to(like) for each in (weights, means.reshape(KEYPOINTS, n)))
        return cls(torch.from_numpy(particles)[None].to(like.device), *floats)

    @classmethod
    def at(cls, places: np.ndarray, points: np.ndarray, like: Tensor) -> "Probes":
        """Probes at `places` (PROBES, 3) among particles (n, 3). Their weights follow an affine motion exactly."""
        distances, nearest = KDTree(points, balanced_tree=False).query(
            places, range(1, min(_NEIGHBOURS, len(points)) + 1)
        )
        nearest, distances = (np.resize(each.T, (_NEIGHBOURS, PROBES)).T.copy() for each in (nearest, distances))
        reach = distances.max(1, keepdims=True) + 1e-9
        near = np.exp(-2 * np.square(distances / reach))
        near /= near.sum(1, keepdims=True)
        offsets = (points[nearest] - places[:, None]) / reach[..., None]
        mean = near[:, None] @ offsets
        centred = offsets - mean
        moments = (near[..., None] * centred).swapaxes(1, 2) @ centred + 1e-4 * np.eye(3)
        weights = near * (1 - (centred @ np.linalg.solve(moments, mean.swapaxes(1, 2)))[..., 0])
        return cls._of(nearest, weights, len(points), like)

    @classmethod
    def among(cls, points: np.ndarray, like: Tensor) -> "Probes":
        """For particles (n, 3) of a shape that is not known, some of the particles themselves."""
        particles = np.repeat(chosen(points)[:, None], _NEIGHBOURS, 1)
        return cls._of(particles, np.full(particles.shape, 1 / _NEIGHBOURS), len(points), like)

    @functools.cached_property
    def _matrix(self) -> csr_array:
        """From all particles to all probes. Torch would wake its threads for the product, which takes far longer."""
        (batch, _, n), weights = self.keypoint_weights.shape, to_numpy(self.weights).ravel()
        columns = to_numpy(self.particles) + np.arange(0, batch * n, n)[:, None, None]
        starts = np.arange(0, len(weights) + 1, _NEIGHBOURS)
        return csr_array((weights, columns.ravel(), starts), (batch * PROBES, batch * n))

    def places(self, points: Tensor) -> np.ndarray:
        """Where the probes are (batch, PROBES, 3)."""
        return (self._matrix @ to_numpy(points).reshape(-1, 3)).reshape(-1, PROBES, 3)

    def shadows(self, points: Tensor) -> Tensor:
        """`shadows` of where they are, with gradients."""
        near = select(points, self.particles.flatten(1)).unflatten(1, (PROBES, -1))
        places = (self.weights.to(points)[..., None] * near).sum(2)
        return (points.new_tensor(_AXES) @ places.mT).sort().values @ points.new_tensor(_MEANS)

    def keypoints(self, points: Tensor) -> Tensor:
        """(batch, KEYPOINTS, 3)."""
        return self.keypoint_weights.to(points) @ points


def chosen(points: np.ndarray, masses: np.ndarray | None = None) -> np.ndarray:
    """The indices of points of a cloud that can serve as its probes."""
    indices = sampling.spread(points, PROBES, masses)
    return indices[sampling.compact_order(points[indices], KEYPOINTS)]


def keypoints(places: np.ndarray) -> np.ndarray:
    return places.reshape(KEYPOINTS, -1, 3).mean(1)


def _over_half_a_sphere(count: int) -> np.ndarray:
    height, angle = (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    ring = np.sqrt(1 - height**2)
    return np.stack([ring * np.cos(angle), height, ring * np.sin(angle)], 1).astype(np.float32)


_AXES = _over_half_a_sphere(_DIRECTIONS)
_MEANS = np.repeat(np.eye(_SLICES, dtype=np.float32), PROBES // _SLICES, 0) * (_SLICES / PROBES)


def shadows(places: np.ndarray) -> np.ndarray:
    """A shape, as where each slice of it lies along each direction (batch, direction, slice)."""
    along = _AXES @ places.astype(np.float32).swapaxes(1, 2)
    along.sort()
    return along @ _MEANS


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The sliced Wasserstein distance (batch,) between shapes, from their `shadows`. For a shift it is its length."""
    difference = (a - b).reshape(len(a), 1, -1)
    return np.sqrt(3 * (difference @ difference.swapaxes(1, 2))[:, 0, 0] / difference.shape[-1], dtype=float)
