"""What happens to a grid node in a substep: gravity, contact with each tool, then the walls."""

import math

from .constants import DT, DX, EMPTY_NODE, GRID, STICKY_FLOOR, WALL_CELLS
from .terms import Scalar, Tensor, absolute, clamp, gradient, length, maximum, minimum, polynomial, where
from .tools import Tool

#: Soft contact ends where its influence, exp(−distance · softness), falls to a tenth.
_REACH = math.log(10)
_EXP = [1 / math.factorial(k) for k in range(14)]


def fall(momentum: Tensor, gravity: Tensor) -> Tensor:
    """The node's velocity after gravity, from its momentum and mass (4,)."""
    mass = momentum[3]
    return where(mass > EMPTY_NODE, momentum[:3] * (1 / maximum(mass, EMPTY_NODE)) + DT * gravity, 0)


def in_reach(tool: Tool, pose: Tensor, node: Tensor, softness: Scalar) -> Scalar:
    """One where the tool acts on the node, and zero elsewhere."""
    distance = tool.distance(pose, node * DX)
    return where(distance > 0, where(softness > 0, where(distance * softness < _REACH, 1, 0), 0), 1)


def collide(tool: Tool, u: Tensor, pose: Tensor, motion: Tensor, node: Tensor, softness: Scalar) -> Tensor:
    """The velocity `u` after contact with a tool: Coulomb friction, blended in over the soft margin."""
    point = node * DX
    distance = tool.distance(pose, point)
    normal = gradient(distance, point)
    normal = normal * (1 / length(normal))
    carried = motion[:3] + motion[3:].reshape(3, 3) @ (point - pose[:3])

    relative = u - carried
    approach = relative @ normal
    pressing = (approach - absolute(approach)) / 2  # min(approach, 0). Material at rest often sits right on its kink.
    sliding = relative - pressing * normal
    speed = length(sliding, 1e-8)
    sliding = sliding * (maximum(0, speed + tool.friction * pressing) / speed)

    # exp(−x) as exp(−x/4)⁴: Taichi has no SIMD exponential, and the series is exact on this range.
    root = polynomial(clamp(distance * softness, 0, _REACH) / -4, _EXP)
    influence = (root * root) * (root * root) * in_reach(tool, pose, node, softness)
    return u + influence * (sliding - relative)


def walls(u: Tensor, node: Tensor, floor_friction: Scalar) -> Tensor:
    """The velocity `u` after the six walls, taken in x, y, z order. Only the floor has friction."""
    for axis in range(3):
        stopped = u.copy()
        if axis == 1:
            slowed = maximum(0, 1 + floor_friction * u[1] / length(u[::2], 1e-8))
            stopped = u * where(floor_friction < STICKY_FLOOR, slowed, 0)
        stopped[axis] = 0
        u = where(where(node[axis] < WALL_CELLS, u[axis], 0) < 0, stopped, u)
        u[axis] = where(node[axis] > GRID - WALL_CELLS, minimum(u[axis], 0), u[axis])
    return u
