"""The sparse grid, and transfers between it and a block of particles.

Grids are stored densely, but each part lists the nodes that its particles touch (about 1%) and
visits only those. A part has two `shared` grids, which it scatters into by turns while other parts
read the one before, and a `local` grid to gather from.

`scatter` and `gather` are each other's adjoints with respect to the values; `slope` is the adjoint
of both with respect to the particles' positions. All three factor the 27 weights by axis.
"""

import itertools
from functools import partial
from typing import Any

import taichi as ti

from . import particles
from .compiler.lanes import Value, cut, entries, inline, join, lane, run, store, total, vector
from .compiler.program import Array, Phase, View, Workspace, items, once, unsigned
from .compiler.tracing import leaves
from .resolution import Resolution
from .terms import Scalar, Tensor, array, floor, where

#: Zero in all four components.
NOTHING = (0, 0, 0, 0)


def _listed_nodes(w: Workspace) -> tuple[Value, Value]:
    return w.blocks_of(w.listed_count[0])


#: What a phase may go over: a part's particles, the nodes that it has listed, or nothing but itself.
PARTICLES, NODES, ONCE = items, _listed_nodes, once


def arrays(r: Resolution) -> dict[str, Array]:
    return {
        "shared": Array("quad", "part", (2, r.nodes)),
        "local": Array("quad", "part", (r.nodes,)),
        "cell_seen": Array("int", "part", (r.nodes,)),
        "node_seen": Array("int", "part", (r.nodes,)),
        "listed": Array("block", "part", ("node_blocks",)),
        "listed_count": Array("int", "part", (32,)),  # Only the first is used; the rest keep parts a cache line apart.
    }


def counts(r: Resolution) -> dict[str, int]:
    return {"node_blocks": r.nodes}


def shared(w: Workspace, turn: Value, part: Value = None) -> Value:
    """Where one of a part's shared grids starts. By default it is the workspace's own part."""
    return (2 * (w.own_part if part is None else part) + (turn & 1)) * w.r.nodes


def _own(w: Workspace) -> Value:
    """Where the part's local grid starts."""
    return w.own_part * w.r.nodes


# ---- Particles' stencils


def _corner(r: Resolution, x: Tensor) -> Scalar:
    """The index of the stencil's first node, as a float."""
    return (particles.centre_node(r, x) - 1) @ array(r.strides)


@inline
def _address(w: Workspace, start: Value, corner: Value) -> Value:
    """Whatever the particle's position, NaN included, its stencil stays inside the grid."""
    inside = ti.min(ti.cast(ti.cast(corner, ti.i32), ti.u32), ti.u32(w.r.nodes - 2 - 2 * ti.static(sum(w.r.strides))))
    return unsigned(start + ti.cast(inside, ti.i32))


def _stencil(w: Workspace, grid: Any, address: Value, k: int) -> list[Value]:
    """The nine nodes of one of a stencil's planes of equal z."""
    x_stride, y_stride, _ = w.r.strides
    return [grid.at(address + (i * x_stride + j * y_stride + k)) for i, j in itertools.product(range(3), repeat=2)]


def _planes(w: Workspace, address: Value) -> list[Value]:
    """A stencil of the local grid (3, 3), with its planes side by side in each vector. Nodes along z are neighbours
    in memory, so each is one load. A fourth plane fills the vector, and nothing is made of it."""
    lines = [join(line, w.real) for line in zip(*(_stencil(w, w.local, address, k) for k in range(4)), strict=True)]
    return [lines[:3], lines[3:6], lines[6:]]


def _apart(w: Workspace, wide: list[Value]) -> list[Value]:
    return [cut(each, 4, w.real)[:3] for each in wide]


def at(w: Workspace, equation: Any, *arguments: Value) -> Value:
    """Emit an equation whose first argument is the resolution."""
    return run(partial(equation, w.r), *arguments)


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


def _is_nothing(row: Value) -> bool:
    return all(isinstance(each, int) and each == 0 for each in row)


