"""One step of the simulator, which is `SUBSTEPS` substeps, and its adjoint.

A substep is `particles_to_grid`, `move_tools`, `update_nodes` and `grid_to_particles`. The adjoint
program runs the step again from its start, keeping every substep, and then each phase's adjoint in
reverse. So only one state a step is held between the two passes. `x_bar` is the adjoint of `x`.
"""

from collections.abc import Sequence
from functools import partial

import taichi as ti

from . import grid, nodes, particles
from .compiler.lanes import Value, inline, run, store, total
from .compiler.program import Array, Phase, Program, Workspace
from .constants import SUBSTEPS
from .terms import Tensor, adjoint, leaves, plus, split
from .tools import Tool

#: A particle's fields and their sizes. `Simulator` passes them as `x_in` and so on.
FIELDS = {"x": 3, "v": 3, "C": 9, "strain": 6}


def _material(w: Workspace) -> Value:
    return w.constants[()][:3]


def _gravity(w: Workspace) -> Value:
    return w.constants[()][3:6]


def _floor_friction(w: Workspace) -> Value:
    return w.constants[()][6]


def _softness(w: Workspace) -> Value:
    return w.constants[()][7]


def _frame(w: Workspace, substep: Value) -> Value:
    """Where the particles of a substep are kept. Without a record, each substep overwrites the last."""
    return substep if w.records else 0


def _placement_sizes(tools: Sequence[Tool]) -> list[int]:
    """A *placement* is each tool's pose and then its motion, in one row."""
    return [size for tool in tools for size in (12 + len(tool.joints), 12)]


def _placement(w: Workspace, row: Value, index: int) -> list[Value]:
    return split(row, _placement_sizes(w.tools))[2 * index : 2 * index + 2]


