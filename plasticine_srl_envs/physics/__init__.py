"""The differentiable MPM simulator. It knows materials and tools, and no task. Read it in this order:

The method:  `substep`, which calls the equations in `particles`, `material`, `tools` and `nodes`.
What they work on:  `state`, `resolution`, `grid`. Equations are written with `terms` and `rotations`.
Whole programs:  `step` (substeps in a row, and their adjoint), `measure` (a reward's sums, against `footprints`).
For torch:  `simulator`, `on_tensors`.

`compiler` derives the adjoints and makes the kernels. None of it is needed to follow the physics.
"""

import contextlib
import os
import sys

# Taichi prints a banner on import, and logs a line if it then finds stdout redirected, as in a notebook.
os.environ.setdefault("ENABLE_TAICHI_HEADER_PRINT", "False")
with contextlib.redirect_stdout(sys.__stdout__):
    import taichi  # noqa: F401
