"""The functions that equations are written with, a tool's shape among them.

A `Scalar` takes + − * / < and >, and a `Tensor` is a NumPy object array of those. An equation cannot
branch on a value; `where` chooses between two. The compiler derives every gradient.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .compiler.adjoints import gradient as gradient
from .compiler.tracing import Scalar as Scalar
from .compiler.tracing import Table as Table
from .compiler.tracing import Tensor as Tensor
from .compiler.tracing import elementwise
from .compiler.tracing import where as where

sqrt = elementwise("sqrt", 1)
floor = elementwise("floor", 1)
less = elementwise("less", 2)


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """At a tie the gradient goes to `a`."""
    return where(less(a, b), b, a)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    """At a tie the gradient goes to `a`."""
    return where(less(b, a), b, a)


def clamp(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return minimum(maximum(x, low), high)


def absolute(x: Tensor) -> Tensor:
    """The gradient at zero is zero, as a central difference has it."""
    return x * where(less(0, x), 1, where(less(x, 0), -1, 0))


def length(v: Tensor, floor_squared: float = 1e-14) -> Scalar:
    """The constant under the root keeps the gradient finite at zero."""
    return sqrt(v @ v + floor_squared)


def array(values: Iterable[Any]) -> Tensor:
    return np.array(list(values), dtype=object)


def plus(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first)


def split(values: Any, sizes: Iterable[int]) -> list[Any]:
    """Consecutive slices of the given sizes."""
    return [values[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Σ cₖ xᵏ, by Horner's rule."""
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result
