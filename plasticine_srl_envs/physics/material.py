"""Fixed corotated elasticity with von Mises plasticity, without an SVD.

The material is isotropic, so it needs only B = F Fᵀ, and the state keeps the strain E = B − I,
which float32 holds far more finely than B. Write the trial B as s (I + D) with D traceless. By
Cayley–Hamilton D³ = p D + q I, so every function of D is three scalars on {I, D, D²}. Logarithm
and exponential are short series in that algebra: no branch, and smooth at rest.
"""

import math
from dataclasses import dataclass

import numpy as np

from .terms import Scalar, Tensor, array, minimum, polynomial, sqrt

PROPERTIES = ("youngs_modulus", "poisson_ratio", "yield_stress")
#: The series below are exact up to this elastic strain, and for materials no softer than this.
YIELD_STRAIN_LIMIT, SOFTEST = 0.3, 500.0

IDENTITY = np.eye(3, dtype=int).astype(object)
#: Rows and columns of the six stored entries of a symmetric matrix: xx, yy, zz, xy, xz, yz.
SYMMETRIC = ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2])

_ATANH = [1 / (2 * k + 1) for k in range(5)]  # atanh(z) / z, in powers of z²
_EXPM1 = [0.0] + [1 / math.factorial(k) for k in range(1, 7)]


@dataclass(frozen=True)
class _Function:
    """The matrix a I + b D + c D², where D³ = p D + q I."""

    a: Scalar
    b: Scalar
    c: Scalar
    p: Scalar
    q: Scalar

    def _like(self, a: Scalar, b: Scalar, c: Scalar) -> "_Function":
        return _Function(a, b, c, self.p, self.q)

    def __add__(self, other: Scalar) -> "_Function":
        """A scalar stands for that multiple of I."""
        return self._like(self.a + other, self.b, self.c)

    def __mul__(self, other: "_Function | Scalar") -> "_Function":
        if not isinstance(other, _Function):
            return self._like(self.a * other, self.b * other, self.c * other)
        cubic, quartic = self.b * other.c + self.c * other.b, self.c * other.c
        return self._like(
            self.a * other.a + self.q * cubic,
            self.a * other.b + self.b * other.a + self.p * cubic + self.q * quartic,
            self.a * other.c + self.b * other.b + self.c * other.a + self.p * quartic,
        )

    __rmul__ = __mul__

    def mean_eigenvalue(self) -> Scalar:
        return self.a + 2 / 3 * self.p * self.c


def _symmetric(entries: Tensor) -> Tensor:
    return entries[np.array([[0, 3, 4], [3, 1, 5], [4, 5, 2]])]


def _determinant(m: Tensor) -> Scalar:
    return m[0] @ array(m[1, i - 2] * m[2, i - 1] - m[1, i - 1] * m[2, i - 2] for i in range(3))


def moduli(material: Tensor) -> Tensor:
    """Lamé's μ and λ and the yield strain, from the values that `PROPERTIES` names."""
    youngs_modulus, poisson_ratio, yield_stress = material
    twice_mu = youngs_modulus / (1 + poisson_ratio)
    return array([twice_mu / 2, twice_mu * poisson_ratio / (1 - 2 * poisson_ratio), yield_stress / twice_mu])


def deform(strain: Tensor, G: Tensor, mu: Scalar, lam: Scalar, yield_strain: Scalar) -> tuple[Tensor, Tensor]:
    """Advance the strain (6,) by G = dt · ∇v (3, 3). Returns it, and the stress τ (3, 3)."""
    # F ← (I + G) F gives E ← E + G B + (G B)ᵀ + G B Gᵀ.
    GB = G @ (_symmetric(strain) + IDENTITY)
    trial = strain + (GB + GB.T + GB @ G.T)[SYMMETRIC]

    swell = trial[:3].sum() / 3  # s − 1
    D = _symmetric((trial - swell * IDENTITY[SYMMETRIC]) * (1 / (1 + swell)))
    D2 = _symmetric((D @ D)[SYMMETRIC])
    p, q = D2.trace() / 2, _determinant(D)

    # Hencky strain, but for the part ½ log s:  ½ log(I + D) = atanh Z,  Z = D (2I + D)⁻¹.
    Z = _Function(q, 4, -2, p, q) * (1 / (8 - 2 * p + q))
    hencky = polynomial(Z * Z, _ATANH) * Z
    mean = hencky.mean_eigenvalue()
    shear = hencky + -mean

    # The return map shrinks the shear to the yield surface and keeps the volume.
    size = sqrt(3 * (shear * shear).mean_eigenvalue() + 1e-8)
    shear = shear * minimum(1, yield_strain / size)

    # √B = J^⅓ exp(shear), with J^⅓ = √s · exp(mean). Each factor is held as its excess over one.
    root, bulk = swell / (1 + sqrt(1 + swell)), polynomial(mean, _EXPM1)
    growth = root + bulk + root * bulk
    stretch = polynomial(shear, _EXPM1) * (1 + growth) + growth
    expansion = growth * (3 + growth * (3 + growth))  # J − 1

    def matrix(f: _Function) -> Tensor:
        return f.a * IDENTITY + f.b * D + f.c * D2

    # τ = 2μ (B − √B) + λ J (J − 1) I
    stress = stretch * (stretch + 1) * (2 * mu) + lam * (1 + expansion) * expansion
    return matrix(stretch * (stretch + 2))[SYMMETRIC], _symmetric(matrix(stress)[SYMMETRIC])
