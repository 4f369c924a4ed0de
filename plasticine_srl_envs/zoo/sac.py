"""RL Zoo reads `hyperparams`, for `--algo sac`."""

from . import configuration

hyperparams = configuration("sac")