def _advance(tools: Sequence[Tool], state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    states = split(state, [tool.state_size for tool in tools])
    actions = split(action, [len(tool.action_scale) for tool in tools])
    results = [tool.advance(*own) for tool, *own in zip(tools, states, actions, strict=True)]
    return list(leaves([result[0] for result in results])), list(leaves([result[1:] for result in results]))


# ---- The substep


@inline
def particles_to_grid(w: Workspace, s: Value, block: Value) -> None:
    now = _frame(w, s)
    x = w.x[now, block]
    strain, field = run(particles.emit, x, w.v[now, block], w.C[now, block], w.strain[now, block], _material(w))
    store(w.strain[_frame(w, s + 1), block], strain)
    grid.list_nodes(w, block, x)
    grid.scatter(w, s, block, x, field)


@inline
def particles_to_grid_adjoint(w: Workspace, s: Value, block: Value) -> None:
    x = w.x[s, block]
    inputs = x, w.v[s, block], w.C[s, block], w.strain[s, block], _material(w)
    _, field = run(particles.emit, *inputs)
    field_bar = grid.gather(w, block, x)
    x_bar, v_bar, C_bar, strain_bar, _material_bar = run(
        adjoint(particles.emit), *inputs, w.strain_bar[block], field_bar
    )
    store(w.x_bar[block], run(plus, w.x_bar[block], x_bar, grid.slope(w, block, x, field)))
    store([w.v_bar[block], w.C_bar[block], w.strain_bar[block]], [v_bar, C_bar, strain_bar])


@inline
def move_tools(w: Workspace, s: Value, _: Value) -> None:
    """In float64, since poses summed in float32 drift. Each part moves a copy of its own."""
    state, placement = run(partial(_advance, w.tools), w.tool_state[s], w.actions[()])
    store(w.tool_state[s + 1], state)
    store(w.placement[s], [ti.cast(value, w.real) for value in placement])
    if ti.static(w.records):
        w.recorded_count[s] = w.listed_count[0]


@inline
def move_tools_adjoint(w: Workspace, s: Value, _: Value) -> None:
    """Each part carries its own share of the tools' adjoints, and the caller adds them up."""
    equation = ti.static(adjoint(partial(_advance, w.tools)))
    state_bar, action_bar = run(equation, w.tool_state[s], w.actions[()], w.tools_grad[w.part], w.placement_bar[()])
    store(w.tools_grad[w.part], state_bar)
    store(w.actions_grad[w.part], run(plus, w.actions_grad[w.part], action_bar))
    store(w.placement_bar[()], [0] * w.placement_bar.row)


@inline
def _through_tools(w: Workspace, s: Value, node: Value, momentum: Value) -> Value:
    """The nodes' velocity before each tool and after the last, and whether each tool reaches any of them."""
    velocities, reached = w.zeros(len(w.tools) + 1, 3), [False for _ in w.tools]
    store(velocities[0], run(nodes.fall, momentum, _gravity(w)))
    for i, tool in ti.static(enumerate(w.tools)):
        pose, motion = _placement(w, w.placement[s], i)
        reached[i] = total(run(partial(nodes.in_reach, tool), pose, node, _softness(w))) > 0
        store(velocities[i + 1], velocities[i])
        if reached[i]:
            store(velocities[i + 1], run(partial(nodes.collide, tool), velocities[i], pose, motion, node, _softness(w)))
    return velocities, reached


@inline
def _set_velocity(w: Workspace, s: Value, block: Value, momentum: Value) -> None:
    node = grid.coordinates(w, block)
    velocities, _ = _through_tools(w, s, node, momentum)
    grid.write_local(w, block, run(nodes.walls, velocities[-1], node, _floor_friction(w)) + [0])  # noqa: RUF005


@inline
def update_nodes(w: Workspace, s: Value, block: Value) -> None:
    momentum = grid.collect(w, s, block)
    if ti.static(w.records):
        store(w.momentum[block, s], momentum)
    _set_velocity(w, s, block, momentum)


@inline
def restore_nodes(w: Workspace, s: Value, block: Value) -> None:
    if block * w.lanes < w.recorded_count[s]:
        _set_velocity(w, s, block, w.momentum[block, s])


@inline
def update_nodes_adjoint(w: Workspace, s: Value, block: Value) -> None:
    """Linear in the adjoint, so each part does its own share and `collect_adjoint` adds them up."""
    if block * w.lanes < w.recorded_count[s]:
        node, momentum = grid.coordinates(w, block), w.momentum[block, s]
        velocities, reached = _through_tools(w, s, node, momentum)
        u_bar = grid.read_shared(w, s + 1, block, w.own_part, 1)[:3]
        store(u_bar, run(adjoint(nodes.walls), velocities[-1], node, _floor_friction(w), u_bar)[0])
        for i in ti.static(range(len(w.tools) - 1, -1, -1)):
            if reached[i]:
                equation = ti.static(adjoint(partial(nodes.collide, w.tools[i])))
                bars = run(equation, velocities[i], *_placement(w, w.placement[s], i), node, _softness(w), u_bar)
                store(u_bar, bars[0])
                for sum_, bar in ti.static(zip(leaves(_placement(w, w.placement_bar[()], i)), leaves(bars[1:3]))):  # noqa: B905
                    w.add(sum_, ti.cast(total(bar), ti.f64))
        grid.write_shared(w, s + 1, block, run(adjoint(nodes.fall), momentum, _gravity(w), u_bar)[0])


@inline
def collect_adjoint(w: Workspace, s: Value, block: Value) -> None:
    grid.write_local(w, block, grid.collect(w, s + 1, block))


@inline
def grid_to_particles(w: Workspace, s: Value, block: Value) -> None:
    x, later = w.x[_frame(w, s), block], _frame(w, s + 1)
    store([w.x[later, block], w.v[later, block], w.C[later, block]], run(particles.absorb, x, grid.gather(w, block, x)))


@inline
def grid_to_particles_adjoint(w: Workspace, s: Value, block: Value) -> None:
    x, moments = w.x[s, block], w.zeros(4, 4)
    store(moments[0][:3], w.v[s + 1, block])  # `absorb` is linear in the other moments, so its adjoint needs none.
    x_bar, field = run(adjoint(particles.absorb), x, moments, w.x_bar[block], w.v_bar[block], w.C_bar[block])
    store(w.x_bar[block], run(plus, x_bar, grid.slope(w, block, x, field)))
    grid.scatter(w, s + 1, block, x, field)


# ---- In and out


@inline
def load_particles(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(FIELDS)):
        store(getattr(w, name)[0, block], grid.load_block(w, getattr(w, name + "_in"), block))


@inline
def store_particles(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(FIELDS)):
        grid.store_block(w, getattr(w, name + "_out"), block, getattr(w, name)[0, block])


@inline
def load_adjoints(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(FIELDS)):
        store(getattr(w, name + "_bar")[block], grid.load_block(w, getattr(w, name + "_out_grad"), block))


@inline
def store_adjoints(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(FIELDS)):
        grid.store_block(w, getattr(w, name + "_grad"), block, getattr(w, name + "_bar")[block])


@inline
def load_tools(w: Workspace, _: Value, __: Value) -> None:
    store(w.tool_state[0], w.tools_in[()])
    if ti.static(w.records):  # noqa: SIM102
        if w.part == 0:
            store(w.tools_grad[0], w.tools_out_grad[()])


@inline
def store_tools(w: Workspace, _: Value, __: Value) -> None:
    if w.part == 0:
        store(w.tools_out[()], w.tool_state[SUBSTEPS])


# ---- The programs

_FORWARD, _REVERSE = range(SUBSTEPS), range(SUBSTEPS - 1, -1, -1)

# A stage ends where parts must see each other's grids: after each scatter.
_SUBSTEPS = [
    Phase(load_tools, "once", 0),
    Phase(load_particles, "particles", 0),
    Phase(move_tools, "once", 1, _FORWARD),
    Phase(update_nodes, "nodes", 1, _FORWARD),
    Phase(grid_to_particles, "particles", 1, _FORWARD),
    Phase(particles_to_grid, "particles", 0, _FORWARD),
]


def _sizes(tools: Sequence[Tool]) -> tuple[int, int, int]:
    """Of the tools' state, their action and their placement."""
    return sum(t.state_size for t in tools), sum(len(t.action_scale) for t in tools), sum(_placement_sizes(tools))


def _arrays(tools: Sequence[Tool], frames: int) -> dict[str, Array]:
    state, action, placement = _sizes(tools)
    return {
        **grid.ARRAYS,
        **{f"{name}_in": Array("real", "env", ("n",), size, "input") for name, size in FIELDS.items()},
        **{name: Array("block", "slot", (frames, "blocks"), size) for name, size in FIELDS.items()},
        "constants": Array("real", None, (), 8, "input"),
        "actions": Array("double", "env", (), action, "input"),
        "tools_in": Array("double", "env", (), state, "input"),
        "tool_state": Array("double", "part", (SUBSTEPS + 1,), state),
        "placement": Array("real", "part", (SUBSTEPS,), placement),
    }


def forward(tools: Sequence[Tool]) -> Program:
    arrays = _arrays(tools, frames=1) | {
        **{f"{name}_out": Array("real", "env", ("n",), size, "output") for name, size in FIELDS.items()},
        "tools_out": Array("double", "env", (), _sizes(tools)[0], "output"),
    }
    ending = [Phase(store_particles, "particles", SUBSTEPS), Phase(store_tools, "once", SUBSTEPS)]
    return Program(arrays, [*_SUBSTEPS, *ending, *grid.clean_up(SUBSTEPS + 1)], tools)


def backward(tools: Sequence[Tool]) -> Program:
    state, action, placement = _sizes(tools)
    arrays = _arrays(tools, frames=SUBSTEPS + 1) | {
        **{f"{name}_out_grad": Array("real", "env", ("n",), size, "input") for name, size in FIELDS.items()},
        **{f"{name}_bar": Array("block", "slot", ("blocks",), size) for name, size in FIELDS.items()},
        **{f"{name}_grad": Array("real", "env", ("n",), size, "output") for name, size in FIELDS.items()},
        "momentum": Array("block", "part", ("node_blocks", SUBSTEPS), 4),
        "recorded_count": Array("int", "part", (SUBSTEPS,)),
        "placement_bar": Array("double", "part", (), placement),
        "tools_out_grad": Array("double", "env", (), state, "input"),
        "tools_grad": Array("double", "env", ("parts",), state, "sum"),
        "actions_grad": Array("double", "env", ("parts",), action, "sum"),
    }
    reverse = [
        Phase(load_adjoints, "particles", SUBSTEPS),
        Phase(collect_adjoint, "nodes", SUBSTEPS + 1, _REVERSE),
        Phase(particles_to_grid_adjoint, "particles", SUBSTEPS + 1, _REVERSE),
        Phase(restore_nodes, "nodes", SUBSTEPS, _REVERSE),
        Phase(grid_to_particles_adjoint, "particles", SUBSTEPS, _REVERSE),
        Phase(update_nodes_adjoint, "nodes", SUBSTEPS, _REVERSE),
        Phase(move_tools_adjoint, "once", SUBSTEPS, _REVERSE),
        Phase(store_adjoints, "particles", 2 * SUBSTEPS),
    ]
    return Program(arrays, [*_SUBSTEPS, *reverse, *grid.clean_up(2 * SUBSTEPS + 1)], tools, records=True)
