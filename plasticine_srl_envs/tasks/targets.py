"""Targets: the mass that the material should put on the grid."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

from ..physics.constants import DX, GRID, HIGHEST, LOWEST, REFERENCE_MASS
from ..physics.on_tensors import grid_mass
from ..physics.simulator import State
from ..pointcloud.arrays import as_tensor, check_cloud
from ..pointcloud.files import read_array
from . import bodies
from .scene import Scene

#: A node with more mass than this, on PlasticineLab's scale, is part of the target's shape.
_OCCUPIED = 1e-4
#: Recipes are simulated at fixed settings, so that a target is the same whatever the env's.
_RECIPE_SOFTNESS = 666.0


@dataclass(frozen=True, eq=False)
class Target:
    """`mass` and `occupied` are (64, 64, 64), indexed by x, y and z."""

    mass: np.ndarray
    occupied: np.ndarray

    @functools.cached_property
    def distance(self) -> np.ndarray:
        """From each node to the nearest occupied one."""
        return distance_transform_edt(~self.occupied, sampling=DX)


def given(target: Any, material_mass: float) -> Target:
    """From a grid, which is used as it is, or a cloud, which is given the material's mass. Either may be a file."""
    if isinstance(target, str | os.PathLike):
        name, array = os.fspath(target), read_array(Path(target).expanduser())
    else:
        name, array = "target", as_tensor("target", target).detach().cpu().double().numpy()
    if array.shape == (GRID,) * 3:
        if not (array > _OCCUPIED).any():
            raise ValueError(f"{name} is empty: no node has a mass above {_OCCUPIED}.")
        return Target(array, array > _OCCUPIED)
    if array.ndim != 2 or array.shape[1] != 3:
        raise ValueError(f"{name} must be a grid (64, 64, 64) or a cloud (n, 3), not of shape {array.shape}.")
    return _from_cloud(check_cloud(name, array), material_mass)


def _from_cloud(points: np.ndarray, material_mass: float) -> Target:
    share = grid_mass(torch.tensor(points).double().clamp(LOWEST, HIGHEST)).numpy() / len(points)
    # The shape is judged at PlasticineLab's usual mass, so that it does not shrink with a lighter material.
    return Target(share * material_mass, share > min(_OCCUPIED / (10_000 * REFERENCE_MASS), share.max() / 2))


def from_recipe(scene: Scene, material_mass: float, device: torch.device) -> Target:
    goal = scene.target
    if goal.file:
        return given(goal.file, material_mass)
    points = bodies.sample(list((goal.bodies or scene.bodies).values()), scene.reference_particles)
    if goal.actions:
        simulator = scene.simulator(_RECIPE_SOFTNESS, torch.float32, device)
        tools = torch.tensor([scene.tool_state], dtype=torch.float64, device=device)
        state = State.at_rest(torch.tensor(points[None], dtype=torch.float32, device=device), tools)
        for stroke in goal.actions:
            for _ in range(stroke.steps):
                state = simulator.step(state, torch.tensor([stroke.action]))
        points = as_tensor("The end state of the target's actions", state.points[0]).cpu().numpy()
    return _from_cloud(points, material_mass)
