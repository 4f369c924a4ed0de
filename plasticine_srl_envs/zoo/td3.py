"""RL Zoo reads `hyperparams`, for `--algo td3`."""

from . import configuration

hyperparams = configuration("td3")
