"""The ways to train an encoder. Each is a `Method` that says what its loss is."""

from ...support import imports
from .autoencoder import AutoEncoder
from .base import Context, Method, MethodSettings
from .cfm import CFM
from .diffsrl import DiffSRL
from .e2c import E2C
from .forward import Forward
from .inverse import Inverse
from .slices import Slices
from .supervised import Supervised

METHODS: dict[str, type[Method]] = {
    each.__name__.lower(): each for each in (DiffSRL, AutoEncoder, CFM, E2C, Forward, Inverse, Slices, Supervised)
}

__all__ = [
    "CFM",
    "E2C",
    "METHODS",
    "AutoEncoder",
    "Context",
    "DiffSRL",
    "Forward",
    "Inverse",
    "Method",
    "MethodSettings",
    "Slices",
    "Supervised",
    "find",
]


def find(method: str | type[Method]) -> type[Method]:
    """By name or import path."""
    if not isinstance(method, str):
        return method
    if ":" in method:
        return imports.import_class(method, Method)
    if method.lower() not in METHODS:
        raise ValueError(f"Unknown method '{method}'; use {', '.join(METHODS)}, or module:Class for your own.")
    return METHODS[method.lower()]
