"""Makes two scans and a finger's mesh for dough.yaml, and puts a copy of that beside them.

python examples/dough.py runs/shapes
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import trimesh


def scan(is_dough, height, rng):
    """What a depth camera sees from above: the dough's top, the table around it, and some stray points."""
    x, y = rng.uniform(-0.06, 0.06, (2, 5000))
    points = np.stack([x, y, height * is_dough(x, y)], 1) + rng.normal(0, 0.0003, (len(x), 3))
    points[:30, 2] = rng.uniform(0, 0.05, 30)
    return points + np.array([0.4, -0.05, 0])


def block(x, y):
    return np.maximum(abs(x), abs(y)) < 0.03


def bow(x, y):
    """A little longer than the block, with a notch in either side."""
    return (abs(x) < 0.029) & (abs(y) < 0.037) & (np.hypot(abs(x) - 0.028, y) > 0.014)


if __name__ == "__main__":
    out, rng = Path(sys.argv[1]), np.random.default_rng(0)
    out.mkdir(parents=True)
    np.savetxt(out / "block.xyz", scan(block, 0.025, rng), "%.5f")
    np.savetxt(out / "bow.xyz", scan(bow, 0.0255, rng), "%.5f")
    trimesh.creation.cylinder(radius=10, height=60).export(out / "finger.stl")  # In millimetres, as is usual.
    shutil.copy(Path(__file__).with_name("dough.yaml"), out)
    print(f"The task is {out / 'dough.yaml'}")
