"""From an equation to the straight-line code of its vector-Jacobian product, as one would write it by hand."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from .tracing import Operations, Scalar, Tensor, Term, ancestors, as_argument, leaves, map_leaves, where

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
    for term in reversed(ancestors(leaves(outputs))):
        if term.serial in adjoints and isinstance(term.operation, str) and term.operation in _CHAIN_RULE:
            add(term.operands, _CHAIN_RULE[term.operation](adjoints[term.serial], term, *term.operands))
    return as_argument(map_leaves(lambda x: adjoints.get(x.serial, 0) if isinstance(x, Term) else 0, inputs))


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
