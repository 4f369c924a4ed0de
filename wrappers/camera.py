"""Only the points that depth cameras see."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from plasticine_srl_envs.envs.episodes import camera_for
from plasticine_srl_envs.rendering.camera import Camera
from plasticine_srl_envs.rendering.sensors import Sensor, views
from plasticine_srl_envs.storage.files import digest
from plasticine_srl_envs.support import limits

from .base import Batch, TorchObservation


class CameraObservation(TorchObservation):
    """Replaces "points" by a cloud of fixed size, of the particles that neither material nor a tool hides.

    It goes under any latent wrapper, and gradients pass through it. Seen points are repeated if
    there are too few. If no camera sees any, every point is where the first one looks.

    Example:
        >>> env = CameraObservation(gym.make("PlasticineRope-v0"), cameras=[{"azimuth": 0}, {"azimuth": 180}])
        >>> env.observation_space["points"].shape
        (1024, 3)

    Args:
        cameras: how many, spread evenly around the scene; or each as a `Camera` or as changes to the task's own.
        noise: the standard deviation of Gaussian noise on each coordinate. `reset(seed=...)` seeds it.
    """

    def __init__(
        self,
        env: gym.Env,
        cameras: int | Sequence[Camera | Mapping[str, Any]] = 1,
        n_points: int = 1024,
        noise: float = 0.0,
    ) -> None:
        super().__init__(env)
        own = self.task.scene.camera
        if isinstance(cameras, Sequence):
            limits.count("The number of cameras", len(cameras), 16)
            placed = tuple(camera_for(views(own, 1)[0], camera) for camera in cameras)
        else:
            placed = views(own, cameras)
        n_points = limits.count("n_points", n_points, limits.PARTICLES)
        self.sensor = Sensor(kind="camera", cameras=placed, n_points=n_points, volume=self.task.scene.volume)
        self.noise, self._rng = limits.number("noise", noise, positive=False), np.random.default_rng()
        self.observation_space = spaces.Dict(points=SeenPoints(0, 1, (n_points, 3), np.float32), tools=self.tools_space)

    def seed_noise(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def transform(self, observation: Batch) -> Batch:
        points = self.sensor.observe(observation["points"], self.task.simulator.tools, observation["tools"])
        if self.noise:
            points = (points + torch.from_numpy(self._rng.normal(0, self.noise, points.shape)).to(points)).clamp(0, 1)
        return {"points": points, "tools": observation["tools"]}

    def fingerprint(self) -> str:
        return f"Camera({digest(self.sensor.model_dump_json(include={'cameras', 'n_points'}).encode())})"


class SeenPoints(spaces.Box):
    """The space of a camera's cloud, whose points do not keep their identity from frame to frame."""
