"""Agents that run on any of the wrappers: by gradients through the simulator, or by Stable-Baselines3's TD3."""

from .base import Outcome
from .mbpo import MBPO, MBPOSettings
from .td3 import TD3Agent, TD3Settings
from .trajectory import TrajectoryOptimizer, TrajectorySettings

__all__ = ["MBPO", "MBPOSettings", "Outcome", "TD3Agent", "TD3Settings", "TrajectoryOptimizer", "TrajectorySettings"]
