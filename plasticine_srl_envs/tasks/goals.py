"""Goals: the shape that each env's material should take."""

import dataclasses
import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ..physics import footprints
from ..physics.footprints import Footprint
from ..physics.resolution import CELLS, Resolution
from ..physics.simulator import Simulator
from ..physics.units import Units
from ..pointcloud.arrays import as_tensor, check_cloud
from ..pointcloud.files import read_array
from ..support.batches import Batch, field
from . import probes, sampling
from .probes import KEYPOINTS

#: Mass and volume of a particle in PlasticineLab. The motion does not depend on it.
REFERENCE_MASS = 2.0**-14
#: A node with more mass than this, on PlasticineLab's scale and grid, is part of the goal's shape.
_OCCUPIED = 1e-4


@dataclass(frozen=True, eq=False)
class Goals(Batch):
    """
    Attributes:
        keypoints: where each of the material's keypoints belongs.
        shadows: the shape, for `probes.distance`.
        absolute_mass, mass, peak: of the mass m* on the grid, Σ |m*|, Σ m* and max m*.
        own_iou: its IoU with itself, which is below one because the grid is soft.
        footprints: that mass.
        points: a cloud of it, if the task shows its goal.
    """

    keypoints: Tensor = field(KEYPOINTS, 3)
    shadows: Tensor = field("directions", "slices")
    absolute_mass: Tensor = field()
    mass: Tensor = field()
    peak: Tensor = field()
    own_iou: Tensor = field()
    footprints: tuple[Footprint, ...] = dataclasses.field(kw_only=True)
    points: Tensor | None = field("particles", 3, default=None)

    @functools.cached_property
    def packed(self) -> dict[str, Tensor]:
        return footprints.pack(self.footprints, self.keypoints.dtype, self.keypoints.device)

    def paired_with(self, keypoints: Tensor) -> "Goals":
        """With its keypoints in the order that moves the material's (batch, KEYPOINTS, 3) least."""
        closeness = (keypoints @ self.keypoints.mT).numpy(force=True)
        orders = torch.from_numpy(np.array([linear_sum_assignment(each, maximize=True)[1] for each in closeness]))
        return self.replace(keypoints=self.keypoints.take_along_dim(orders.to(keypoints.device)[..., None], 1))

    def cloud(self) -> Tensor:
        if self.points is None:
            raise ValueError("This state has no cloud of its goal, since its task was made without observe_goal=True.")
        return self.points


def read(name: str, goal: Any, r: Resolution, units: Units) -> np.ndarray:
    """A cloud (m, 3) in the cube, or a grid of mass, from an array or a file."""
    if isinstance(goal, str | os.PathLike):
        name, array = os.fspath(goal), read_array(Path(goal).expanduser())
    else:
        array = as_tensor(name, goal).detach().cpu().double().numpy().copy()
    if array.shape == (r.cells,) * 3:
        if not (array > _occupied(r)).any():
            raise ValueError(f"{name} is empty: no node has a mass above {_occupied(r)}.")
        return array
    if array.ndim != 2 or array.shape[1] != 3:
        raise ValueError(f"{name} must be a grid {(r.cells,) * 3} or a cloud (n, 3), not of shape {array.shape}.")
    units.check_inside(name, cloud := units.inward(check_cloud(name, array)))
    return cloud


def _occupied(r: Resolution) -> float:
    return _OCCUPIED * (CELLS / r.cells) ** 3


@dataclass(frozen=True)
class Shape:
    """What is known of one goal.

    Attributes:
        material: a grid, which is used as it is, or a cloud, which is given the material's mass.
        places: of its probes, if they are known better than from that.
        paired: whether those are where the material's own probes belong, one for one.
        shown: a cloud of it, if there is a better one than a part of `material`.
    """

    material: np.ndarray
    places: np.ndarray | None = None
    paired: bool = False
    shown: np.ndarray | None = None

    def goal(self, simulator: Simulator, mass: float, n_shown: int) -> Goals:
        """As a batch of one."""
        footprint = self._footprint(simulator, mass)
        is_grid = self.material.ndim == 3
        cloud, masses = (footprint.places, footprint.masses.clip(0)) if is_grid else (self.material, None)
        places = cloud[probes.chosen(cloud, masses)] if self.places is None else self.places
        total, peak = footprint.masses.sum(), footprint.masses.max()
        overlap = np.square(footprint.masses / peak).sum()
        totals = np.array([np.abs(footprint.masses).sum(), total, peak, overlap / (2 * total / peak - overlap)])

        def tensor(array: np.ndarray, dtype: torch.dtype = simulator.dtype) -> Tensor:
            return torch.from_numpy(array)[None].to(simulator.device, dtype)

        shown = None
        if n_shown:
            shown = tensor(cloud[sampling.spread(cloud, n_shown, masses)] if self.shown is None else self.shown)
        shadows = torch.from_numpy(probes.shadows(places[None])).to(simulator.device)
        sums = dict(zip(("absolute_mass", "mass", "peak", "own_iou"), tensor(totals, torch.float64).T, strict=True))
        return Goals(tensor(probes.keypoints(places)), shadows, **sums, footprints=(footprint,), points=shown)

    def _footprint(self, simulator: Simulator, mass: float) -> Footprint:
        r = simulator.resolution
        if self.material.ndim == 3:
            return Footprint.of_grid(r, self.material, _occupied(r))
        nodes, counts = simulator.deposit(self.material.clip(*r.bounds))
        masses = counts * (mass / len(self.material))
        # The shape is judged at PlasticineLab's usual mass, so that it does not shrink with a lighter material.
        threshold = min(_occupied(r) * mass / (10_000 * REFERENCE_MASS), masses.max() / 2)
        return Footprint.of(r, nodes, masses, threshold)
