"""Agents that run on any of the wrappers: by gradients through the simulator, or by Stable-Baselines3."""

from .algorithms import TD3Settings, sb3_settings
from .base import Outcome
from .callbacks import KeepBest
from .mbpo import MBPO, MBPOSettings
from .posing import sb3_env
from .td3 import TD3Agent
from .trajectory import TrajectoryOptimizer, TrajectorySettings

__all__ = [
    "MBPO",
    "KeepBest",
    "MBPOSettings",
    "Outcome",
    "TD3Agent",
    "TD3Settings",
    "TrajectoryOptimizer",
    "TrajectorySettings",
    "sb3_env",
    "sb3_settings",
]
