"""Soft-body manipulation tasks for Gymnasium, on a differentiable MPM simulator.

Importing any part of the package registers the envs. Torch and Taichi load when one is made.
"""

import os

from .envs.registration import register_envs

# Unless this is set, starting Taichi sends a persistent id to a server.
os.environ.setdefault("TI_SKIP_VERSION_CHECK", "ON")

register_envs()
