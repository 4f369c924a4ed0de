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
from ..physics.units import Units
from .from_files import Mesh
from .gripper import Gripper

#: The least thickness in cells, measured by pressing a plate onto a ball. Material above this yield stress needs more.
_CELLS, _CELLS_IF_HARD, _HARD = 2.5, 3.0, 400.0
#: Near an edge or a tip every shape is thin, so this part of the surface may be.
_EDGES = 0.2
#: A tool within this many radii of the ball inside it is as thick as that ball, however much of it is tips.
_COMPACT = 2.0


def check(name: str, tool: Tool, r: Resolution, yield_stress: float, units: Units) -> None:
    cells = _CELLS_IF_HARD if yield_stress > _HARD else _CELLS
    thickness, move = _thickness(tool), float(_measure(tool)[1].sum(1).max()) / r.substeps
    if thickness >= (least := max(cells * r.dx, 2 * (r.dx + move))) - 1e-5:
        return
    if least > cells * r.dx:
        cause, remedy = "at its speed", "lower its action_scale"
    else:
        needed = math.ceil(cells / thickness)
        cause = f"for {r.cells} cells" + f" and a yield_stress above {_HARD / units.stress:.4g}" * (
            yield_stress > _HARD
        )
        remedy = f"set cells to {needed} or more" if needed <= 128 else ""
    raise ValueError(
        f"tools.{name}: it is {units.length(thickness)} thick, which is too thin {cause}: material would pass "
        f"through it. Make it at least {units.length(math.ceil(least * 1e3) / 1e3)} thick{remedy and f', or {remedy}'}"
    )


def _thickness(tool: Tool) -> float:
    """A mesh is judged by its bulk, since a real tool's mount has thin plates and much of its surface."""
    if isinstance(tool, Gripper):
        return min(_thickness(finger.tool) for finger in tool.fingers)
    return tool.thickness if isinstance(tool, Mesh) else _measure(tool)[0]


def reach(tool: Tool) -> float:
    """How far one part of an action can move its surface in a step."""
    return float(_measure(tool)[1].max())


@functools.lru_cache(256)
def _measure(tool: Tool) -> tuple[float, np.ndarray]:
    """How far it is from the surface straight through the tool, and its `_moves`."""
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
    return thickness, _moves(tool, state, surface)


def _moves(tool: Tool, state: list[float], surface: np.ndarray) -> np.ndarray:
    """How far each part of an action can move each point of the surface along its normal in a step (points, action)."""
    free = tool.model_copy(update={"lower": (-1, -1, -1)})
    small = 1e-5

    def distances(point: Tensor) -> list[Scalar]:
        actions = small * np.eye(1 + len(tool.action_scale))[:, 1:]
        moved = [free.move(ToolState.of(array(state)), free.delta(array(action))) for action in actions]
        return [free.distance(free.pose(np.concatenate(each)), point) for each in moved]

    found = apply(distances, surface) if tool.action_scale else np.zeros((1, 2))
    return np.abs(found[:, 1:] - found[:, :1]) / small
