"""Soft-body manipulation tasks for Gymnasium, on a differentiable MPM simulator.

Importing any part of the package registers the envs. Torch and Taichi load when one is made.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from .envs.registration import register_envs

# Unless this is set, starting Taichi sends a persistent id to a server.
os.environ.setdefault("TI_SKIP_VERSION_CHECK", "ON")

register_envs()

__all__ = ["Recording", "fit", "score", "to_minari"]
_MODULES = {
    "Recording": ".study.fitting",
    "fit": ".study.fitting",
    "score": ".study.scoring",
    "to_minari": ".study.offline",
}

if TYPE_CHECKING:
    from .study.fitting import Recording, fit
    from .study.offline import to_minari
    from .study.scoring import score
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
