"""What an encoder is shown of the material: a class for each kind of view, all with the interface of `Sensor`."""

from collections.abc import Mapping
from typing import Any

from .. import physics  # noqa: F401  # It imports Taichi quietly, so it has to come first.
from .base import Sensor
from .cameras import CameraPoints, DepthImages, views
from .particles import AllPoints, TrackedPoints

SENSORS: dict[str, type[Sensor]] = {each.kind: each for each in (AllPoints, CameraPoints, DepthImages, TrackedPoints)}

__all__ = ["SENSORS", "AllPoints", "CameraPoints", "DepthImages", "Sensor", "TrackedPoints", "build", "views"]


def build(record: Mapping[str, Any] | None) -> Sensor:
    """From a "kind" and settings, of which each class takes its own. None stands for every particle."""
    if record is None:
        return AllPoints()
    if (sensor := SENSORS.get(record.get("kind", ""))) is None:
        raise ValueError(f"Unknown observation {record.get('kind')!r}; use {', '.join(SENSORS)}.")
    return sensor(**{name: value for name, value in record.items() if name in sensor.model_fields})
