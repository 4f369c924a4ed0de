"""What happens to a grid node in a substep: gravity, contact with each tool, then the walls."""

import math

from .resolution import Resolution
from .terms import Scalar, Tensor, absolute, clamp, gradient, length, maximum, minimum, polynomial, where
from .tools import Tool

#: A node with less mass than this, counted in particles, is empty. It is PlasticineLab's 10⁻¹² at its particles' mass.
_EMPTY = 1e-12 / 2.0**-14
#: A floor friction from this value up stops a node outright.
_STICKY = 10.0
#: Soft contact ends where its influence, exp(−distance · softness), falls to a tenth.
_REACH = math.log(10)
_EXP = [1 / math.factorial(k) for k in range(14)]


def fall(r: Resolution, momentum: Tensor, gravity: Tensor) -> Tensor:
    """The node's velocity after gravity, from its momentum and mass (4,)."""
    mass = momentum[3]
    return where(mass > _EMPTY, momentum[:3] * (1 / maximum(mass, _EMPTY)) + r.dt * gravity, 0)


def in_reach(r: Resolution, tool: Tool, pose: Tensor, node: Tensor, softness: Scalar) -> Scalar:
    """One where the tool acts on the node, and zero elsewhere."""
    distance = tool.distance(pose, node * r.dx)
    return where(distance > 0, where(softness > 0, where(distance * softness < _REACH, 1, 0), 0), 1)


def collide(
    r: Resolution, tool: Tool, u: Tensor, pose: Tensor, motion: Tensor, friction: Scalar, node: Tensor, softness: Scalar
) -> Tensor:
    """The velocity `u` after contact with a tool: Coulomb friction, blended in over the soft margin."""
    point = node * r.dx
    distance = tool.distance(pose, point)
    normal = gradient(distance, point)
    normal = normal * (1 / length(normal))

    relative = u - tool.velocity(pose, motion, point)
    approach = relative @ normal
    pressing = (approach - absolute(approach)) / 2  # min(approach, 0). Material at rest often sits right on its kink.
    sliding = relative - pressing * normal
    speed = length(sliding, 1e-8)
    sliding = sliding * (maximum(0, speed + friction * pressing) / speed)

    # exp(−x) as exp(−x/4)⁴: Taichi has no SIMD exponential, and the series is exact on this range.
    root = polynomial(clamp(distance * softness, 0, _REACH) / -4, _EXP)
    influence = (root * root) * (root * root) * in_reach(r, tool, pose, node, softness)
    return u + influence * (sliding - relative)


def walls(r: Resolution, u: Tensor, floor_friction: Scalar, node: Tensor) -> Tensor:
    """The velocity `u` after the six walls, taken in x, y, z order. Only the floor has friction."""
    for axis in range(3):
        stopped = u.copy()
        if axis == 1:
            slowed = maximum(0, 1 + floor_friction * u[1] / length(u[::2], 1e-8))
            stopped = u * where(floor_friction < _STICKY, slowed, 0)
        stopped[axis] = 0
        u = where(where(node[axis] > r.wall, 0, u[axis]) < 0, stopped, u)
        u[axis] = where(node[axis] < r.cells - r.wall, u[axis], minimum(u[axis], 0))
    return u
