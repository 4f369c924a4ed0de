"""What a reward needs from a state: sums over its mass on the grid, and each particle's distance to each tool."""

from collections.abc import Sequence
from functools import partial

import taichi as ti

from . import grid
from .compiler.lanes import Value, entries, inline, run, total
from .compiler.program import Array, Phase, Program, Workspace
from .terms import Scalar, Tensor, absolute, adjoint, array, plus, split
from .tools import Tool

#: The field that gives a particle's mass alone.
_MASS = [[0, 0, 0, 1], *[grid.NOTHING] * 3]


def _summands(mass: Scalar, target: Tensor) -> Tensor:
    """A node's share of the sums. Each is zero at an empty node, so only listed nodes need a visit."""
    wanted, distance = target
    return array([absolute(mass - wanted) - absolute(wanted), mass * distance, mass * wanted])


def _distances(tools: Sequence[Tool], x: Tensor, state: Tensor) -> list[Scalar]:
    states = split(state, [tool.state_size for tool in tools])
    return [tool.distance(tool.pose(own), x) for tool, own in zip(tools, states, strict=True) if tool.action_scale]


def _tool_state(w: Workspace) -> Value:
    return [ti.cast(value, w.real) for value in w.tools_in[()]]


@inline
def _deposit(w: Workspace, block: Value) -> Value:
    x = grid.load_block(w, w.x_in, block)
    grid.list_nodes(w, block, x)
    grid.scatter(w, 0, block, x, ti.static(_MASS))
    return x


@inline
def _mass(w: Workspace, block: Value) -> Value:
    return grid.read_shared(w, 0, block, w.own_part, 1)[3]


@inline
def visit_particles(w: Workspace, _: Value, block: Value) -> None:
    distances = run(partial(_distances, w.tools), _deposit(w, block), _tool_state(w))
    for i, distance in ti.static(enumerate(distances)):
        w.distances[i, block] = distance


@inline
def visit_nodes(w: Workspace, _: Value, block: Value) -> None:
    mass = _mass(w, block)
    summands = run(_summands, mass, grid.read_table(w, w.target, block))
    for i in ti.static(range(3)):
        w.add(w.sums[()][i], ti.cast(total(summands[i]), ti.f64))
    w.raise_to(w.peak[()], ti.max(*entries(mass)))


@inline
def deposit(w: Workspace, _: Value, block: Value) -> None:
    _deposit(w, block)


@inline
def visit_nodes_adjoint(w: Workspace, _: Value, block: Value) -> None:
    sums_bar = w.sums_grad[()]
    mass_bar = run(adjoint(_summands), _mass(w, block), grid.read_table(w, w.target, block), sums_bar)[0]
    grid.write_local(w, block, [0, 0, 0, mass_bar])


@inline
def visit_particles_adjoint(w: Workspace, _: Value, block: Value) -> None:
    x = grid.load_block(w, w.x_in, block)
    distances_bar = grid.load_block(w, w.distances_grad, block)
    x_bar, tools_bar = run(adjoint(partial(_distances, w.tools)), x, _tool_state(w), distances_bar)
    grid.store_block(w, w.x_grad, block, run(plus, x_bar, grid.slope(w, block, x, ti.static(_MASS))))
    for sum_, bar in ti.static(zip(w.tools_grad[()], tools_bar)):  # noqa: B905
        w.add(sum_, ti.cast(total(bar * grid.in_use(w, block)), ti.f64))


def _arrays(tools: Sequence[Tool]) -> dict[str, Array]:
    return {
        **grid.ARRAYS,
        "x_in": Array("real", "env", ("n",), 3, "input"),
        "tools_in": Array("double", "env", (), sum(tool.state_size for tool in tools), "input"),
        "target": grid.table(2),
    }


def _movable(tools: Sequence[Tool]) -> int:
    return sum(bool(tool.action_scale) for tool in tools)


def forward(tools: Sequence[Tool]) -> Program:
    arrays = _arrays(tools) | {
        "sums": Array("double", "env", (), 3, "sum"),
        "peak": Array("real", "env", (), None, "sum"),
        "distances": Array("block", "env", (_movable(tools), "blocks"), None, "output"),
    }
    phases = [Phase(visit_particles, "particles", 0), Phase(visit_nodes, "nodes", 0)]
    return Program(arrays, [*phases, *grid.clean_up(0)], tools, divisible=False)


def backward(tools: Sequence[Tool]) -> Program:
    arrays = _arrays(tools) | {
        "sums_grad": Array("real", "env", (), 3, "input"),
        "distances_grad": Array("real", "env", ("n",), _movable(tools), "input"),
        "x_grad": Array("real", "env", ("n",), 3, "output"),
        "tools_grad": Array("double", "env", (), sum(tool.state_size for tool in tools), "sum"),
    }
    phases = [
        Phase(deposit, "particles", 0),
        Phase(visit_nodes_adjoint, "nodes", 0),
        Phase(visit_particles_adjoint, "particles", 0),
    ]
    return Program(arrays, [*phases, *grid.clean_up(0)], tools, divisible=False)
