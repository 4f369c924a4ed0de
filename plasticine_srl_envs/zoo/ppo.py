"""RL Zoo reads `hyperparams`, for `--algo ppo`."""

from . import configuration

hyperparams = configuration("ppo")
