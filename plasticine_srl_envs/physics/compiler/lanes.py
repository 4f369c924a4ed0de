"""Run equations inside a Taichi kernel, on a block of items at once.

On the CPU a block is a SIMD vector with one item in each *lane*; on a GPU it has one lane.
Vectors and matrices are Python lists of such values. Everything here runs while a kernel compiles.
"""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, ClassVar, cast

import taichi as ti
from taichi._lib import core
from taichi.lang import impl
from taichi.lang.expr import Expr
from taichi.lang.kernel_arguments import decl_ndarray_arg, decl_scalar_arg
from taichi.lang.matrix import make_matrix

from . import tracing

#: A Taichi expression, or nested lists of them.
Value = Any

_INSTRUCTIONS = {
    "add": core.expr_add,
    "subtract": core.expr_sub,
    "multiply": core.expr_mul,
    "divide": core.expr_truediv,
    "less": core.expr_cmp_lt,
    "sqrt": core.expr_sqrt,
    "floor": core.expr_floor,
    "where": core.expr_select,
}


class Tables:
    """Those that a kernel looks up, one after the other in its array `memory`."""

    #: Of the kernel that is being compiled.
    current: ClassVar["Tables"]

    def __init__(self, memory: Any) -> None:
        self.memory, self.starts, self._size = memory, dict[tracing.Table, int](), 0

    def at(self, table: tracing.Table, index: Value) -> Value:
        """Whatever the index, NaN included, it reads inside the table."""
        if table not in self.starts:
            self.starts[table], self._size = self._size, self._size + len(table.values)
        inside = ti.min(ti.cast(ti.cast(index, ti.i32), ti.u32), Expr(len(table.values) - 1, dtype=ti.u32))
        return impl.subscript(None, self.memory, ti.cast(inside, ti.i32) + self.starts[table])


def inline[F: Callable[..., Any]](function: F) -> F:
    """`ti.func` with every argument passed by reference, which leaves the annotations to Python."""
    function.__annotations__ = dict.fromkeys(inspect.signature(function).parameters, ti.template())
    return cast(F, ti.func(function))


def run(equation: Callable[..., Any], *arguments: Value) -> Value:
    """Emit an equation. Scalars among the arguments are spread over the lanes of the others."""
    inputs = [value for value in tracing.leaves(arguments) if isinstance(value, Expr)]
    types = [value.ptr.get_rvalue_type() for value in inputs]
    width = max((kind.shape() or [0])[0] for kind in types)
    real = types[0].element_type()

    builder, no_source = impl.get_runtime().compiling_callable.ast_builder(), core.DebugInfo("")

    def name(value: Expr) -> Expr:
        """A variable, as `impl.expr_init` makes, without a copy of the source line for each of thousands."""
        return Expr(builder.expr_var(value.ptr, no_source))

    def spread(value: Expr) -> Expr:
        value = name(value)
        if value.is_tensor() or not width:
            return value
        return name(Expr(builder.make_matrix_expr([width], real, [value.ptr] * width, no_source)))

    def instruction(build: Callable[..., Any]) -> Callable[..., Expr]:
        return lambda *operands: name(Expr(build(*(operand.ptr for operand in operands))))

    def lookup(table: tracing.Table, index: Expr) -> Expr:
        found = [ti.cast(Tables.current.at(table, each), real) for each in (entries(index) if width else [index])]
        return name(
            Expr(builder.make_matrix_expr([width], real, [each.ptr for each in found], no_source))
            if width
            else found[0]
        )

    operations = {operation: instruction(build) for operation, build in _INSTRUCTIONS.items()}
    operations |= {"input": spread, "lookup": lookup, "constant": lambda number: spread(Expr(number, dtype=real))}
    return tracing.evaluate(equation, arguments, operations)


_function_numbers = itertools.count(2**20)  # Apart from those of Taichi's own.
_STORES_A_CALL = 9


def store_at(memory: Any, offsets: list[Value], vectors: list[Value]) -> None:
    """Assign vectors to elements of an array, in order.

    A kernel reads an array's address anew after every store, which for all that LLVM knows has changed it. A function
    has its own copy, and LLVM inlines one that is called once. All of them must have one body, as Taichi's cache
    knows a kernel by its functions' bodies in no fixed order. So the last store repeats, to fill the last call.
    """
    runtime, no_source = impl.get_runtime(), core.DebugInfo("")
    element, caller = core.get_external_tensor_element_type(memory.ptr), runtime.compiling_callable
    real, (length,) = element.element_type(), element.shape()

    def define(function: Any) -> None:
        runtime.compiling_callable = function
        try:
            own = decl_ndarray_arg(element, 1, "", False, core.BoundaryMode.UNSAFE)
            rows = [
                [decl_scalar_arg(kind, "", 0) for kind in [ti.i32] + [real] * length] for _ in range(_STORES_A_CALL)
            ]
            function.finalize_params()
            for offset, *scalars in rows:
                impl.subscript(None, own, offset)._assign(vector(scalars, real))
        finally:
            runtime.compiling_callable = caller

    rows = [[offset, *entries(each)] for offset, each in zip(offsets, vectors, strict=True)]
    filled = rows + rows[-1:] * _STORES_A_CALL
    for batch in (filled[i : i + _STORES_A_CALL] for i in range(0, len(rows), _STORES_A_CALL)):
        function = runtime.prog.create_function(core.FunctionKey("store_at", next(_function_numbers), 0))
        function.set_function_body(functools.partial(define, function))
        passed = [*core.get_external_tensor_real_func_args(memory.ptr, no_source), *tracing.leaves(batch)]
        caller.ast_builder().insert_func_call(function, impl.make_expr_group(passed), no_source)


def store(targets: Value, values: Value) -> None:
    """Assign nested lists, element by element."""
    for target, value in zip(tracing.leaves(targets), tracing.leaves(values), strict=True):
        target._assign(value)


def lane(values: Value, index: Value) -> Value:
    """One lane of each value, to read or to assign. A constant stands for itself in every lane."""
    return tracing.map_leaves(lambda x: impl.subscript(None, x, index) if isinstance(x, Expr) else x, values)


def vector(values: Value, real: Any) -> Value:
    """A Taichi vector from a list of scalars."""
    return make_matrix([x if isinstance(x, Expr) else Expr(float(x), dtype=real) for x in values], real)


def entries(value: Value) -> list[Value]:
    """The scalars of a Taichi vector."""
    value = impl.expr_init(value)  # Or Taichi would work out the whole expression again for each entry.
    return [impl.subscript(None, value, index) for index in range(value.n)]


def join(vectors: Value, real: Any) -> Value:
    """One long vector from several."""
    return vector([entry for each in vectors for entry in entries(each)], real)


def cut(value: Value, length: int, real: Any) -> list[Value]:
    """Vectors of a length from a long one."""
    each = entries(value)
    return [vector(each[start : start + length], real) for start in range(0, len(each), length)]


def total(value: Value) -> Value:
    """The sum over the lanes, by adding halves."""
    each, real = entries(value), value.ptr.get_rvalue_type().element_type()
    while (half := len(each) // 2) > 1:
        each = entries(vector(each[:half], real) + vector(each[half:], real))
    return sum(each[1:], each[0])
