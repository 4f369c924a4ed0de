"""A goal as the grid sees it. It keeps only the nodes that have mass, so every env can have its own."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .resolution import Resolution


@dataclass(frozen=True, eq=False)
class Footprint:
    """
    Attributes:
        nodes: those that have mass, as indices into a stored grid (k,).
        masses: (k,).
        runs: the nodes that make up the shape, as lines along z. Each is a centre and a half length, in cells (j, 4).
    """

    resolution: Resolution
    nodes: np.ndarray
    masses: np.ndarray
    runs: np.ndarray

    @classmethod
    def of(cls, r: Resolution, nodes: np.ndarray, masses: np.ndarray, threshold: float) -> "Footprint":
        """A node with more mass than `threshold` is part of the shape."""
        inside = np.sort(nodes[masses > threshold])
        breaks = np.flatnonzero(np.diff(inside) != 1)
        first, last = inside[np.append(0, breaks + 1)], inside[np.append(breaks, -1)]
        x, y, z = _coordinates(r, first)
        half = (last - first) / 2
        return cls(r, nodes.astype(np.int32), masses, np.stack([x, y, z + half, half], 1))

    @classmethod
    def of_grid(cls, r: Resolution, mass: np.ndarray, threshold: float) -> "Footprint":
        """From a mass at every node, indexed by x, y and z."""
        return cls.of(r, np.argwhere(mass) @ r.strides, mass[mass != 0], threshold)

    @property
    def places(self) -> np.ndarray:
        """Where its nodes lie in the world (k, 3)."""
        return np.stack(_coordinates(self.resolution, self.nodes), 1) * self.resolution.dx

    @property
    def mass(self) -> np.ndarray:
        """At every node, indexed by x, y and z."""
        dense = np.zeros((self.resolution.cells,) * 3)
        dense[_coordinates(self.resolution, self.nodes)] = self.masses
        return dense


def _coordinates(r: Resolution, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    y, within = np.divmod(nodes, r.strides[1])
    x, z = np.divmod(within, r.strides[0])
    return x, y, z


def pack(footprints: Sequence[Footprint], dtype: torch.dtype, device: torch.device) -> dict[str, Tensor]:
    """A footprint for each env, as `measure` takes them. One that several envs have is stored once."""
    distinct = list(dict.fromkeys(footprints))
    nodes, runs = ([len(getattr(each, name)) for each in distinct] for name in ("nodes", "runs"))
    starts = functools.partial(itertools.accumulate, initial=0)
    spans = dict(zip(distinct, zip(starts(nodes), nodes, starts(runs), runs, strict=False), strict=True))

    def joined(name: str) -> Tensor:
        return torch.from_numpy(np.concatenate([getattr(each, name) for each in distinct]))

    return {
        "goal_spans": torch.tensor([spans[each] for each in footprints], dtype=torch.int32, device=device),
        "goal_nodes": joined("nodes").to(device),
        "goal_masses": joined("masses").to(device, dtype),
        "goal_runs": joined("runs").to(device, dtype),
    }
