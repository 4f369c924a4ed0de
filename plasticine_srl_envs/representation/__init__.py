"""Learning encoders: the networks, the regulator, a file for each method, and one trainer."""

from .building import Training
from .encoder import Encoder
from .methods import Context, Method, MethodSettings
from .trainer import train

__all__ = ["Context", "Encoder", "Method", "MethodSettings", "Training", "train"]
