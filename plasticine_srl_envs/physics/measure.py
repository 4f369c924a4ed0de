"""What a reward needs from a state: sums over its mass on the grid, and each particle's distance to each tool."""

from functools import partial

import taichi as ti

from . import grid, transfers
from .compiler.adjoints import adjoint
from .compiler.lanes import Value, entries, inline, run, store, vector
from .compiler.program import Array, Phase, Program, Workspace
from .grid import NODES, PARTICLES
from .resolution import Resolution
from .terms import Scalar, Tensor, absolute, array, maximum, minimum, plus, sqrt
from .tools import Group, Tool, Tools

#: The field that gives a particle's mass alone.
_MASS = [[0, 0, 0, 1], *[grid.NOTHING] * 3]
#: The material's mass goes on one shared grid, and the goal's on the other.
_MATERIAL, _GOAL = 0, 1


def _goal_nodes(w: Workspace) -> tuple[Value, Value]:
    return w.blocks_of(w.goal_spans[()][1])


def _summands(r: Resolution, count: Scalar, particle_mass: Scalar, wanted: Scalar, squared_cells: Scalar) -> Tensor:
    """A node's share of the sums. Each is zero at an empty node, so only listed nodes need a visit."""
    mass = count * particle_mass
    return array([absolute(mass - wanted) - absolute(wanted), mass * (sqrt(squared_cells) * r.dx), mass * wanted])


def _nearer(squared_cells: Scalar, node: Tensor, goal_run: Tensor) -> Scalar:
    x, y, z = node - goal_run[:3]
    beyond = maximum(maximum(z, -z) - goal_run[3], 0)
    return minimum(squared_cells, x * x + y * y + beyond * beyond)


def _distance(tool: Tool, x: Tensor, state: Tensor) -> Scalar:
    return tool.distance(tool.pose(state), x)


def _tool_state(w: Workspace, group: Group, i: Value) -> Value:
    return [ti.cast(value, w.real) for value in w.tools_in.columns((), *group.state(i))]


def _movable(w: Workspace) -> list[Group]:
    return [group for group in w.tools.groups() if group.tool.action_scale]


def _among_movable(group: Group, i: Value) -> Value:
    return group.before.movable + i - group.start


@inline
def _deposit(w: Workspace, block: Value) -> Value:
    x = grid.load_block(w, w.points_in, block)
    transfers.scatter(w, _MATERIAL, block, x, ti.static(_MASS), False)
    return x


@inline
def _deposit_phase(w: Workspace, _: Value, block: Value) -> None:
    _deposit(w, block)


@inline
def _mass(w: Workspace, which: int, block: Value) -> Value:
    return grid.read_shared(w, which, block, w.own_part, 1)[3]


@inline
def _write_goal(w: Workspace, present: Value, block: Value) -> None:
    """Lays the goal's mass on its grid, or with `present` zero takes it off again."""
    first, count, _, __ = w.goal_spans[()]
    for i in range(w.filled(block, count)):
        entry = first + block * w.lanes + i
        node = grid.shared(w, _GOAL) + w.goal_nodes[entry]
        store(w.shared.at(node), vector([0, 0, 0, present * w.goal_masses[entry]], w.real))


@inline
def _at_nodes(w: Workspace, block: Value) -> Value:
    """The arguments of `_summands`."""
    _, __, first, count = w.goal_spans[()]
    node, squared_cells = grid.coordinates(w, block), w.zeros() + 1e6
    for i in range(first, first + count):
        squared_cells = run(_nearer, squared_cells, node, w.goal_runs[i])
    return [_mass(w, _MATERIAL, block), w.particle_mass[()], _mass(w, _GOAL, block), squared_cells]


@inline
def _visit_particles(w: Workspace, _: Value, block: Value) -> None:
    x = _deposit(w, block)
    for group in ti.static(_movable(w)):
        for i in range(group.start, group.stop):
            w.distances[_among_movable(group, i), block] = run(
                partial(_distance, group.tool), x, _tool_state(w, group, i)
            )


@inline
def _visit_nodes(w: Workspace, _: Value, block: Value) -> None:
    inputs = _at_nodes(w, block)
    summands = grid.at(w, _summands, *inputs)
    w.add_up(w.sums[()], summands)
    w.raise_to(w.peak[()], ti.max(*entries(inputs[0])))


