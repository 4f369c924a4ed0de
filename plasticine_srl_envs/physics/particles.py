"""What a particle gives to the grid and takes from it (MLS-MPM, quadratic B-splines).

A particle touches the 27 nodes at offsets o ∈ {−1, 0, 1}³ from its centre node. What it gives
them is a *field*, affine in the offset:  field[0] + oₓ field[1] + o_y field[2] + o_z field[3].
What it takes is the matching *moments*:  Σ w u, Σ w oₓ u, Σ w o_y u, Σ w o_z u.
Both have shape (4, 4); the last axis is x, y, z and mass. A particle's mass counts as one.
"""

from .material import deform
from .resolution import Resolution
from .terms import Tensor, array, clamp, floor, gradient, maximum


def centre_node(r: Resolution, x: Tensor) -> Tensor:
    """Node coordinates (3,). PlasticineLab truncates toward zero, so the centre is never node 0."""
    return maximum(floor(x * r.cells + 0.5), 1)


def _offset(r: Resolution, x: Tensor) -> Tensor:
    """From the centre node to the particle, in cells."""
    return x * r.cells - centre_node(r, x)


def weights(r: Resolution, x: Tensor) -> Tensor:
    """Spline weights (axis, offset)."""
    return array([0.5 * (0.5 - d) * (0.5 - d), 0.75 - d * d, 0.5 * (0.5 + d) * (0.5 + d)] for d in _offset(r, x))


def weight_slopes(r: Resolution, x: Tensor) -> Tensor:
    """The derivative of each weight along its own axis."""
    return array([gradient(weight, x[axis]) for weight in row] for axis, row in enumerate(weights(r, x)))


def emit(r: Resolution, x: Tensor, v: Tensor, C: Tensor, strain: Tensor, moduli: Tensor) -> tuple[Tensor, Tensor]:
    """The particle's next strain, and its field of momentum and mass."""
    C = C.reshape(3, 3)
    strain, stress = deform(strain, r.dt * C, *moduli)
    per_cell = r.dx * C - 4 * r.dt / r.dx * stress
    return strain, array([[*(v - per_cell @ _offset(r, x)), 1], *([*column, 0] for column in per_cell.T)])


def absorb(r: Resolution, x: Tensor, moments: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The particle's next x, v and C (9,), from the moments of the nodes' velocities."""
    v = moments[0, :3]
    C = 4 / r.dx * (moments[1:, :3].T - v[:, None] * _offset(r, x))
    return clamp(x + r.dt * v, 0, r.highest), v, C.ravel()
