"""How a computation is described, apart from the threads that run it.

A program works on a batch of envs with `n` items each. It is a list of *phases*, each a Taichi
function of one block, and runs in *stages*: within one, phases follow in the order listed.

Each env in flight occupies a *slot* of scratch memory. Its items are split into *parts*, each with
scratch memory of its own, so that threads need no atomics. A part may read what another wrote only in
a later stage. The split does not depend on the batch or the number of threads, so results do not.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import taichi as ti
from taichi.lang import impl
from taichi.lang.expr import Expr
from taichi.lang.matrix import make_matrix

from .lanes import Value, store_at, total
from .tracing import leaves


@dataclass(frozen=True)
class Array:
    """An array that a program uses.

    Attributes:
        element: "real" is the simulation's float type; a "block" has one real a lane, a "quad" four.
        owner: what the first axis runs over. Phases leave that index out.
        shape: the other axes, as numbers or as names of sizes: "n", "parts", "blocks" and the program's own.
            An input that no one owns may have the length −1, which is any.
        row: the length of a last axis that phases see as a list.
        role: "input" comes from the caller; an "output" goes back to it, and a "sum" starts at zero first.
    """

    element: Literal["real", "block", "quad", "double", "int"]
    owner: Literal["env", "slot", "part", None]
    shape: tuple[int | str, ...] = ()
    row: int | None = None
    role: Literal["input", "output", "sum", "scratch"] = "scratch"

    def extents(self, sizes: Mapping[str, Any]) -> list[Any]:
        """The length of each axis, given the named sizes."""
        axes = (self.owner, *self.shape, self.row)
        return [sizes[axis] if isinstance(axis, str) else axis for axis in axes if axis is not None]


#: What a phase goes over. In a kernel, it gives the first block of the workspace's part, and the one after its last.
Span = Callable[["Workspace"], tuple[Value, Value]]


def once(_: "Workspace") -> tuple[Value, Value]:
    return 0, 1


def items(w: "Workspace") -> tuple[Value, Value]:
    return w.blocks * w.part // w.parts, w.blocks * (w.part + 1) // w.parts


@dataclass(frozen=True)
class Phase:
    """Call `function(workspace, index, block)` for each of `indices`, a stage each from `first_stage` on."""

    function: Callable[["Workspace", Value, Value], None]
    over: Span
    first_stage: int
    indices: range = range(1)

    @property
    def stages(self) -> range:
        return range(self.first_stage, self.first_stage + len(self.indices))


@dataclass(frozen=True, eq=False)
class Program:
    arrays: Mapping[str, Array]
    phases: Sequence[Phase]
    #: What is known when it compiles. Phases see these as attributes of the workspace.
    constants: Mapping[str, Any]
    #: Further sizes: each name stands for as many blocks as hold this many things.
    counts: Mapping[str, int]
    #: Whether an env's items may be split into parts.
    divisible: bool = True

    @property
    def stages(self) -> int:
        return max(phase.stages.stop for phase in self.phases)

    @property
    def size_names(self) -> list[str]:
        return ["n", "parts", "blocks", *self.counts]


@dataclass(frozen=True)
class Target:
    """What a program is compiled for."""

    real: Any
    lanes: int
    #: Whether blocks of one part run at the same time, as on a GPU.
    concurrent: bool

    def element_type(self, array: Array) -> Any:
        if array.element in ("block", "quad"):
            return ti.types.vector(self.lanes if array.element == "block" else 4, self.real).tensor_type
        return {"real": self.real, "double": ti.f64, "int": ti.i32}[array.element]


class View:
    """An array as one part sees it. Taichi gets it flat, or it would look up the shape at every access."""

    def __init__(self, memory: Any, array: Array, owner: Value, sizes: Mapping[str, Value]) -> None:
        self._memory, self._owner, self.row = memory, owner, array.row
        self._extents = [sizes[axis] if isinstance(axis, str) else axis for axis in array.shape]

    def __getitem__(self, index: Value) -> Value:
        return self.at(self._offset(index)) if self.row is None else self.columns(index, 0, self.row)

    def columns(self, index: Value, first: Value, count: int) -> list[Value]:
        """A part of a row."""
        start = impl.expr_init(unsigned(self._offset(index) * self.row + first))
        return [self.at(start + column) for column in range(count)]

    def _offset(self, index: Value) -> Value:
        offset = self._owner
        for extent, position in zip(self._extents, index if isinstance(index, tuple) else (index,), strict=True):
            offset = offset * extent + position
        return offset

    def at(self, offset: Value) -> Value:
        """The element this far into the whole array, whoever owns it."""
        return impl.subscript(None, self._memory, offset)

    def put(self, offsets: list[Value], quads: list[Value]) -> None:
        """Assign to the elements `at` several offsets, in order."""
        if len(offsets) == 1:  # As on a GPU, where a function would gain nothing.
            self.at(offsets[0])._assign(quads[0])
        else:
            store_at(self._memory, offsets, quads)


def unsigned(offset: Value) -> Value:
    """The same offset, in a form that shows LLVM that adding to it cannot overflow. That makes addresses free."""
    return offset & (2**30 - 1)


class Workspace:
    """What a phase works on: the program's arrays as attributes, seen from one part of one env."""

    _data_oriented = True  # Tells Taichi to pass it through as a Python object.

    def __init__(
        self, program: Program, target: Target, arguments: Mapping[str, Any], env: Value, slot: Value, part: Value
    ) -> None:
        vars(self).update(program.constants)
        self.real, self.lanes, self.concurrent = target.real, target.lanes, target.concurrent
        sizes = {name: impl.expr_init(arguments[name]) for name in program.size_names}
        self.n, self.blocks, self.parts, self.part = sizes["n"], sizes["blocks"], sizes["parts"], part
        self.first_part = impl.expr_init(slot * self.parts)
        self.own_part = impl.expr_init(self.first_part + part)
        owners = {"env": impl.expr_init(env), "slot": slot, "part": self.own_part, None: 0}
        self._views = {
            name: View(arguments[name], array, owners[array.owner], sizes) for name, array in program.arrays.items()
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._views:
            raise AttributeError(name)
        return self._views[name]

    def zeros(self, *shape: int) -> Value:
        """Nested lists of blocks."""
        if shape:
            return [self.zeros(*shape[1:]) for _ in range(shape[0])]
        return make_matrix([Expr(0.0, dtype=self.real)] * self.lanes)

    def blocks_of(self, count: Value) -> tuple[Value, Value]:
        """The range of blocks that holds this many things, for a `Span`."""
        return 0, (count + self.lanes - 1) // self.lanes

    def filled(self, block: Value, count: Value) -> Value:
        """How many lanes of a block are in use, when there are `count` items in all."""
        return ti.min(self.lanes, count - block * self.lanes)

    def add(self, target: Value, value: Value) -> Value:
        """Add to memory that other blocks of this part add to as well. Returns what it held."""
        if self.concurrent:
            return impl.expr_init(ti.atomic_add(target, value))
        before = impl.expr_init(target)
        target._assign(before + value)
        return before

    def add_at(self, array: View, offsets: list[Value], quads: list[Value]) -> None:
        """`add`, for elements that all differ."""
        pairs = zip(map(array.at, offsets), quads, strict=True)
        if self.concurrent:
            for target, quad in pairs:
                self.add(target, quad)
        else:
            array.put(offsets, [target + quad for target, quad in pairs])

    def add_up(self, sums: Value, blocks: Value) -> None:
        """Add all the lanes of each block to its sum, which is a double."""
        for sum_, block in zip(leaves(sums), leaves(blocks), strict=True):
            self.add(sum_, ti.cast(total(block), ti.f64))

    def raise_to(self, target: Value, value: Value) -> None:
        """Like `add`, for a maximum."""
        if self.concurrent:
            impl.expr_init(ti.atomic_max(target, value))
        else:
            target._assign(ti.max(target, value))