@inline
def _visit_nodes_adjoint(w: Workspace, _: Value, block: Value) -> None:
    mass_bar = run(adjoint(partial(_summands, w.r)), *_at_nodes(w, block), w.sums_grad[()])[0]
    grid.write_local(w, block, [0, 0, 0, mass_bar])


@inline
def _visit_particles_adjoint(w: Workspace, _: Value, block: Value) -> None:
    x = grid.load_block(w, w.points_in, block)
    x_bar = transfers.slope(w, block, x, ti.static(_MASS))
    for group in ti.static(_movable(w)):
        for i in range(group.start, group.stop):
            distance_bar = w.distances_grad[_among_movable(group, i), block]
            bars = run(adjoint(partial(_distance, group.tool)), x, _tool_state(w, group, i), distance_bar)
            store(x_bar, run(plus, x_bar, bars[0]))
            w.add_up(w.tools_grad.columns((), *group.state(i)), bars[1])
    grid.store_block(w, w.points_grad, block, x_bar)


@inline
def _give_nodes(w: Workspace, _: Value, block: Value) -> None:
    w.nodes[block], w.counts[block] = w.listed[block], _mass(w, _MATERIAL, block)
    w.length[()] = w.listed_count[0]


def _program(r: Resolution, tools: Tools, arrays: dict[str, Array], phases: list[Phase]) -> Program:
    arrays = {**grid.arrays(r), "points_in": Array("real", "env", ("n",), 3, "input"), **arrays}
    ending = grid.clean_up(max(phase.first_stage for phase in phases))
    return Program(arrays, [*phases, *ending], {"r": r, "tools": tools}, grid.counts(r), divisible=False)


def _against_goal(r: Resolution, tools: Tools, arrays: dict[str, Array], phases: list[Phase]) -> Program:
    inputs = {
        "tools_in": Array("double", "env", (), tools.state_size, "input"),
        "particle_mass": Array("real", None, (), None, "input"),
        "goal_spans": Array("int", "env", (), 4, "input"),
        "goal_nodes": Array("int", None, (-1,), None, "input"),
        "goal_masses": Array("real", None, (-1,), None, "input"),
        "goal_runs": Array("real", None, (-1,), 4, "input"),
    }
    lay, lift = Phase(_write_goal, _goal_nodes, 0, range(1, 2)), Phase(_write_goal, _goal_nodes, 0)
    return _program(r, tools, inputs | arrays, [lay, *phases, lift])


def forward(r: Resolution, tools: Tools) -> Program:
    arrays = {
        "sums": Array("double", "env", (), 3, "sum"),
        "peak": Array("real", "env", (), None, "sum"),
        "distances": Array("block", "env", (tools.movable, "blocks"), None, "output"),
    }
    return _against_goal(r, tools, arrays, [Phase(_visit_particles, PARTICLES, 0), Phase(_visit_nodes, NODES, 0)])


def backward(r: Resolution, tools: Tools) -> Program:
    arrays = {
        "sums_grad": Array("real", "env", (), 3, "input"),
        "distances_grad": Array("block", "env", (tools.movable, "blocks"), None, "input"),
        "points_grad": Array("real", "env", ("n",), 3, "output"),
        "tools_grad": Array("double", "env", (), tools.state_size, "sum"),
    }
    phases = [
        Phase(_deposit_phase, PARTICLES, 0),
        Phase(_visit_nodes_adjoint, NODES, 0),
        Phase(_visit_particles_adjoint, PARTICLES, 0),
    ]
    return _against_goal(r, tools, arrays, phases)


def deposit(r: Resolution, tools: Tools) -> Program:
    """The `nodes` that a cloud touches, as far as `length`, and the `counts` of particles that they get."""
    arrays = {
        "nodes": Array("block", "env", ("node_blocks",), None, "output"),
        "counts": Array("block", "env", ("node_blocks",), None, "output"),
        "length": Array("int", "env", (), None, "output"),
    }
    return _program(r, tools, arrays, [Phase(_deposit_phase, PARTICLES, 0), Phase(_give_nodes, NODES, 0)])
