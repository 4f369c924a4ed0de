"""A pinhole camera that orbits a point."""

import math
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ..support import limits

_Side = Annotated[int, Field(ge=8, le=limits.IMAGE_SIDE)]


class Camera(BaseModel):
    """Angles are in degrees. At azimuth 0 the camera looks along −z, and at 90 along −x."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    look_at: tuple[float, float, float] = (0.5, 0.1, 0.5)
    azimuth: float = 25.0
    elevation: Annotated[float, Field(ge=0, le=90)] = 35.0
    distance: Annotated[float, Field(gt=0, le=20)] = 1.3
    #: Vertical.
    field_of_view: Annotated[float, Field(ge=1, le=120)] = 35.0
    width: _Side = 512
    height: _Side = 512

    def moved(self, **changes: object) -> "Camera":
        return Camera.model_validate(self.model_dump() | changes)

    @property
    def axes(self) -> np.ndarray:
        """Rows: the image's right and down, and the way ahead."""
        azimuth, elevation = math.radians(self.azimuth), math.radians(self.elevation)
        flat = math.cos(elevation)
        ahead = -np.array([math.sin(azimuth) * flat, math.sin(elevation), math.cos(azimuth) * flat])
        right = np.array([math.cos(azimuth), 0, -math.sin(azimuth)])
        down = np.array([math.sin(elevation) * math.sin(azimuth), -flat, math.sin(elevation) * math.cos(azimuth)])
        return np.array([right, down, ahead])

    @property
    def position(self) -> np.ndarray:
        return np.array(self.look_at) - self.distance * self.axes[2]

    @property
    def focal_length(self) -> float:
        """In pixels."""
        return self.height / 2 / math.tan(math.radians(self.field_of_view) / 2)
