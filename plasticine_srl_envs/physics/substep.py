"""A substep of MLS-MPM, in the order of the method. Each phase has its adjoint below it; `x_bar` is that of `x`.

1. `particles_to_grid`: particles deform, and give their momentum and mass to the nodes.
2. `move_tools`.
3. `update_nodes`: gravity, contact with each tool, the walls.
4. `grid_to_particles`: particles take the nodes' velocity, and move.

`s` counts the substeps. The workspace `w` knows the resolution `r`, the `tools`, whether it `records`
every substep for an adjoint, and whether that adjoint goes on `to_constants`: material and friction.
"""

from functools import partial
from typing import Any

import taichi as ti

from . import grid, nodes, particles
from .compiler.adjoints import adjoint
from .compiler.lanes import Value, inline, run, store, total
from .compiler.program import Workspace
from .compiler.tracing import leaves
from .grid import at
from .resolution import Resolution
from .terms import Tensor, plus, split
from .tools import Tools


def _back(w: Workspace, equation: Any, *arguments: Value) -> Value:
    """Emit the adjoint of an equation whose first argument is the resolution."""
    return run(adjoint(partial(equation, w.r)), *arguments)


def _frame(w: Workspace, s: Value) -> Value:
    """Where the particles of a substep are kept. Without a record, each substep overwrites the last."""
    return s if w.records else 0


# ---- 1. Particles to grid


def _particle(w: Workspace, s: Value, block: Value) -> list[Value]:
    now = _frame(w, s), block
    return [w.points[now], w.velocities[now], w.affine[now], w.strain[now], w.moduli[block]]


@inline
def particles_to_grid(w: Workspace, s: Value, block: Value) -> None:
    x, v, C, strain, moduli = _particle(w, s, block)
    deformed, field = at(w, particles.emit, x, v, C, strain, moduli)
    store(w.strain[_frame(w, s + 1), block], deformed)
    grid.list_nodes(w, block, x)
    grid.scatter(w, s, block, x, field)


@inline
def particles_to_grid_adjoint(w: Workspace, s: Value, block: Value) -> None:
    inputs = _particle(w, s, block)
    _, field = at(w, particles.emit, *inputs)
    field_bar = grid.gather(w, block, inputs[0])
    x_bar, v_bar, C_bar, strain_bar, moduli_bar = _back(w, particles.emit, *inputs, w.strain_bar[block], field_bar)
    store(w.points_bar[block], run(plus, w.points_bar[block], x_bar, grid.slope(w, block, inputs[0], field)))
    store([w.velocities_bar[block], w.affine_bar[block], w.strain_bar[block]], [v_bar, C_bar, strain_bar])
    if ti.static(w.to_constants):
        store(w.moduli_bar[block], run(plus, w.moduli_bar[block], moduli_bar))


# ---- 2. Tools


def placement_sizes(tools: Tools) -> list[int]:
    """A *placement* is each tool's pose and then its motion, in one row."""
    return [size for tool in tools for size in tool.placement_sizes]


def _placement(w: Workspace, row: Value, index: int) -> list[Value]:
    return split(row, placement_sizes(w.tools))[2 * index : 2 * index + 2]