def _node_values(w: Workspace, field: Value) -> list[Value]:
    """One particle's field, as four vectors. A row that is known to be zero stays a number, and costs nothing."""
    return [0 if _is_nothing(row) else vector(row, w.real) for row in field]


def _in_planes(w: Workspace, field: Value, index: Value) -> list[Value]:
    """One particle's field in each of the `_planes`, as `_over_plane` takes it."""
    values = _node_values(w, lane(field, index))
    low, middle, high = run(_three, *values[::3])
    steps = [0 if _is_nothing(field[axis]) else join([values[axis]] * 4, w.real) for axis in (1, 2)]
    return [join([low, middle, high, high], w.real), *steps]


def _add_to_stencil(w: Workspace, grid: View, address: Value, across: Value, along_z: Value, field: Value) -> None:
    """A plane at a time, which keeps the values in registers."""
    values = _node_values(w, field)
    for k, middle in enumerate(run(_three, *values[::3])):
        plane = run(_spread, across, along_z[k], [middle, *values[1:3]])
        for node, value in zip(_stencil(w, grid, address, k), leaves(plane), strict=True):
            w.add(node, value)


@inline
def scatter(w: Workspace, turn: Value, block: Value, x: Value, field: Value) -> None:
    """Add each particle's weighted field to the part's shared grid. Its nodes must be listed."""
    corner, weights, start = at(w, _corner, x), at(w, _weights, x), shared(w, turn)
    for i in range(w.filled(block, w.n)):
        address = _address(w, start, corner[i])
        w.shared.update(_add_to_stencil, w, address, lane(weights[0], i), lane(weights[1], i), lane(field, i))


@inline
def gather(w: Workspace, block: Value, x: Value) -> Value:
    """The moments (4, 4) of the local grid at each particle."""
    corner, weights, start = at(w, _corner, x), at(w, _weights, x), _own(w)
    moments = w.zeros(4, 4)
    for i in range(w.filled(block, w.n)):
        address = _address(w, start, corner[i])
        planes = run(_plane_moments, lane(weights[0], i), _planes(w, address))
        sums = run(_moments, lane(weights[1], i), _apart(w, planes))
        store(lane(moments, i), [entries(row) for row in sums])
    return moments


@inline
def slope(w: Workspace, block: Value, x: Value, field: Value) -> Value:
    """The gradient (3,) of Σ w · local grid · field with respect to x, through the weights alone."""
    corner, weights, slopes = at(w, _corner, x), at(w, particles.weights, x), at(w, particles.weight_slopes, x)
    result, start = w.zeros(3), _own(w)
    for i in range(w.filled(block, w.n)):
        address = _address(w, start, corner[i])
        planes = run(_plane_slopes, lane(weights, i), lane(slopes, i), _in_planes(w, field, i), _planes(w, address))
        sums = run(_slope, lane(weights, i), lane(slopes, i), _apart(w, planes))
        store(lane(result, i), [total(row) for row in sums])
    return result


# ---- The list of nodes


