"""Scalar expressions that can be differentiated and then evaluated on any kind of number.

The model's equations are ordinary Python over `Term`s, with NumPy object arrays as vectors and
matrices. Calling an equation records straight-line code. `adjoint` turns that into the
straight-line code of its vector-Jacobian product, as one would write it by hand, and `evaluate`
replays either on SIMD registers, GPU threads or torch tensors. So each equation stands once.
"""

import functools
import inspect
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

    def __init__(self, operation: str, *operands: Any) -> None:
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


def _elementwise(operation: str, operands: int) -> Callable[..., Tensor]:
    return np.frompyfunc(lambda *values: _term(operation, *values), operands, 1)


sqrt = _elementwise("sqrt", 1)
floor = _elementwise("floor", 1)
less = _elementwise("less", 2)
where = _elementwise("where", 3)


def maximum(a: Tensor, b: Tensor) -> Tensor:
    """At a tie the gradient goes to `a`."""
    return where(less(a, b), b, a)


def minimum(a: Tensor, b: Tensor) -> Tensor:
    """At a tie the gradient goes to `a`."""
    return where(less(b, a), b, a)


def clamp(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return minimum(maximum(x, low), high)


def absolute(x: Tensor) -> Tensor:
    """The gradient at zero is zero, as a central difference has it."""
    return x * where(less(0, x), 1, where(less(x, 0), -1, 0))


def length(v: Tensor, floor_squared: float = 1e-14) -> Scalar:
    """The constant under the root keeps the gradient finite at zero."""
    return sqrt(v @ v + floor_squared)


def array(values: Iterable[Any]) -> Tensor:
    return np.array(list(values), dtype=object)


def plus(first: Tensor, *others: Tensor) -> Tensor:
    return sum(others, first)


def split(values: Any, sizes: Iterable[int]) -> list[Any]:
    """Consecutive slices of the given sizes."""
    return [values[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """Σ cₖ xᵏ, by Horner's rule."""
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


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


def _as_argument(tree: Any) -> Tensor:
    return array(tree) if isinstance(tree, list) else tree


def _ancestors(outputs: Iterable[Scalar]) -> list[Term]:
    """Every term that the outputs depend on, operands first."""
    found: dict[int, Term] = {}
    pending = list(outputs)
    while pending:
        term = pending.pop()
        if isinstance(term, Term) and term.serial not in found:
            found[term.serial] = term
            pending += term.operands
    return [found[serial] for serial in sorted(found)]


#: For y = operation(*operands) and ȳ = g: the contribution to each operand's adjoint.
_CHAIN_RULE: Operations = {
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (share := g / b, -share * y),
    "sqrt": lambda g, y, a: (0.5 * g / y,),
    "where": lambda g, y, condition, a, b: (0, where(condition, g, 0), where(condition, 0, g)),
}


def gradient(outputs: Any, inputs: Any, weights: Any = 1) -> Any:
    """∂(Σ weights · outputs) / ∂inputs, as terms that can be differentiated again."""
    adjoints: dict[int, Scalar] = {}

    def add(terms: Iterable[Scalar], contributions: Iterable[Scalar]) -> None:
        for term, contribution in zip(terms, contributions, strict=True):
            if isinstance(term, Term):
                adjoints[term.serial] = adjoints.get(term.serial, 0) + contribution

    add(leaves(outputs), leaves(weights))
    for term in reversed(_ancestors(leaves(outputs))):
        if term.serial in adjoints and term.operation in _CHAIN_RULE:
            add(term.operands, _CHAIN_RULE[term.operation](adjoints[term.serial], term, *term.operands))
    return _as_argument(map_leaves(lambda x: adjoints.get(x.serial, 0) if isinstance(x, Term) else 0, inputs))


def adjoint(equation: Callable[..., Any]) -> Callable[..., Any]:
    """From `f(*inputs) -> outputs` make `f̄(*inputs, *adjoints of outputs) -> adjoints of inputs`.

    Adjoints that the caller does not use cost nothing once compiled.
    """

    def pull_back(*arguments: Tensor) -> tuple[Tensor, ...]:
        inputs, weights = arguments[: _arity(equation)], arguments[_arity(equation) :]
        flat = iter(gradient(equation(*inputs), list(leaves(inputs)), weights))
        return tuple(map_leaves(lambda _: next(flat), tree) for tree in inputs)

    return pull_back


def _arity(equation: Callable[..., Any]) -> int:
    return len(inspect.signature(equation).parameters)


def evaluate(equation: Callable[..., Any], arguments: Sequence[Any], operations: Operations) -> Any:
    """Apply an equation to nested lists of values, with `operations` as their arithmetic.

    Beside the operations on terms it needs "input", for each argument, and "constant", for Python
    numbers. Returns nested lists of values.
    """

    def wrap(value: Any) -> Scalar:
        return value if isinstance(value, int | float) else Term("input", value)

    outputs = equation(*(_as_argument(map_leaves(wrap, argument)) for argument in arguments))
    values: dict[int, Any] = {}
    constant = functools.cache(operations["constant"])

    def value_of(term: Scalar) -> Any:
        return values[term.serial] if isinstance(term, Term) else constant(float(term))

    for term in _ancestors(leaves(outputs)):
        if term.operation == "input":
            values[term.serial] = operations["input"](term.operands[0])
        else:
            values[term.serial] = operations[term.operation](*map(value_of, term.operands))
    return map_leaves(value_of, outputs)
