"""What a particle gives to the grid and takes from it (MLS-MPM, quadratic B-splines).

A particle touches the 27 nodes at offsets o ∈ {−1, 0, 1}³ from its centre node. What it gives
them is a *field*, affine in the offset:  field[0] + oₓ field[1] + o_y field[2] + o_z field[3].
What it takes is the matching *moments*:  Σ w u, Σ w oₓ u, Σ w o_y u, Σ w o_z u.
Both have shape (4, 4); the last axis is x, y, z and mass. A particle's mass counts as one.
"""

from .constants import DT, DX, GRID, HIGHEST
from .material import deform
from .terms import Tensor, array, clamp, floor, gradient, maximum


def centre_node(x: Tensor) -> Tensor:
    """Node coordinates (3,). PlasticineLab truncates toward zero, so the centre is never node 0."""
    return maximum(floor(x * GRID + 0.5), 1)


def _offset(x: Tensor) -> Tensor:
    """From the centre node to the particle, in cells."""
    return x * GRID - centre_node(x)


def weights(x: Tensor) -> Tensor:
    """Spline weights (axis, offset)."""
    return array([0.5 * (0.5 - r) * (0.5 - r), 0.75 - r * r, 0.5 * (0.5 + r) * (0.5 + r)] for r in _offset(x))


def weight_slopes(x: Tensor) -> Tensor:
    """The derivative of each weight along its own axis."""
    return array([gradient(weight, x[axis]) for weight in row] for axis, row in enumerate(weights(x)))


def emit(x: Tensor, v: Tensor, C: Tensor, strain: Tensor, material: Tensor) -> tuple[Tensor, Tensor]:
    """The particle's next strain, and its field of momentum and mass. `material` is μ, λ and the yield strain."""
    C = C.reshape(3, 3)
    strain, stress = deform(strain, C, *material)
    per_cell = DX * C - 4 * DT / DX * stress
    return strain, array([[*(v - per_cell @ _offset(x)), 1], *([*column, 0] for column in per_cell.T)])


def absorb(x: Tensor, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The particle's next x, v and C (9,), from the moments of the nodes' velocities."""
    v = moments[0, :3]
    C = 4 / DX * (moments[1:, :3].T - v[:, None] * _offset(x))
    return clamp(x + DT * v, 0, HIGHEST), v, C.ravel()
