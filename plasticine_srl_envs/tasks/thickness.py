"""How thick a tool must be for material not to pass through it.

Contact acts on grid nodes, and only against motion into the tool's nearest surface. A particle takes its velocity from
nodes up to 1.5 cells away, so under pressure it creeps through a tool that has too few nodes on its near side.
"""

import functools
import math

import numpy as np

from ..physics.on_tensors import apply
from ..physics.resolution import Resolution
from ..physics.terms import Scalar, Tensor, array, gradient, length
from ..physics.tools import Tool, ToolState

#: The least thickness in cells, measured by pressing a plate onto a ball. Material above this yield stress needs more.
_CELLS, _CELLS_IF_HARD, _HARD = 2.5, 3.0, 400.0
#: Near an edge or a tip every shape is thin, so this part of the surface may be.
_EDGES = 0.2
#: A tool within this many radii of the ball inside it is as thick as that ball, however much of it is tips.
_COMPACT = 2.0


def check(name: str, tool: Tool, r: Resolution, yield_stress: float) -> None:
    cells = _CELLS_IF_HARD if yield_stress > _HARD else _CELLS
    thickness, move = _measure(tool, r.substeps)
    if thickness >= (least := max(cells * r.dx, 2 * (r.dx + move))) - 1e-5:
        return
    if least > cells * r.dx:
        cause, remedy = "at its speed", "lower its action_scale"
    else:
        needed = math.ceil(cells / thickness)
        cause = f"for {r.cells} cells" + f" and a yield_stress above {_HARD:g}" * (yield_stress > _HARD)
        remedy = f"set cells to {needed} or more" if needed <= 128 else ""
    raise ValueError(
        f"tools.{name}: it is {thickness:.3g} thick, which is too thin {cause}: material would pass through it. "
        f"Make it at least {math.ceil(least * 1e3) / 1e3:g} thick{f', or {remedy}' if remedy else ''}"
    )


@functools.lru_cache(256)
def _measure(tool: Tool, substeps: int) -> tuple[float, float]:
    """How far it is from the surface straight through the tool, and how far the surface can move in a substep."""
    state = [0.0, 0, 0, 1, 0, 0, 0, *tool.joints]
    pose = tool.pose(array(state))

    def distance(point: Tensor) -> Scalar:
        return [tool.distance(pose, point)]

    def onto_surface(point: Tensor) -> Tensor:
        slope = gradient(distance(point), point, [1])
        return [*(point - distance(point)[0] * slope / (slope @ slope + 1e-12)), *(slope / length(slope))]

    rng, low, high = np.random.default_rng(0), -np.ones(3), np.ones(3)
    for _ in range(2):  # The first round finds where it is.
        surface = rng.uniform(low, high, (400, 3))
        for _ in range(4):
            surface, normals = np.split(apply(onto_surface, surface), 2, 1)
        low, high = surface.min(0), surface.max(0)
    depths = np.geomspace(1e-4, 2, 100)
    left = apply(distance, surface[:, None] - depths[:, None] * normals[:, None])[..., 0] > 0
    inside, outside = np.zeros(len(surface)), np.where(left.any(1), depths[left.argmax(1)], depths[-1])
    for _ in range(20):
        middle = (inside + outside) / 2
        is_out = apply(distance, surface - middle[:, None] * normals)[:, 0] > 0
        inside, outside = np.where(is_out, inside, middle), np.where(is_out, middle, outside)
    thickness, center = float(np.quantile(outside, _EDGES)), (low + high) / 2
    depth = -apply(distance, center[None]).item()
    if np.linalg.norm(surface - center, axis=1).max() < _COMPACT * depth:
        thickness = max(thickness, 2 * depth)
    return thickness, _fastest(tool, state, surface) / substeps


def _fastest(tool: Tool, state: list[float], surface: np.ndarray) -> float:
    """How far the surface can move along its normal in a step, with every part of the action at its end."""
    free = tool.model_copy(update={"lower": (-1, -1, -1)})
    small = 1e-5

    def distances(point: Tensor) -> list[Scalar]:
        deltas = np.vstack([np.zeros(len(tool.action_scale)), small * np.diag(tool.action_scale)])
        moved = [free.move(ToolState.of(array(state)), array(delta)) for delta in deltas]
        return [free.distance(free.pose(np.concatenate(each)), point) for each in moved]

    found = apply(distances, surface) if tool.action_scale else np.zeros((1, 1))
    return float(np.abs(found[:, 1:] - found[:, :1]).sum(1).max()) / small
