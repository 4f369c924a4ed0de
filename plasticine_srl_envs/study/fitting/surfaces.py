"""How far observed points lie from a simulated body's surface. It needs neither correspondence nor a camera's pose."""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import logsumexp, ndtri_exp

#: Particles are blurred by this many of their spacings, which takes in about so many of them.
_BLUR, _NEIGHBOURS = 0.8, 32
#: Deeper than where the blurred particles fill this much of space, depth cannot be told.
_FULL = 0.95
#: A cloud that crowds its own points less than this many times as much as the material would is not of a surface.
_CROWDED = 1.3


def _log_filled(queries: np.ndarray, points: np.ndarray, volume: float, blur: float, skip: int = 0) -> np.ndarray:
    """How much of space about each query is filled, if the points share that volume."""
    nearest = range(1 + skip, min(_NEIGHBOURS, len(points)) + 1)
    distances = KDTree(points, balanced_tree=False).query(queries, nearest)[0]
    return logsumexp(-0.5 * np.square(distances / blur), 1) + np.log(
        volume / len(points) / (2 * np.pi * blur**2) ** 1.5
    )


def heights(observed: np.ndarray, particles: np.ndarray, volume: float) -> np.ndarray:
    """Signed (m,), from the surface of particles (n, 3) to points (m, 3). At a surface, half of space is filled."""
    blur = _BLUR * (volume / len(particles)) ** (1 / 3)
    return -blur * ndtri_exp(np.minimum(_log_filled(observed, particles, volume, blur), np.log(_FULL)))


def outer(observed: np.ndarray, particles: np.ndarray, volume: float) -> np.ndarray:
    """The outer points of a cloud that fills its body. One that shows only a surface stays whole.

    Args:
        particles: of a body of that volume, and about that thickness.
    """
    blur = _BLUR * (volume / min(len(observed), len(particles))) ** (1 / 3)
    alike = particles[np.random.default_rng(0).permutation(len(particles))[: len(observed)]]
    own, usual = (np.exp(_log_filled(each, each, volume, blur, 1)) for each in (observed, alike))
    if np.median(own) > _CROWDED * np.median(usual):
        return observed
    offsets = observed[KDTree(observed).query(observed, min(_NEIGHBOURS, len(observed)))[1]].mean(1) - observed
    lopsided = np.linalg.norm(offsets, axis=1)
    return observed[lopsided >= np.median(lopsided)]
