"""How far a state is from its goal. docs/tasks.md defines each term."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..physics.simulator import Measures, Simulator
from ..physics.tools import ToolState
from ..pointcloud.arrays import to_numpy
from ..support.isolation import own_settings
from . import probes
from .scene import Grip, Scene
from .state import EpisodeState


class Terms:
    """Each (batch,), in float64, and worked out when it is first asked for."""

    def __init__(self, scene: Scene, simulator: Simulator, particle_mass: Tensor, state: EpisodeState) -> None:
        if state.goals is None:
            raise ValueError("This task has no target, so it has no loss. Give it one, or pass goal= to reset.")
        self.scene, self.particle_mass = scene, particle_mass
        self._simulator, self._state, self._goals = simulator, state, state.goals
        self._contact: dict[str, Tensor] = {}
        self._totals: dict[str, Tensor] = {}

    def loss(self, form: str) -> "Loss":
        """With that form of the contact loss."""
        if form not in self._totals:
            total = torch.zeros_like(self._state.start_loss)
            for name, weight in vars(self.scene.loss).items():
                if weight:
                    total = total.add(self.contact(form) if name == "contact" else getattr(self, name), alpha=weight)
            self._totals[form] = total
        return Loss(self._totals[form], self, form)

    @functools.cached_property
    def _measures(self) -> Measures:
        return self._simulator.measure(self._state, self._goals.packed, self.particle_mass)

    @functools.cached_property
    def _sums(self) -> tuple[Tensor, ...]:
        return self._measures.sums.unbind(1)

    @functools.cached_property
    def density(self) -> Tensor:
        return self._sums[0] + self._goals.absolute_mass  # That is the share of the nodes that the simulator skips.

    @property
    def sdf(self) -> Tensor:
        return self._sums[1]

    @functools.cached_property
    def iou(self) -> np.ndarray:
        """Σ ab / (Σ a + Σ b − Σ ab), multiplied through by both peaks."""
        overlap, peak = to_numpy(self._sums[2]) / self.particle_mass.item(), to_numpy(self._measures.peak)
        mass, goal_peak = to_numpy(self._goals.mass), to_numpy(self._goals.peak)
        return overlap / (peak * mass + self._state.points.shape[1] * goal_peak - overlap)

    def contact(self, form: str) -> Tensor:
        if form not in self._contact:
            if form == "hard":
                reach = self._measures.distances.amin(-1).relu()
            else:
                gaps = self._measures.distances.relu()
                weights = 1 / (1 + 1e4 * gaps.square())
                reach = (weights * gaps).sum(-1) / weights.sum(-1)
            self._contact[form] = reach.square().sum(-1).double()
        return self._contact[form]

    @functools.cached_property
    def _keypoints(self) -> Tensor:
        return self._state.keypoints

    @functools.cached_property
    def keypoints(self) -> Tensor:
        return (self._keypoints - self._goals.keypoints).norm(dim=-1).mean(-1).double()

    @functools.cached_property
    def grip(self) -> Tensor:
        means, offsets, columns, at = _grips(self.scene.grips, tuple(self.scene.tools), self._simulator)
        own = self._state.tools.to(offsets)[:, columns]
        points, quaternions, _ = ToolState.of(own)
        if at is not None:
            w, axis = quaternions[..., :1], quaternions[..., 1:]
            twice = 2 * axis.cross(at.expand_as(axis), -1)
            points = points + at + w * twice + axis.cross(twice, -1)
        return (points - means @ self._keypoints - offsets).norm(dim=-1).mean(-1).double()

    @functools.cached_property
    def shape(self) -> Tensor:
        """`distance`, with gradients."""
        difference = (self._state.probes.shadows(self._state.points) - self._goals.shadows).flatten(1)
        return difference.norm(dim=1).double() * (3 / difference.shape[1]) ** 0.5

    @property
    def distance(self) -> np.ndarray:
        """Between the material's shape and the goal's."""
        now = probes.shadows(self._state.probes.places(self._state.points))
        return probes.distance(now, to_numpy(self._goals.shadows))


@dataclass(frozen=True, eq=False)
class Loss:
    """`total` is the weighted sum of `density`, `sdf`, `contact`, `keypoints`, `grip` and `shape`."""

    total: Tensor
    terms: Terms
    form: str

    density = property(lambda self: self.terms.density)
    sdf = property(lambda self: self.terms.sdf)
    contact = property(lambda self: self.terms.contact(self.form))
    keypoints = property(lambda self: self.terms.keypoints)
    grip = property(lambda self: self.terms.grip)
    shape = property(lambda self: self.terms.shape)
    #: It has no gradient.
    iou = property(lambda self: torch.from_numpy(self.terms.iou).to(self.total))


@functools.lru_cache(64)
@own_settings(grad=False)
def _grips(grips: tuple[Grip, ...], names: tuple[str, ...], simulator: Simulator) -> tuple[Any, ...]:
    """As tensors with a row for each: its weights on the keypoints, its offset, where its tool's position and
    quaternion are in the state, and its point of the tool, or None if all are at the tools' positions."""
    tensor = functools.partial(torch.tensor, dtype=simulator.dtype, device=simulator.device)
    each = dict(zip(names, simulator.tools.each(torch.arange(simulator.tools.state_size)), strict=True))
    columns = [torch.cat(ToolState.of(each[grip.tool.lower()][1])[:2]) for grip in grips]
    means = [[grip.keypoints.count(k) / len(grip.keypoints) for k in range(probes.KEYPOINTS)] for grip in grips]
    at = tensor([grip.at for grip in grips])
    offsets = tensor([grip.offset for grip in grips])
    return tensor(means), offsets, torch.stack(columns).to(simulator.device), at if at.any() else None
