"""The state of a batch of episodes: their worlds, and all else that the future and the reward depend on."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..physics.footprints import Footprint
from ..physics.resolution import Resolution
from ..physics.state import State
from ..storage import tensors
from ..support.batches import Batch, field
from ..support.isolation import own_settings
from .goals import Goals
from .probes import Probes

_ARRAYS = ("nodes", "masses", "runs")


@dataclass(frozen=True, eq=False, kw_only=True)
class EpisodeState(State):
    """What `Task.reset` and `Task.step` give.

    Attributes:
        steps: taken so far.
        action: the last one, clipped. Zero at the start.
        start_loss, start_iou, start_distance: what reward and progress are measured from.
        probes: how to find fixed parts of the material.
        goals: None if there is no target.
        tasks: each episode's task, by its identity.
    """

    steps: Tensor = field()
    action: Tensor = field("actions")
    start_loss: Tensor = field()
    start_iou: Tensor = field()
    start_distance: Tensor = field()
    probes: Probes
    goals: Goals | None = None
    tasks: tuple[str, ...]

    @property
    def keypoints(self) -> Tensor:
        """Where eight fixed parts of the material are (batch, 8, 3)."""
        with own_settings():
            return self.probes.keypoints(self.points)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As safetensors. `Task.resume` and `reset(options={"state": path})` read it."""
        content = _plain(self)
        if self.goals:
            distinct = {footprint: index for index, footprint in enumerate(dict.fromkeys(self.goals.footprints))}
            content["goals"]["footprints"] = [distinct[each] for each in self.goals.footprints]
            content["footprints"] = [
                {name: torch.from_numpy(getattr(each, name)) for name in _ARRAYS} | dataclasses.asdict(each.resolution)
                for each in distinct
            ]
        tensors.save(path, "state", {"state": content})

    @classmethod
    @own_settings(grad=False)
    def load(cls, path: str | os.PathLike[str]) -> "EpisodeState":
        content = tensors.load(path, "state")["state"]
        if goals := content.get("goals"):
            distinct = [
                Footprint(Resolution(each["cells"], each["substeps"]), *(each[name].numpy() for name in _ARRAYS))
                for each in content.pop("footprints")
            ]
            content["goals"] = Goals(**goals | {"footprints": tuple(distinct[index] for index in goals["footprints"])})
        return cls(**content | {"probes": Probes(**content["probes"]), "tasks": tuple(content["tasks"])})


def _plain(batch: Batch) -> dict[str, Any]:
    return {name: _plain(value) if isinstance(value, Batch) else value for name, value in batch.present().items()}
