"""Observation wrappers. Each is one batched torch function, which its NumPy form, its vector form and MBPO all call."""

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
    "VectorObservation",
]


def __getattr__(name: str) -> type:
    if name != "SB3VecEnv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .sb3 import SB3VecEnv  # Stable-Baselines3 is slow to import, and nothing else here needs it.

    return SB3VecEnv
