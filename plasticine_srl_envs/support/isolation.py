"""Keeping the caller's torch settings out of our work, and our random numbers out of their generators."""

import contextlib
import functools
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import torch

from .devices import CPU

#: Where torch keeps the precision of float32 products. Each that is "none" follows one before it.
_BACKENDS = (("generic", "all"), ("cuda", "all"), ("mkldnn", "all"))
_PRODUCTS = (("cuda", "matmul"), ("mkldnn", "matmul"), ("mkldnn", "conv"))
_precision_of: Any = torch._C._get_fp32_precision_getter
_set_precision_of: Any = torch._C._set_fp32_precision_setter


class _UsualNumbers:
    """Float32 by default, and multiplied in full. Those two settings belong to the whole process, so the first
    thread that enters changes them, and the last that leaves puts them back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def is_needed(self) -> bool:
        with self._lock:  # Or another thread's change could pass for the caller's own settings.
            if self._inside or torch.get_default_dtype() != torch.float32:
                return True
            for backend, product in _PRODUCTS:  # noqa: SIM110  # A generator would take as long as all the rest.
                if _precision_of(backend, product) not in ("none", "ieee"):
                    return True
            return False

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._undo.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float32)
                for backend, product in (*_BACKENDS, *_PRODUCTS):
                    self._undo.callback(_set_precision_of, backend, product, _precision_of(backend, product))
                    _set_precision_of(backend, product, "none")
                # Only now: torch has no answer to this while a backend has a precision of its own.
                if (precision := torch.get_float32_matmul_precision()) != "highest":
                    self._undo.callback(torch.set_float32_matmul_precision, precision)
                    torch.set_float32_matmul_precision("highest")
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


_usual_numbers = _UsualNumbers()


class own_settings:
    """A context, or a decorator, with no autocast and with torch's usual default device and type.

    Under the usual settings it costs a few microseconds.

    Args:
        grad: whether autograd records. If given, inference mode is off too, so that what is made can be kept
            and differentiated later. By default the caller's mode stays.
        device: that the work is on. It may stay the default device, as the user's own code may count on that.
    """

    def __init__(self, grad: bool | None = None, device: torch.device = CPU) -> None:
        self._grad, self._device = grad, device

    def __enter__(self) -> None:
        self._had_grad, self._entered = torch.is_grad_enabled(), None
        contexts: list[Any] = []
        if self._grad is not None and torch.is_inference_mode_enabled():
            contexts.append(torch.inference_mode(False))
        if torch._C._is_any_autocast_enabled():
            contexts += [torch.autocast(k, enabled=False) for k in ("cpu", "cuda") if torch.is_autocast_enabled(k)]
        if torch._C._len_torch_function_stack() and torch.get_default_device() not in (CPU, self._device):
            contexts.append(CPU)
        if _usual_numbers.is_needed():
            contexts.append(_usual_numbers)
        if contexts:
            self._entered = contextlib.ExitStack()
            for context in contexts:
                self._entered.enter_context(context)
        if self._grad is not None:
            torch._C._set_grad_enabled(self._grad)

    def __exit__(self, *_: object) -> None:
        if self._entered:
            self._entered.close()
        torch._C._set_grad_enabled(self._had_grad)

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        @functools.wraps(function)
        def isolated(*arguments: Any, **options: Any) -> Any:
            with own_settings(self._grad, self._device):
                return function(*arguments, **options)

        return cast(F, isolated)


class without_denormals:
    """On this thread, numbers too small for a float's full precision count as zero. They are many times as slow."""

    def __enter__(self) -> None:
        self._was_flushing = sys.float_info.min / 2 == 0
        torch.set_flush_denormal(True)

    def __exit__(self, *_: object) -> None:
        torch.set_flush_denormal(self._was_flushing)


_GLOBAL_GENERATORS = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Lend the global generators, seeded, to code that takes no generator of its own: torch's layers, the user's
    classes, Stable-Baselines3. They are put back as they were. Threads take turns, so keep the block short."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index or 0])
    with _GLOBAL_GENERATORS:
        python, numpy, states = random.getstate(), np.random.get_state(), [each.get_state() for each in generators]
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            for generator in generators:  # `torch.manual_seed` would reach every GPU's generator too.
                generator.manual_seed(seed)
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
