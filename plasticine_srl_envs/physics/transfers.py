"""Transfers between the grid and a block of particles.

`scatter` and `gather` are each other's adjoints with respect to the values; `slope` is the adjoint
of both with respect to the particles' positions. All three factor the 27 weights by axis.
"""

import itertools

import taichi as ti

from . import particles
from .compiler.lanes import Value, cut, entries, inline, join, lane, run, store, total, vector
from .compiler.program import Workspace
from .compiler.tracing import leaves
from .grid import NOTHING, address_of, at, corner_of, list_nodes, local, shared
from .resolution import Resolution
from .terms import Scalar, Tensor, array


def _stencil(w: Workspace, address: Value, k: int) -> list[Value]:
    """Where the nine nodes of one of a stencil's planes of equal z are."""
    x_stride, y_stride, _ = w.r.strides
    return [address + (i * x_stride + j * y_stride + k) for i, j in itertools.product(range(3), repeat=2)]


def _planes(w: Workspace, address: Value) -> list[Value]:
    """A stencil of the local grid (3, 3), with its planes side by side in each vector. Nodes along z are neighbours
    in memory, so each is one load. A fourth plane fills the vector, and nothing is made of it."""
    lines = [
        join(line, w.real) for line in zip(*(map(w.local.at, _stencil(w, address, k)) for k in range(4)), strict=True)
    ]
    return [lines[:3], lines[3:6], lines[6:]]


def _apart(w: Workspace, wide: list[Value]) -> list[Value]:
    return [cut(each, 4, w.real)[:3] for each in wide]


def _weights(r: Resolution, x: Tensor) -> list[Tensor]:
    """w(oₓ) w(o_y) (3, 3), and w(o_z) (3,)."""
    along_x, along_y, along_z = particles.weights(r, x)
    return [along_x[:, None] * along_y, along_z]


def _three(constant: Tensor, step: Tensor) -> list[Tensor]:
    return [constant - step, constant, constant + step]


def _over_plane(field: Tensor) -> Tensor:
    """field[0] + oₓ field[1] + o_y field[2] (3, 3)."""
    return array(_three(line, field[2]) for line in _three(*field[:2]))


def _spread(across: Tensor, along_z: Scalar, field: Tensor) -> Tensor:
    """w(o) · field(o) at the nodes (3, 3) of one plane."""
    return across * _over_plane(field * along_z)


def _sum_and_moment(three: Tensor) -> list[Tensor]:
    return [three[0] + three[2] + three[1], three[2] - three[0]]


def _plane_moments(across: Tensor, nodes: Tensor) -> list[Scalar]:
    """Σ w(oₓ) w(o_y) u(o) · (1, oₓ, o_y)."""
    sums, moments = _sum_and_moment((across * nodes).T)
    return [*_sum_and_moment(sums), moments.sum()]


def _moments(along_z: Tensor, planes: Tensor) -> list[Scalar]:
    """Σ w(o) u(o) · (1, oₓ, o_y, o_z), from each `_plane_moments` at each o_z (3, 3)."""
    sums, moments = _sum_and_moment((planes * along_z).T)
    return [*sums, moments[0]]


def _plane_slopes(weights: Tensor, slopes: Tensor, field: Tensor, nodes: Tensor) -> list[Scalar]:
    """Σ u(o) field(o) w(oₓ) w(o_y): its derivatives along x and y, and itself."""
    products = nodes * _over_plane(field)
    lines = products @ weights[1]
    return [slopes[0] @ lines, weights[0] @ products @ slopes[1], weights[0] @ lines]


def _slope(weights: Tensor, slopes: Tensor, planes: Tensor) -> list[Scalar]:
    """Σ ∇w(o) u(o) field(o), still to be summed over the four components."""
    return [planes[0] @ weights[2], planes[1] @ weights[2], planes[2] @ slopes[2]]


def _node_values(w: Workspace, field: Value, index: Value) -> list[Value]:
    """One particle's field, as four vectors. A row that is known to be zero stays a number, and costs nothing."""
    return [0 if row is NOTHING else vector(lane(row, index), w.real) for row in field]


def _in_planes(w: Workspace, field: Value, index: Value) -> list[Value]:
    """One particle's field in each of the `_planes`, as `_over_plane` takes it."""
    values = _node_values(w, field, index)
    low, middle, high = run(_three, *values[::3])
    steps = [0 if field[axis] is NOTHING else join([values[axis]] * 4, w.real) for axis in (1, 2)]
    return [join([low, middle, high, high], w.real), *steps]


def _add_to_stencil(w: Workspace, address: Value, across: Value, along_z: Value, values: Value) -> None:
    """A plane at a time, which keeps the values in registers."""
    for k, middle in enumerate(run(_three, *values[::3])):
        plane = run(_spread, across, along_z[k], [middle, *values[1:3]])
        w.add_at(w.shared, _stencil(w, address, k), list(leaves(plane)))


@inline
def scatter(w: Workspace, turn: Value, block: Value, x: Value, field: Value, listed: bool) -> None:
    """Add each particle's weighted field to the part's shared grid, and list its nodes unless they are `listed`."""
    corner, weights, start = at(w, corner_of, x), at(w, _weights, x), shared(w, turn)
    for i in range(w.filled(block, w.n)):
        address = address_of(w, start, corner[i])
        if ti.static(not listed):
            list_nodes(w, address - start)
        _add_to_stencil(w, address, lane(weights[0], i), lane(weights[1], i), _node_values(w, field, i))


@inline
def gather(w: Workspace, block: Value, x: Value) -> Value:
    """The moments (4, 4) of the local grid at each particle."""
    corner, weights, start = at(w, corner_of, x), at(w, _weights, x), local(w)
    moments = w.zeros(4, 4)
    for i in range(w.filled(block, w.n)):
        address = address_of(w, start, corner[i])
        planes = run(_plane_moments, lane(weights[0], i), _planes(w, address))
        sums = run(_moments, lane(weights[1], i), _apart(w, planes))
        store(lane(moments, i), [entries(row) for row in sums])
    return moments


@inline
def slope(w: Workspace, block: Value, x: Value, field: Value) -> Value:
    """The gradient (3,) of Σ w · local grid · field with respect to x, through the weights alone."""
    corner, weights, slopes = at(w, corner_of, x), at(w, particles.weights, x), at(w, particles.weight_slopes, x)
    result, start = w.zeros(3), local(w)
    for i in range(w.filled(block, w.n)):
        address = address_of(w, start, corner[i])
        planes = run(_plane_slopes, lane(weights, i), lane(slopes, i), _in_planes(w, field, i), _planes(w, address))
        sums = run(_slope, lane(weights, i), lane(slopes, i), _apart(w, planes))
        store(lane(result, i), [total(row) for row in sums])
    return result
