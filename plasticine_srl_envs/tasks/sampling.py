"""Spreading points evenly, which shows a shape with far fewer of them than chance does."""

import functools
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from ..support.isolation import own_settings

_DIMENSIONS = 6
_USUAL_SHIFT = tuple(np.random.default_rng(0).random(_DIMENSIONS))


@functools.lru_cache(16)
@own_settings()
def _sobol(n: int) -> np.ndarray:
    return torch.quasirandom.SobolEngine(_DIMENSIONS).draw(n, dtype=torch.float64).numpy()


def _shifted(n: int, first: int, shift: tuple[float, ...], normal: bool) -> np.ndarray:
    """Some axes of the sequence, from the `first` on."""
    shifted = _sobol(1 << max(n - 1, 0).bit_length())[:n, first : first + len(shift)] + shift
    uniform = shifted - np.floor(shifted)
    return ndtri(uniform.clip(1e-12)) if normal else uniform


_kept = functools.lru_cache(32)(_shifted)


class Even:
    """Stands in for a NumPy generator while one body is sampled. Each call gives further axes of a Sobol sequence.

    Args:
        rng: shifts the sequence, so that each sample is another and still uniform. Without it, all are the same.
    """

    def __init__(self, rng: np.random.Generator | None = None) -> None:
        self._rng, self._used = rng, 0
        self._shift = tuple(rng.random(_DIMENSIONS)) if rng else _USUAL_SHIFT

    def _next(self, size: int | tuple[int, int], normal: bool) -> np.ndarray:
        (n, width), first = (size, 1) if isinstance(size, int) else size, self._used
        self._used += width
        source: Any = _shifted if self._rng else _kept
        return source(n, first, self._shift[first : self._used], normal).reshape(size).copy()

    def random(self, size: int | tuple[int, int]) -> np.ndarray:
        return self._next(size, False)

    def uniform(self, low: float, high: float, size: int | tuple[int, int]) -> np.ndarray:
        return low + (high - low) * self.random(size)

    def normal(self, size: tuple[int, int]) -> np.ndarray:
        return self._next(size, True)

    def permutation(self, n: int) -> np.ndarray:
        return (self._rng or np.random.default_rng(0)).permutation(n)


#: Each of 10 bits, moved to every third place.
_SPACED_BITS = np.sum([(np.arange(1024) >> bit & 1) << 3 * bit for bit in range(10)], 0)


def spread(points: np.ndarray, count: int, masses: np.ndarray | None = None) -> np.ndarray:
    """The indices of `count` points of a cloud (n, 3), at equal steps of mass along a curve that fills space."""
    x, y, z = _SPACED_BITS[(points.T * 1023).astype(int).clip(0, 1023)]
    order = np.argsort(x << 2 | y << 1 | z)
    fractions = (np.arange(count) + 0.5) / count
    if masses is None:
        return order[(fractions * len(points)).astype(int)]
    totals = masses[order].cumsum()
    return order[totals.searchsorted(fractions * totals[-1])]


def compact_order(points: np.ndarray, groups: int) -> np.ndarray:
    """An order that cuts points (n, 3) into compact groups, by halving each along its longest axis in turn."""
    order = np.arange(len(points))[None]
    while len(order) < groups:
        own = points[order]
        along = own[np.arange(len(order)), :, np.ptp(own, axis=1).round(2).argmax(1)]
        order = np.take_along_axis(order, along.argsort(1, kind="stable"), 1).reshape(2 * len(order), -1)
    return order.ravel()
