"""Agents that run on any of the wrappers: by gradients through the simulator, or by Stable-Baselines3's TD3."""

from .mbpo import MBPO
from .td3 import TD3Agent
from .trajectory import TrajectoryOptimizer

__all__ = ["MBPO", "TD3Agent", "TrajectoryOptimizer"]
