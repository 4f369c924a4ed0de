"""The differentiable MPM simulator. It knows materials and tools, and no task.

Equations, in plain Python over `terms`:  `material`, `particles`, `nodes`, `tools`.
Kernels, in Taichi:  `grid` (transfers), `step` (one step and its adjoint), `measure` (the reward's sums).
Machinery:  `lanes` (equations to SIMD code), `program`, `schedule`, `runtime`.
Torch bridge:  `simulator`.
"""

import contextlib
import os
import sys

# Taichi prints a banner on import, and logs a line if it then finds stdout redirected, as in a notebook.
os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "False")
with contextlib.redirect_stdout(sys.__stdout__):
    import taichi  # noqa: F401
