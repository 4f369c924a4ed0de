"""The sparse grid.

Grids are stored densely, but each part lists the nodes that its particles touch (about 1%) and
visits only those. A part has two `shared` grids, which it scatters into by turns while other parts
read the one before, and a `local` grid to gather from.
"""

from functools import partial
from typing import Any

import taichi as ti

from . import particles
from .compiler.lanes import Value, entries, inline, lane, run, store, vector
from .compiler.program import Array, Phase, View, Workspace, items, once, unsigned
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


def local(w: Workspace) -> Value:
    """Where the part's local grid starts."""
    return w.own_part * w.r.nodes


def corner_of(r: Resolution, x: Tensor) -> Scalar:
    """The index of the stencil's first node, as a float."""
    return (particles.centre_node(r, x) - 1) @ array(r.strides)


@inline
def address_of(w: Workspace, start: Value, corner: Value) -> Value:
    """Whatever the particle's position, NaN included, its stencil stays inside the grid."""
    inside = ti.min(ti.cast(ti.cast(corner, ti.i32), ti.u32), ti.u32(w.r.nodes - 2 - 2 * ti.static(sum(w.r.strides))))
    return unsigned(start + ti.cast(inside, ti.i32))


def at(w: Workspace, equation: Any, *arguments: Value) -> Value:
    """Emit an equation whose first argument is the resolution."""
    return run(partial(equation, w.r), *arguments)


# ---- The list of nodes


@inline
def list_nodes(w: Workspace, cell: Value) -> None:
    """Make sure that the nodes of the stencil that starts at this one are on the part's list."""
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


@inline
def _write(w: Workspace, grid: View, start: Value, block: Value, values: Value) -> None:
    """The first lane comes last, so that it overwrites the spare ones."""
    quads = [vector(lane(values, i), w.real) for i in ti.static(range(w.lanes))]
    grid.put([start + node for node in _listed(w, block)][::-1], quads[::-1])


def write_shared(w: Workspace, turn: Value, block: Value, values: Value) -> None:
    _write(w, w.shared, shared(w, turn), block, values)


def write_local(w: Workspace, block: Value, values: Value) -> None:
    _write(w, w.local, local(w), block, values)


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
