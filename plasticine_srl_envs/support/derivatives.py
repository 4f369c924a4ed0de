"""Autograd functions that have a first derivative and no second."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .isolation import own_settings


class _NoSecond(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> None:
        raise RuntimeError(
            "This can be differentiated only once, in reverse mode. Second derivatives are not available, nor are "
            "jvp and hvp, which differentiate twice."
        )


def apply(function: Any, *arguments: Any) -> Any:
    """`function.apply`, or the faster `function.alone` if no derivative of either mode can be asked for."""
    may_be_asked = torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0
    return (function.apply if may_be_asked else function.alone)(*arguments)


def first_order(backward: Callable[..., tuple[Tensor | None, ...]]) -> Callable[..., tuple[Tensor | None, ...]]:
    """For a `backward` that autograd cannot follow. Torch's `once_differentiable` cuts the result off from what it
    was made of, so that jvp and hvp give zero; here they reach an error."""

    @functools.wraps(backward)
    def guarded(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        with own_settings(grad=False):
            results = backward(ctx, *grads)
        if not torch.is_grad_enabled():
            return results
        return tuple(None if each is None else _NoSecond.apply(each, *grads, *ctx.saved_tensors) for each in results)

    return guarded