def _advance(tools: Tools, r: Resolution, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    actions = split(action, [len(tool.action_scale) for tool in tools])
    results = [tool.advance(r, own, part) for (tool, own), part in zip(tools.each(state), actions, strict=True)]
    return list(leaves([result[0] for result in results])), list(leaves([result[1:] for result in results]))


@inline
def move_tools(w: Workspace, s: Value, _: Value) -> None:
    """In float64, since poses summed in float32 drift. Each part moves a copy of its own."""
    state, placement = at(w, partial(_advance, w.tools), w.tool_state[s], w.actions[()])
    store(w.tool_state[s + 1], state)
    store(w.placement[s], [ti.cast(value, w.real) for value in placement])
    if ti.static(w.records):
        w.recorded_count[s] = w.listed_count[0]


@inline
def move_tools_adjoint(w: Workspace, s: Value, _: Value) -> None:
    """Each part carries its own share of the tools' adjoints, and the caller adds them up."""
    state_bar, action_bar = _back(
        w, partial(_advance, w.tools), w.tool_state[s], w.actions[()], w.tools_grad[w.part], w.placement_bar[()]
    )
    store(w.tools_grad[w.part], state_bar)
    store(w.actions_grad[w.part], run(plus, w.actions_grad[w.part], action_bar))
    store(w.placement_bar[()], [0] * w.placement_bar.row)


# ---- 3. Nodes


def _contact(w: Workspace, s: Value, index: int, node: Value) -> list[Value]:
    """The arguments of `nodes.collide` after the velocity."""
    return [*_placement(w, w.placement[s], index), w.friction_in[()][1 + index], node, w.softness[()]]


def _collide(w: Workspace, index: int) -> Any:
    return partial(nodes.collide, w.r, w.tools[index])


@inline
def _through_tools(w: Workspace, s: Value, node: Value, momentum: Value) -> Value:
    """The nodes' velocity before each tool and after the last, and whether each tool reaches any of them."""
    velocities, reached = w.zeros(len(w.tools) + 1, 3), [False for _ in w.tools]
    store(velocities[0], at(w, nodes.fall, momentum, w.gravity[()]))
    for i, tool in ti.static(enumerate(w.tools)):
        pose, _ = _placement(w, w.placement[s], i)
        reached[i] = total(run(partial(nodes.in_reach, w.r, tool), pose, node, w.softness[()])) > 0
        store(velocities[i + 1], velocities[i])
        if reached[i]:
            store(velocities[i + 1], run(_collide(w, i), velocities[i], *_contact(w, s, i, node)))
    return velocities, reached


@inline
def _set_velocity(w: Workspace, s: Value, block: Value, momentum: Value) -> None:
    node = grid.coordinates(w, block)
    velocities, _ = _through_tools(w, s, node, momentum)
    grid.write_local(w, block, at(w, nodes.walls, velocities[-1], w.friction_in[()][0], node) + [0])  # noqa: RUF005


@inline
def update_nodes(w: Workspace, s: Value, block: Value) -> None:
    momentum = grid.collect(w, s, block)
    if ti.static(w.records):
        store(w.momentum[block, s], momentum)
    _set_velocity(w, s, block, momentum)


@inline
def restore_nodes(w: Workspace, s: Value, block: Value) -> None:
    """The velocities that `update_nodes` gave, from the record."""
    if block * w.lanes < w.recorded_count[s]:
        _set_velocity(w, s, block, w.momentum[block, s])


def _add_up(w: Workspace, sums: Value, bars: Value) -> None:
    """Add every lane's adjoint of values that all nodes share."""
    for sum_, bar in zip(leaves(sums), leaves(bars), strict=True):
        w.add(sum_, ti.cast(total(bar), ti.f64))


@inline
def update_nodes_adjoint(w: Workspace, s: Value, block: Value) -> None:
    """Linear in the adjoint, so each part does its own share and `collect_adjoint` adds them up."""
    if block * w.lanes < w.recorded_count[s]:
        node, momentum = grid.coordinates(w, block), w.momentum[block, s]
        velocities, reached = _through_tools(w, s, node, momentum)
        u_bar = grid.read_shared(w, s + 1, block, w.own_part, 1)[:3]
        at_walls = _back(w, nodes.walls, velocities[-1], w.friction_in[()][0], node, u_bar)
        store(u_bar, at_walls[0])
        if ti.static(w.to_constants):
            _add_up(w, w.friction_grad[w.part][0], at_walls[1])
        for i in ti.static(range(len(w.tools) - 1, -1, -1)):
            if reached[i]:
                bars = run(adjoint(_collide(w, i)), velocities[i], *_contact(w, s, i, node), u_bar)
                store(u_bar, bars[0])
                _add_up(w, _placement(w, w.placement_bar[()], i), bars[1:3])
                if ti.static(w.to_constants):
                    _add_up(w, w.friction_grad[w.part][1 + i], bars[3])
        grid.write_shared(w, s + 1, block, _back(w, nodes.fall, momentum, w.gravity[()], u_bar)[0])


@inline
def collect_adjoint(w: Workspace, s: Value, block: Value) -> None:
    grid.write_local(w, block, grid.collect(w, s + 1, block))


# ---- 4. Grid to particles


@inline
def grid_to_particles(w: Workspace, s: Value, block: Value) -> None:
    x, later = w.points[_frame(w, s), block], _frame(w, s + 1)
    moved = at(w, particles.absorb, x, grid.gather(w, block, x))
    store([w.points[later, block], w.velocities[later, block], w.affine[later, block]], moved)


@inline
def grid_to_particles_adjoint(w: Workspace, s: Value, block: Value) -> None:
    x, moments = w.points[s, block], w.zeros(4, 4)
    # `absorb` is linear in the other moments, so its adjoint needs none of them.
    store(moments[0][:3], w.velocities[s + 1, block])
    x_bar, field = _back(
        w, particles.absorb, x, moments, w.points_bar[block], w.velocities_bar[block], w.affine_bar[block]
    )
    store(w.points_bar[block], run(plus, x_bar, grid.slope(w, block, x, field)))
    grid.scatter(w, s + 1, block, x, field)