@inline
def list_nodes(w: Workspace, block: Value, x: Value) -> None:
    """Make sure that the nodes of these particles' stencils are on the part's list."""
    corner = at(w, _corner, x)
    for i in range(w.filled(block, w.n)):
        cell = _address(w, 0, corner[i])
        if w.cell_seen[cell] == 0:
            w.cell_seen[cell] = 1
            for dx in range(3):
                for dy in range(3):
                    for dz in ti.static(range(3)):
                        node = cell + dx * w.r.strides[0] + dy * w.r.strides[1] + dz
                        if w.node_seen[node] == 0:  # noqa: SIM102
                            if w.add(w.node_seen[node], 1) == 0:
                                place = w.add(w.listed_count[0], 1)
                                w.listed[place // w.lanes][place % w.lanes] = ti.cast(node, w.real)


def _coordinates(r: Resolution, index: Scalar) -> Tensor:
    x_stride, y_stride, _ = r.strides
    y = floor((index + 0.5) / y_stride)
    x = floor((index - y * y_stride + 0.5) / x_stride)
    return array([x, y, index - y * y_stride - x * x_stride])


def coordinates(w: Workspace, block: Value) -> Value:
    """Where a block of listed nodes lies, in cells (3,)."""
    return at(w, _coordinates, w.listed[block])


def listed_in(w: Workspace, block: Value) -> Value:
    """How many nodes a block holds."""
    return w.filled(block, w.listed_count[0])


@inline
def _listed(w: Workspace, block: Value) -> Value:
    """The node in each lane. Spare lanes repeat the first, so that all can be moved at once, in registers."""
    count, nodes = listed_in(w, block), [ti.cast(node, ti.i32) for node in entries(w.listed[block])]
    return [ti.select(i < count, nodes[i], nodes[0]) for i in range(w.lanes)]


def _in_use(lanes: Scalar, count: Scalar, values: Tensor) -> Tensor:
    return where(lanes < count, values, 0)


@inline
def read_shared(w: Workspace, turn: Value, block: Value, first_part: Value, parts: Value) -> Value:
    """The sum (4,) of some parts' shared grids at a block of listed nodes, and zero in spare lanes."""
    nodes = _listed(w, block)
    sums = [w.shared.at(shared(w, turn, first_part) + node) for node in nodes]
    for part in range(first_part + 1, first_part + parts):
        store(sums, [sums[i] + w.shared.at(shared(w, turn, part) + nodes[i]) for i in range(w.lanes)])
    values = [vector(lane(sums, component), w.real) for component in range(4)]
    return run(_in_use, vector(range(w.lanes), w.real), ti.cast(listed_in(w, block), w.real), values)


@inline
def collect(w: Workspace, turn: Value, block: Value) -> Value:
    """What all parts scattered to these nodes. Also clears the part's other shared grid for the next turn."""
    write_shared(w, turn + 1, block, NOTHING)
    return read_shared(w, turn, block, w.first_part, w.parts)


def _put(w: Workspace, grid: View, nodes: Value, values: Value) -> None:
    """The first lane comes last, so that it overwrites the spare ones."""
    store([grid.at(node) for node in nodes[::-1]], [vector(each, w.real) for each in values[::-1]])


@inline
def _write(w: Workspace, grid: View, start: Value, block: Value, values: Value) -> None:
    grid.update(
        _put, w, [start + node for node in _listed(w, block)], [lane(values, i) for i in ti.static(range(w.lanes))]
    )


def write_shared(w: Workspace, turn: Value, block: Value, values: Value) -> None:
    _write(w, w.shared, shared(w, turn), block, values)


def write_local(w: Workspace, block: Value, values: Value) -> None:
    _write(w, w.local, _own(w), block, values)


@inline
def _clear_nodes(w: Workspace, _: Value, block: Value) -> None:
    for turn in range(2):
        write_shared(w, turn, block, NOTHING)
    for node in ti.static(_listed(w, block)):
        w.cell_seen[node], w.node_seen[node] = 0, 0


@inline
def _clear_list(w: Workspace, _: Value, __: Value) -> None:
    w.listed_count[0] = 0


def clean_up(stage: int) -> list[Phase]:
    """The last phases of every program, which leave the grids empty."""
    return [Phase(_clear_nodes, NODES, stage), Phase(_clear_list, ONCE, stage)]


# ---- Between the caller's arrays, a particle a row, and blocks


@inline
def load_block(w: Workspace, rows: Any, block: Value) -> Value:
    """Spare lanes repeat the last particle, so that they hold sound numbers."""
    values = w.zeros(rows.row)
    for i in range(w.lanes):
        store(lane(values, i), rows[ti.min(block * w.lanes + i, w.n - 1)])
    return values


@inline
def store_block(w: Workspace, rows: Any, block: Value, values: Value) -> None:
    for i in range(w.filled(block, w.n)):
        store(rows[block * w.lanes + i], lane(values, i))
