"""Sensors from which nothing is hidden."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from ..physics.tools import Tool
from ..support import limits
from .base import Sensor, shuffled


class AllPoints(Sensor):
    """Every particle (n, 3)."""

    kind = "cloud"
    unordered = True

    def shape(self, n_particles: int) -> tuple[int, ...]:
        return n_particles, 3

    def observe(self, points: Tensor, tools: Sequence[Tool] = (), state: Tensor | None = None) -> Tensor:
        return points

    def record(self) -> None:
        return None


class TrackedPoints(Sensor):
    """The same particles (n_points, 3) of every cloud, in the same order. `subset_seed` says which."""

    kind = "tracked"

    n_points: Annotated[int, Field(ge=1, le=limits.PARTICLES)]
    subset_seed: Annotated[int, Field(ge=0)] = 0

    def shape(self, n_particles: int) -> tuple[int, ...]:
        return self.n_points, 3

    def observe(self, points: Tensor, tools: Sequence[Tool] = (), state: Tensor | None = None) -> Tensor:
        n = points.shape[1]
        chosen = shuffled(n, self.subset_seed)[: limits.count("n_points", self.n_points, n)]
        return points.index_select(1, torch.from_numpy(chosen).to(points.device))
