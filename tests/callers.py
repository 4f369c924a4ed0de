"""The settings of torch that a caller may have changed."""

import contextlib
import random

import numpy as np
import torch


@contextlib.contextmanager
def _changed(get, put, value):
    before = get()
    put(value)
    try:
        yield
    finally:
        put(before)


def _precision_of(owner):
    return lambda: _changed(lambda: owner.fp32_precision, lambda v: setattr(owner, "fp32_precision", v), "bf16")


SETTINGS = {
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "device": lambda: _changed(lambda: None, torch.set_default_device, "meta"),
    "float64": lambda: _changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "precision": lambda: _changed(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"),
}
_BACKENDS = [torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv]
SETTINGS |= {"conv precision": _precision_of(_BACKENDS[1]), "matmul precision": _precision_of(_BACKENDS[0])}


def settings_now():
    made = torch.ones(1)
    precisions = [each.fp32_precision.replace("none", "ieee") for each in _BACKENDS]
    with contextlib.suppress(RuntimeError):  # It has no answer if a backend has a precision of its own.
        precisions.append(torch.get_float32_matmul_precision())
    modes = [torch.is_grad_enabled(), made.is_inference(), torch.is_autocast_enabled("cpu")]
    return [*modes, made.device, made.dtype, *precisions]


def generators():
    numpy = np.random.get_state()
    return random.getstate(), numpy[1].tobytes(), numpy[2:], torch.get_rng_state().numpy().tobytes()
