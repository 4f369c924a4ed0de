"""Recording an equation as straight-line code, and replaying it on any kind of number.

Equations are ordinary Python over `Term`s, with NumPy object arrays as vectors and matrices. Calling
one records its operations, and `evaluate` replays them on SIMD registers, GPU threads or torch
tensors. So each equation stands once.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

#: A `Term` or a Python number, and an object array of those. NumPy cannot type their arithmetic.
Scalar = Any
Tensor = Any
Operations = Mapping[str, Callable[..., Any]]

ARITHMETIC: Operations = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "less": operator.lt,
}
_ON_NUMBERS: Operations = {
    **ARITHMETIC,
    "sqrt": math.sqrt,
    "floor": math.floor,
    "where": lambda condition, a, b: a if condition else b,
}
_serial = itertools.count()


def _binary(operation: str, swap: bool = False) -> Callable[["Term", Scalar], Scalar]:
    def method(self: "Term", other: Scalar) -> Scalar:
        if isinstance(other, np.ndarray):
            return NotImplemented  # The array applies the operation to each element.
        return _term(operation, other, self) if swap else _term(operation, self, other)

    return method


class Term:
    """One operation and its operands. An "input" holds a value of the caller's instead."""

    __slots__ = ("operands", "operation", "serial")

    def __init__(self, operation: "str | Table", *operands: Any) -> None:
        self.operation, self.operands, self.serial = operation, operands, next(_serial)

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("multiply")
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)

    def __neg__(self) -> Scalar:
        return 0 - self

    def __bool__(self) -> bool:
        raise TypeError("An equation cannot branch on a value; use terms.where(condition, a, b).")


def _term(operation: str, *operands: Scalar) -> Scalar:
    """Record an operation, unless constants settle it. Zeros are what keep adjoints short."""
    known = [None if isinstance(operand, Term) else operand for operand in operands]
    if None not in known:
        return _ON_NUMBERS[operation](*operands)
    match operation, *known:
        case ("add" | "subtract", _, 0) | ("multiply" | "divide", _, 1):
            return operands[0]
        case ("add", 0, _) | ("multiply", 1, _):
            return operands[1]
        case ("multiply", _, 0) | ("multiply" | "divide", 0, _) | ("where", _, 0, 0):
            return 0
        case ("divide", _, int() | float() as divisor):
            return Term("multiply", operands[0], 1 / divisor)
        case ("where", condition, _, _) if condition is not None:
            return operands[1] if condition else operands[2]
    return Term(operation, *operands)


class Table:
    """Constant numbers, which equations look up by an index that is a whole float. It has no gradient."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.ascontiguousarray(values, np.float32).ravel()

    def __getitem__(self, index: Scalar) -> Scalar:
        return Term(self, index) if isinstance(index, Term) else float(self.values[int(index)])


def elementwise(operation: str, operands: int) -> Callable[..., Tensor]:
    return np.frompyfunc(lambda *values: _term(operation, *values), operands, 1)


where = elementwise("where", 3)


def leaves(tree: Any) -> Iterator[Any]:
    """The scalars of nested lists, tuples and object arrays, in order."""
    if _is_branch(tree):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same nesting, as lists."""
    return [map_leaves(function, branch) for branch in tree] if _is_branch(tree) else function(tree)


def _is_branch(tree: Any) -> bool:
    return isinstance(tree, list | tuple) or (isinstance(tree, np.ndarray) and tree.dtype == object)


def as_argument(tree: Any) -> Tensor:
    return np.array(tree, dtype=object) if isinstance(tree, list) else tree


def ancestors(outputs: Iterable[Scalar]) -> list[Term]:
    """Every term that the outputs depend on, operands first."""
    found: dict[int, Term] = {}
    pending = list(outputs)
    while pending:
        term = pending.pop()
        if isinstance(term, Term) and term.serial not in found:
            found[term.serial] = term
            pending += term.operands
    return [found[serial] for serial in sorted(found)]


def evaluate(equation: Callable[..., Any], arguments: Sequence[Any], operations: Operations) -> Any:
    """Apply an equation to nested lists of values, with `operations` as their arithmetic.

    Beside the operations on terms it needs "input", for each argument, "constant", for Python
    numbers, and "lookup", of a table and an index. Returns nested lists of values.
    """

    def wrap(value: Any) -> Scalar:
        return value if isinstance(value, int | float) else Term("input", value)

    outputs = equation(*(as_argument(map_leaves(wrap, argument)) for argument in arguments))
    values: dict[int, Any] = {}
    constant = functools.cache(operations["constant"])

    def value_of(term: Scalar) -> Any:
        return values[term.serial] if isinstance(term, Term) else constant(float(term))

    for term in ancestors(leaves(outputs)):
        if term.operation == "input":
            values[term.serial] = operations["input"](term.operands[0])
        elif isinstance(term.operation, Table):
            values[term.serial] = operations["lookup"](term.operation, values[term.operands[0].serial])
        else:
            values[term.serial] = operations[term.operation](*map(value_of, term.operands))
    return map_leaves(value_of, outputs)
