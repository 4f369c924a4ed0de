"""Rays against boxes and tools, for the kernels of `frames` and `sensors`. All in float32."""

from functools import partial

import numpy as np
import taichi as ti
import torch
from taichi.lang import impl

from ..physics.compiler.lanes import Value, entries, inline, run
from ..physics.terms import Tensor, array, gradient
from ..physics.tools import Tool, Tools
from .camera import Camera

#: The distance of a ray that hits nothing.
MISS = 1000.0
#: A tool's row: the corners of its bounding box, its pose, and room for joints.
TOOL_ROW = 24
#: Bounding boxes have this much to spare, which is also as far as a tool's soft shadow reaches.
MARGIN = 0.02


def camera_row(camera: Camera) -> torch.Tensor:
    """Position, the three axes, then the focal length and the image's width and height."""
    row = [*camera.position, *camera.axes.ravel(), camera.focal_length, camera.width, camera.height]
    return torch.tensor(row, dtype=torch.float32)


def _row(tool: Tool, state: Tensor) -> Tensor:
    # From far away along an axis, the distance to a tool tells how far it reaches that way.
    pose, far = tool.pose(state), 100
    sides = [
        state[axis] + sign * (far + MARGIN - tool.distance(pose, state[:3] + sign * far * array(unit)))
        for sign in (-1, 1)
        for axis, unit in enumerate(np.eye(3, dtype=int).tolist())
    ]
    return [*sides, *pose]


@inline
def fill_tool_rows(tools: Tools, states: Value, rows: Value, env: Value) -> None:
    """Work out one env's rows from its tools' state."""
    for group in ti.static(tools.groups()):
        ti.loop_config(serialize=True)
        for index in range(group.start, group.stop):
            first = env * tools.state_size + group.state(index)[0]
            values = run(partial(_row, group.tool), [states[first + i] for i in range(group.tool.state_size)])
            for i, value in ti.static(enumerate(values)):
                rows[(env * len(tools) + index) * TOOL_ROW + i] = value


def least(a: Value, b: Value) -> Value:
    """One instruction, where `ti.min` takes three to provide for NaN."""
    return ti.select(a < b, a, b)


def most(a: Value, b: Value) -> Value:
    return ti.select(a > b, a, b)


def square(x: Value) -> Value:
    """`x ** 2` would compile to a loop."""
    x = impl.expr_init(x)
    return x * x


@inline
def triple(values: Value, start: Value) -> Value:
    return ti.Vector([values[start], values[start + 1], values[start + 2]])


@inline
def pixel_ray(camera: Value, u: Value, v: Value) -> Value:
    """The unit direction through a point of the image, counted in pixels from its top left corner."""
    aside = triple(camera, 3) * (u - camera[13] / 2) + triple(camera, 6) * (v - camera[14] / 2)
    return (aside + triple(camera, 9) * camera[12]).normalized()


@inline
def through_box(values: Value, start: Value, origin: Value, inverse_direction: Value) -> Value:
    """Where a ray enters and leaves the box whose corners begin at `start`. It misses if it leaves first."""
    a, b = (
        (triple(values, start) - origin) * inverse_direction,
        (triple(values, start + 3) - origin) * inverse_direction,
    )
    near, far = least(a, b), most(a, b)
    return most(most(near[0], near[1]), most(near[2], 0.0)), least(least(far[0], far[1]), far[2])


@inline
def inverse(direction: Value) -> Value:
    return 1 / ti.select(ti.abs(direction) < 1e-9, 1e-9, direction)


def _pose(tool: Tool, rows: Value, row: Value) -> list[Value]:
    return [impl.subscript(None, rows, row * TOOL_ROW + 6 + i) for i in range(12 + len(tool.joints))]


def tool_distance(tool: Tool, rows: Value, row: Value, point: Value) -> Value:
    return run(tool.distance, _pose(tool, rows, row), entries(point))


def tool_normal(tool: Tool, rows: Value, row: Value, point: Value) -> list[Value]:
    return run(lambda pose, p: gradient(tool.distance(pose, p), p), _pose(tool, rows, row), entries(point))


@inline
def trace_tools(tools: Tools, rows: Value, env: Value, origin: Value, direction: Value, limit: Value) -> Value:
    """How far the ray gets, up to `limit`; which tool stops it, or −1; and how narrowly it passes them, from 0 to 1."""
    nearest, which, clearance, reciprocal = limit, -1, 1.0, inverse(direction)
    for tool, start, stop, _ in ti.static(tools.groups()):
        for index in range(start, stop):
            row = env * len(tools) + index
            t, leave = through_box(rows, row * TOOL_ROW, origin, reciprocal)
            steps = 0
            while t < least(leave, nearest) and steps < 96:
                distance = tool_distance(tool, rows, row, origin + t * direction)
                clearance = ti.min(clearance, ti.max(distance, 0.0) / ti.min(0.08 * t + 1e-4, MARGIN))
                if distance < 1e-4:
                    nearest, which, clearance = t, index, 0.0
                t += ti.max(distance, 1e-4)
                steps += 1
    return nearest, which, clearance
