"""How far a state is from its goal. docs/tasks.md defines each term."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..physics.simulator import Measures, Simulator
from . import probes
from .scene import Scene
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
        tools, total = self.scene.tool_states(self._state.tools), torch.zeros_like(self._state.start_loss)
        for name, grip in self.scene.grips.items():
            place = self._keypoints[:, list(grip.keypoints)].mean(1) + self._keypoints.new_tensor(grip.offset)
            total = total + (tools[name].position - place).norm(dim=-1)
        return total

    @property
    def distance(self) -> np.ndarray:
        """Between the material's shape and the goal's."""
        now = probes.shadows(self._state.probes.places(self._state.points))
        return probes.distance(now, to_numpy(self._goals.shadows))


@dataclass(frozen=True, eq=False)
class Loss:
    """`total` is the weighted sum of `density`, `sdf`, `contact`, `keypoints` and `grip`. `iou` has no gradient."""

    total: Tensor
    terms: Terms
    form: str

    density = property(lambda self: self.terms.density)
    sdf = property(lambda self: self.terms.sdf)
    contact = property(lambda self: self.terms.contact(self.form))
    keypoints = property(lambda self: self.terms.keypoints)
    grip = property(lambda self: self.terms.grip)
    iou = property(lambda self: torch.from_numpy(self.terms.iou).to(self.total))


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)
