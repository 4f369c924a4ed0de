"""Observation wrappers. Each is one batched torch function, which its NumPy form, its vector form and MBPO all call."""

import importlib

from .base import TorchObservation, VectorObservation
from .camera import CameraObservation
from .latent import BlindObservation, CentroidObservation, DownsampleObservation, KeypointObservation, LatentObservation
from .learned import (
    AutoEncoderObservation,
    CFMObservation,
    DiffSRLObservation,
    E2CObservation,
    ForwardObservation,
    InverseObservation,
    LearnedObservation,
    SlicesObservation,
)

__all__ = [
    "AutoEncoderObservation",
    "BlindObservation",
    "CFMObservation",
    "CameraObservation",
    "CentroidObservation",
    "DiffSRLObservation",
    "DownsampleObservation",
    "E2CObservation",
    "ForwardObservation",
    "InverseObservation",
    "KeypointObservation",
    "LatentObservation",
    "LearnedObservation",
    "SB3VecEnv",
    "SlicesObservation",
    "TorchObservation",
    "VecClock",
    "VecRewardChange",
    "VectorObservation",
]
#: Stable-Baselines3 is slow to import, and only these need it.
_MODULES = {"SB3VecEnv": ".sb3", "VecClock": ".vec", "VecRewardChange": ".vec"}


def __getattr__(name: str) -> type:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
