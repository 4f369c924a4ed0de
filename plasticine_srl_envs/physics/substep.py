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

from . import grid, nodes, particles, transfers
from .compiler.adjoints import adjoint
from .compiler.lanes import Value, inline, run, store, total
from .compiler.program import Workspace
from .grid import at
from .terms import plus, split
from .tools import Group, Tool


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
    transfers.scatter(w, s, block, x, field, False)


@inline
def particles_to_grid_adjoint(w: Workspace, s: Value, block: Value) -> None:
    inputs = _particle(w, s, block)
    _, field = at(w, particles.emit, *inputs)
    field_bar = transfers.gather(w, block, inputs[0])
    x_bar, v_bar, C_bar, strain_bar, moduli_bar = _back(w, particles.emit, *inputs, w.strain_bar[block], field_bar)
    store(w.points_bar[block], run(plus, w.points_bar[block], x_bar, transfers.slope(w, block, inputs[0], field)))
    store([w.velocities_bar[block], w.affine_bar[block], w.strain_bar[block]], [v_bar, C_bar, strain_bar])
    if ti.static(w.to_constants):
        store(w.moduli_bar[block], run(plus, w.moduli_bar[block], moduli_bar))


# ---- 2. Tools


def _placement(row: Value, tool: Tool) -> list[Value]:
    """A tool's pose and its motion. They stand in one row, which is long enough for any tool."""
    return split(row, tool.placement_sizes)


def _before_move(w: Workspace, s: Value, group: Group, i: Value) -> list[Value]:
    """The state and the action of tool `i`."""
    return [w.tool_state.columns(s, *group.state(i)), w.actions.columns((), *group.action(i))]


@inline
def move_tools(w: Workspace, s: Value, _: Value) -> None:
    """In float64, since poses summed in float32 drift. Each part moves a copy of its own."""
    for group in ti.static(w.tools.groups()):
        for i in range(group.start, group.stop):
            state, pose, motion = at(w, group.tool.advance, *_before_move(w, s, group, i))
            store(w.tool_state.columns(s + 1, *group.state(i)), state)
            store(_placement(w.placement[s, i], group.tool), [ti.cast(value, w.real) for value in pose + motion])
    if ti.static(w.records):
        w.recorded_count[s] = w.listed_count[0]


@inline
def move_tools_adjoint(w: Workspace, s: Value, _: Value) -> None:
    """Each part carries its own share of the tools' adjoints, and the caller adds them up."""
    for group in ti.static(w.tools.groups()):
        for i in range(group.start, group.stop):
            _move_back(w, s, group, i)


def _move_back(w: Workspace, s: Value, group: Group, i: Value) -> None:
    state_sum = w.tools_grad.columns(w.part, *group.state(i))
    action_sum = w.actions_grad.columns(w.part, *group.action(i))
    placed = w.placement_bar[i]
    state_bar, action_bar = _back(
        w, group.tool.advance, *_before_move(w, s, group, i), state_sum, *_placement(placed, group.tool)
    )
    store(state_sum, state_bar)
    store(action_sum, [earlier + bar for earlier, bar in zip(action_sum, action_bar, strict=True)])
    store(placed, [0] * len(placed))


# ---- 3. Nodes


def _contact(w: Workspace, s: Value, tool: Tool, i: Value, node: Value) -> list[Value]:
    """The arguments of `nodes.collide` after the velocity."""
    return [*_placement(w.placement[s, i], tool), w.friction_in[1 + i], node, w.softness[()]]


@inline
def _through_tools(w: Workspace, s: Value, block: Value, node: Value, momentum: Value, keep: bool) -> Value:
    """The nodes' velocity after the last tool, and a bit for each tool that reaches any of them.

    With `keep`, the velocity that each of those tools meets is kept for the adjoint.
    """
    u, reached = w.zeros(3), 0
    store(u, at(w, nodes.fall, momentum, w.gravity[()]))
    for tool, start, stop, _ in ti.static(w.tools.groups()):
        for i in range(start, stop):
            pose, __ = _placement(w.placement[s, i], tool)
            if total(run(partial(nodes.in_reach, w.r, tool), pose, node, w.softness[()])) > 0:
                reached |= 1 << i
                if ti.static(keep):
                    store(w.met[block, i], u)
                store(u, run(partial(nodes.collide, w.r, tool), u, *_contact(w, s, tool, i, node)))
    return u, reached


@inline
def _set_velocity(w: Workspace, s: Value, block: Value, momentum: Value) -> None:
    node = grid.coordinates(w, block)
    u, _ = _through_tools(w, s, block, node, momentum, False)
    grid.write_local(w, block, at(w, nodes.walls, u, w.friction_in[0], node) + [0])  # noqa: RUF005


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


@inline
def update_nodes_adjoint(w: Workspace, s: Value, block: Value) -> None:
    """Linear in the adjoint, so each part does its own share and `collect_adjoint` adds them up."""
    if block * w.lanes < w.recorded_count[s]:
        node, momentum = grid.coordinates(w, block), w.momentum[block, s]
        u, reached = _through_tools(w, s, block, node, momentum, True)
        u_bar = grid.read_shared(w, s + 1, block, w.own_part, 1)[:3]
        at_walls = _back(w, nodes.walls, u, w.friction_in[0], node, u_bar)
        store(u_bar, at_walls[0])
        if ti.static(w.to_constants):
            w.add_up(w.friction_grad[w.part, 0], at_walls[1])
        for tool, start, stop, _ in ti.static(w.tools.groups()[::-1]):
            for back in range(stop - start):
                i = stop - 1 - back
                if reached >> i & 1:
                    bars = run(
                        adjoint(partial(nodes.collide, w.r, tool)),
                        w.met[block, i],
                        *_contact(w, s, tool, i, node),
                        u_bar,
                    )
                    store(u_bar, bars[0])
                    w.add_up(_placement(w.placement_bar[i], tool), bars[1:3])
                    if ti.static(w.to_constants):
                        w.add_up(w.friction_grad[w.part, 1 + i], bars[3])
        grid.write_shared(w, s + 1, block, _back(w, nodes.fall, momentum, w.gravity[()], u_bar)[0])


@inline
def collect_adjoint(w: Workspace, s: Value, block: Value) -> None:
    grid.write_local(w, block, grid.collect(w, s + 1, block))


# ---- 4. Grid to particles


@inline
def grid_to_particles(w: Workspace, s: Value, block: Value) -> None:
    x, later = w.points[_frame(w, s), block], _frame(w, s + 1)
    moved = at(w, particles.absorb, x, transfers.gather(w, block, x))
    store([w.points[later, block], w.velocities[later, block], w.affine[later, block]], moved)


@inline
def grid_to_particles_adjoint(w: Workspace, s: Value, block: Value) -> None:
    x, moments = w.points[s, block], w.zeros(4, 4)
    # `absorb` is linear in the other moments, so its adjoint needs none of them.
    store(moments[0][:3], w.velocities[s + 1, block])
    x_bar, field = _back(
        w, particles.absorb, x, moments, w.points_bar[block], w.velocities_bar[block], w.affine_bar[block]
    )
    store(w.points_bar[block], run(plus, x_bar, transfers.slope(w, block, x, field)))
    transfers.scatter(w, s + 1, block, x, field, True)
