"""Sensors that see only what neither material nor a tool hides.

A kernel finds the particle that each pixel shows. The observation is then gathered from the
particles in torch, so gradients pass through it to the ones that were seen.
"""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ..physics.tools import Tool, Tools
from ..pointcloud.chamfer import select
from ..rendering.camera import Camera
from ..support import limits
from ..support.isolation import own_settings
from . import flaws
from .base import Sensor, check_in_world, shuffled
from .visibility import shown_particles

_RESOLUTION = 128


def views(camera: Camera, count: int, pixels: int = _RESOLUTION) -> tuple[Camera, ...]:
    """Cameras spread evenly around the scene from a task's own, at a sensor's resolution."""
    turns = np.linspace(0, 360, limits.count("cameras", count, 16), endpoint=False)
    return tuple(camera.moved(azimuth=camera.azimuth + turn, width=pixels, height=pixels) for turn in turns)


class _Cameras(Sensor):
    """`volume` is the material's. It sets the size of the balls by which particles hide each other."""

    cameras: Annotated[tuple[Camera, ...], Field(min_length=1, max_length=16)]
    volume: Annotated[float, Field(gt=0)]

    def _shown(self, points: Tensor, tools: Sequence[Tool], state: Tensor | None) -> list[Tensor]:
        check_in_world(points)  # Afterwards such a cloud could not be told from one that is out of sight.
        if state is None:
            if tools:
                raise ValueError("A sensor needs the state of the tools that it is given.")
            state = points[:, 0]  # It is not read, but a kernel takes no empty array.
        radius = (self.volume / points.shape[1]) ** (1 / 3)
        with own_settings(device=points.device):
            return [shown_particles(points, Tools(tools), state, camera, radius) for camera in self.cameras]


class CameraPoints(_Cameras):
    """A cloud (n_points, 3) of the particles that the cameras see, thinned or repeated to that size.

    If none is seen, every point is where the first camera looks.

    Attributes:
        noise: the standard deviation of Gaussian noise on each coordinate.
        outliers: the fraction of the points that lie anywhere in the world instead.
        redraw: choose and order the seen points afresh for each cloud. Otherwise they come in one fixed order.
    """

    kind = "camera"
    unordered = True

    n_points: Annotated[int, Field(ge=1, le=limits.PARTICLES)]
    noise: Annotated[float, Field(ge=0)] = 0.0
    outliers: Annotated[float, Field(ge=0, le=1)] = 0.0
    redraw: bool = False

    def shape(self, n_particles: int) -> tuple[int, ...]:
        return self.n_points, 3

    def exact(self) -> "CameraPoints":
        """The same cameras, with nothing left to chance."""
        return CameraPoints(cameras=self.cameras, volume=self.volume, n_points=self.n_points)

    def observe(self, points: Tensor, tools: Sequence[Tool] = (), state: Tensor | None = None) -> Tensor:
        cloud = self._seen(points, torch.cat([image.flatten(1) for image in self._shown(points, tools, state)], 1))
        return flaws.disturbed(cloud, self.noise, self.outliers, self._generator)

    def _seen(self, points: Tensor, shown: Tensor) -> Tensor:
        (batch, n, _), device = points.shape, points.device
        seen = torch.zeros(batch, n + 1, dtype=torch.bool, device=device).scatter_(1, shown + 1, True)
        drawn = flaws.orders(batch, n, self._generator) if self.redraw else shuffled(n, 0)
        order = torch.from_numpy(drawn).to(device).expand(batch, n)
        ranks = seen[:, 1:].gather(1, order).cumsum(1)
        counts = ranks[:, -1:]
        wanted = torch.arange(self.n_points, device=device) % counts.clamp(min=1) + 1
        cloud = select(points, order.gather(1, torch.searchsorted(ranks, wanted).clamp(max=n - 1)))
        return cloud.where(counts[..., None] > 0, points.new_tensor(self.cameras[0].look_at).clamp(0, 1))


class DepthImages(_Cameras):
    """The cameras' depth images (cameras, height, width) of the material alone, with zero elsewhere."""

    kind = "depth"

    def shape(self, n_particles: int) -> tuple[int, ...]:
        return len(self.cameras), self.cameras[0].height, self.cameras[0].width

    def observe(self, points: Tensor, tools: Sequence[Tool] = (), state: Tensor | None = None) -> Tensor:
        images = []
        for shown, camera in zip(self._shown(points, tools, state), self.cameras, strict=True):
            depths = ((points - points.new_tensor(camera.position)) * points.new_tensor(camera.axes[2])).sum(-1)
            images.append(torch.nn.functional.pad(depths, (1, 0)).gather(1, shown.flatten(1) + 1).view(shown.shape))
        return torch.stack(images, 1)

    def check(self, observed: Tensor) -> None:
        # No point of the world, or near it, is further than this from its middle.
        furthest = 1.5 + max(camera.distance + math.dist(camera.look_at, (0.5,) * 3) for camera in self.cameras)
        if (deepest := float(observed.detach().max())) > furthest:
            raise ValueError(
                f"The image has a depth of {deepest:.4g}, far outside the world, which is the unit cube. "
                "Scale it into the task's units, with zero where there is no material."
            )

    def normalize(self, observed: Tensor, center: Tensor, scale: float) -> Tensor:
        middle = observed.new_tensor([camera.distance for camera in self.cameras])[:, None, None]
        return (observed > 0) * (2 + (middle - observed) / (2 * scale))
