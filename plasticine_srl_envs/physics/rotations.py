"""Quaternions (w, x, y, z), as equations over terms."""

import math

from .terms import Tensor, array, length, polynomial

# cos θ and sin θ / θ in powers of θ²: smooth at zero, and exact in float64 for a substep's θ < 0.35.
_COS = [(-1) ** k / math.factorial(2 * k) for k in range(6)]
_SINC = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)]


def cross(a: Tensor, b: Tensor) -> Tensor:
    return array(a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3))


def small_turn(rotation_vector: Tensor) -> Tensor:
    half = array(rotation_vector) / 2
    squared = half @ half
    return array([polynomial(squared, _COS), *(half * polynomial(squared, _SINC))])


def compose(a: Tensor, b: Tensor) -> Tensor:
    """The product a · b, renormalised."""
    q = array([a[0] * b[0] - a[1:] @ b[1:], *(a[0] * b[1:] + b[0] * a[1:] + cross(a[1:], b[1:]))])
    return q * (1 / length(q, 0))


def matrix(q: Tensor) -> Tensor:
    """The rotation matrix of a quaternion of any length."""
    w, x, y, z = q
    s = 2 / (q @ q)
    return array(
        [
            [1 - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)],
            [s * (x * y + w * z), 1 - s * (x * x + z * z), s * (y * z - w * x)],
            [s * (x * z - w * y), s * (y * z + w * x), 1 - s * (x * x + y * y)],
        ]
    )
