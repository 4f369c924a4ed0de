"""One step of the simulator, as a program of substeps, and its adjoint.

The adjoint program runs the step again from its start, keeping every substep, and then each phase's
adjoint in reverse. So only one state a step is held between the two passes.

A stage ends after each scatter, where the parts must see each other's grids. So a stage holds phases
2 to 4 of one substep and then phase 1 of the next, which also finds its particles still in the cache.
"""

import math

import taichi as ti

from . import grid, material, substep
from .compiler.adjoints import adjoint
from .compiler.lanes import Value, inline, run, store
from .compiler.program import Array, Phase, Program, Workspace
from .grid import NODES, ONCE, PARTICLES
from .resolution import Resolution
from .state import OF_PARTICLES
from .tools import Tools

_FIELDS = {name: math.prod(shape) for name, shape in OF_PARTICLES.items()}


def _substeps(r: Resolution) -> list[Phase]:
    each = range(r.substeps)
    return [
        Phase(_load_tools, ONCE, 0),
        Phase(_load_particles, PARTICLES, 0),
        Phase(substep.move_tools, ONCE, 1, each),
        Phase(substep.update_nodes, NODES, 1, each),
        Phase(substep.grid_to_particles, PARTICLES, 1, each),
        Phase(substep.particles_to_grid, PARTICLES, 0, each),
    ]


def forward(r: Resolution, tools: Tools) -> Program:
    arrays = _arrays(r, tools, frames=1) | {
        **{f"{name}_out": Array("real", "env", ("n",), size, "output") for name, size in _FIELDS.items()},
        "tools_out": Array("double", "env", (), tools.state_size, "output"),
    }
    last = r.substeps
    ending = [Phase(_store_particles, PARTICLES, last), Phase(_store_tools, ONCE, last), *grid.clean_up(last + 1)]
    return Program(arrays, [*_substeps(r), *ending], {"r": r, "tools": tools, "records": False}, grid.counts(r))


def backward(r: Resolution, tools: Tools, to_constants: bool) -> Program:
    """`to_constants` adds the gradients of material and friction, which few callers need."""
    last, each = r.substeps, range(r.substeps - 1, -1, -1)
    arrays = _arrays(r, tools, frames=last + 1) | {
        **{f"{name}_out_grad": Array("real", "env", ("n",), size, "input") for name, size in _FIELDS.items()},
        **{f"{name}_bar": Array("block", "slot", ("blocks",), size) for name, size in _FIELDS.items()},
        **{f"{name}_grad": Array("real", "env", ("n",), size, "output") for name, size in _FIELDS.items()},
        "momentum": Array("block", "part", ("node_blocks", last), 4),
        "met": Array("block", "part", ("node_blocks", len(tools)), 3),
        "recorded_count": Array("int", "part", (last,)),
        "placement_bar": Array("double", "part", (len(tools),), _placement_size(tools)),
        "tools_out_grad": Array("double", "env", (), tools.state_size, "input"),
        "tools_grad": Array("double", "env", ("parts",), tools.state_size, "sum"),
        "actions_grad": Array("double", "env", ("parts",), tools.action_size, "sum"),
    }
    if to_constants:
        arrays |= {
            "moduli_bar": Array("block", "slot", ("blocks",), 3),
            "material_grad": Array("real", "env", ("n",), 3, "output"),
            "friction_grad": Array("double", "env", ("parts", 1 + len(tools)), None, "sum"),
        }
    reverse = [
        Phase(_load_adjoints, PARTICLES, last),
        Phase(substep.collect_adjoint, NODES, last + 1, each),
        Phase(substep.particles_to_grid_adjoint, PARTICLES, last + 1, each),
        Phase(substep.restore_nodes, NODES, last, each),
        Phase(substep.grid_to_particles_adjoint, PARTICLES, last, each),
        Phase(substep.update_nodes_adjoint, NODES, last, each),
        Phase(substep.move_tools_adjoint, ONCE, last, each),
        Phase(_store_adjoints, PARTICLES, 2 * last),
        *grid.clean_up(2 * last + 1),
    ]
    constants = {"r": r, "tools": tools, "records": True, "to_constants": to_constants}
    return Program(arrays, [*_substeps(r), *reverse], constants, grid.counts(r))


def _placement_size(tools: Tools) -> int:
    return max(sum(tool.placement_sizes) for tool in tools)


def _arrays(r: Resolution, tools: Tools, frames: int) -> dict[str, Array]:
    return {
        **grid.arrays(r),
        **{f"{name}_in": Array("real", "env", ("n",), size, "input") for name, size in _FIELDS.items()},
        **{name: Array("block", "slot", (frames, "blocks"), size) for name, size in _FIELDS.items()},
        "material_in": Array("real", "env", ("n",), 3, "input"),
        "moduli": Array("block", "slot", ("blocks",), 3),
        "friction_in": Array("real", "env", (1 + len(tools),), None, "input"),
        "gravity": Array("real", None, (), 3, "input"),
        "softness": Array("real", None, (), None, "input"),
        "actions": Array("double", "env", (), tools.action_size, "input"),
        "tools_in": Array("double", "env", (), tools.state_size, "input"),
        "tool_state": Array("double", "part", (r.substeps + 1,), tools.state_size),
        "placement": Array("real", "part", (r.substeps, len(tools)), _placement_size(tools)),
    }


# ---- Between the caller's arrays and the scratch memory


@inline
def _load_particles(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(_FIELDS)):
        store(getattr(w, name)[0, block], grid.load_block(w, getattr(w, name + "_in"), block))
    store(w.moduli[block], run(material.moduli, grid.load_block(w, w.material_in, block)))


@inline
def _store_particles(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(_FIELDS)):
        grid.store_block(w, getattr(w, name + "_out"), block, getattr(w, name)[0, block])


@inline
def _load_adjoints(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(_FIELDS)):
        store(getattr(w, name + "_bar")[block], grid.load_block(w, getattr(w, name + "_out_grad"), block))
    if ti.static(w.to_constants):
        store(w.moduli_bar[block], w.zeros(3))


@inline
def _store_adjoints(w: Workspace, _: Value, block: Value) -> None:
    for name in ti.static(list(_FIELDS)):
        grid.store_block(w, getattr(w, name + "_grad"), block, getattr(w, name + "_bar")[block])
    if ti.static(w.to_constants):
        bars = run(adjoint(material.moduli), grid.load_block(w, w.material_in, block), w.moduli_bar[block])
        grid.store_block(w, w.material_grad, block, bars[0])


@inline
def _load_tools(w: Workspace, _: Value, __: Value) -> None:
    store(w.tool_state[0], w.tools_in[()])
    if ti.static(w.records):  # noqa: SIM102
        if w.part == 0:
            store(w.tools_grad[0], w.tools_out_grad[()])


@inline
def _store_tools(w: Workspace, _: Value, __: Value) -> None:
    if w.part == 0:
        store(w.tools_out[()], w.tool_state[w.r.substeps])
