"""Only the points that depth cameras see."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium import spaces
from torch import Tensor

from plasticine_srl_envs.envs.episodes import cloud_space
from plasticine_srl_envs.rendering.camera import Camera
from plasticine_srl_envs.sensors import CameraPoints, views
from plasticine_srl_envs.storage.files import digest
from plasticine_srl_envs.support import limits
from plasticine_srl_envs.support.isolation import own_settings
from plasticine_srl_envs.tasks.scene import camera_for

from .base import Batch, TorchObservation


class CameraObservation(TorchObservation):
    """Replaces "points" by a cloud of fixed size, of the particles that neither material nor a tool hides.

    It goes under any latent wrapper, and gradients pass through it. Seen points are repeated if
    there are too few. If no camera sees any, every point is where the first one looks.
    The observation's other keys stay as they are. `reset(seed=...)` seeds all that is drawn.

    Example:
        >>> env = CameraObservation(gym.make("PlasticineRope-v0"), cameras=[{"azimuth": 0}, {"azimuth": 180}])
        >>> env.observation_space["points"].shape
        (1024, 3)

    Args:
        cameras: how many, spread evenly around the scene; or each as a `Camera` or as changes to the task's own.
        noise: the standard deviation of Gaussian noise on each coordinate.
        outliers: the fraction of the points that lie anywhere in the world instead.
        redraw: choose and order the seen points afresh each frame. By default that is done if the env gives a
            goal or there are outliers. Otherwise the order is fixed, as policies saved on such envs expect.
        goal: see the goal through the same cameras, with no tool in the way. Each goal is seen once, as a scan is.
    """

    def __init__(
        self,
        env: gym.Env,
        cameras: int | Sequence[Camera | Mapping[str, Any]] = 1,
        n_points: int = 1024,
        noise: float = 0.0,
        outliers: float = 0.0,
        redraw: bool | None = None,
        goal: bool = False,
    ) -> None:
        super().__init__(env)
        own = self.task.scene.camera
        if isinstance(cameras, Sequence):
            limits.count("The number of cameras", len(cameras), 16)
            placed = tuple(camera_for(views(own, 1)[0], camera, self.task.units) for camera in cameras)
        else:
            placed = views(own, cameras)
        if limits.number("outliers", outliers, positive=False) > 1:
            raise ValueError(f"outliers must be a fraction from 0 to 1, not {outliers!r}.")
        self.sensor = CameraPoints(
            cameras=placed,
            volume=self.task.scene.volume,
            n_points=limits.count("n_points", n_points, limits.PARTICLES),
            noise=limits.number("noise", noise, positive=False) / self.task.units.size,
            outliers=float(outliers),
            redraw=bool("goal" in self.input_spaces or outliers) if redraw is None else redraw,
        )
        seen = cloud_space(self.task, self.sensor.n_points, SeenPoints)
        seen.sensor = self.sensor
        if goal and "goal" not in self.input_spaces:
            raise ValueError("goal=True needs an env that gives a goal; make it with observe_goal=True.")
        self.observation_space = spaces.Dict(self.input_spaces | {"points": seen} | ({"goal": seen} if goal else {}))
        self._sees_goal = goal
        #: The last goals, and how they were seen.
        self._goals: tuple[Tensor, Tensor] | None = None

    def seed_noise(self, seed: int) -> None:
        self.sensor.seed(seed)
        self._goals = None

    def transform(self, observation: Batch) -> Batch:
        points = self.task.units.outward(self.sensed(self.sensor, observation["points"], observation["tools"]))
        goal = {"goal": self._seen_goals(observation["goal"].detach())} if self._sees_goal else {}
        return {**observation, "points": points, **goal}

    def _seen_goals(self, goals: Tensor) -> Tensor:
        """A goal keeps its view while others of the batch change, or while it comes alone as an episode's last."""
        if not (self._goals and self._goals[0].equal(goals)):
            with own_settings(grad=False, device=goals.device):
                seen = self.task.units.outward(self.sensed(self.sensor, goals))
                if self._goals:
                    kept, which = (goals[:, None, :4] == self._goals[0][:, :4]).all((2, 3)).max(1)
                    seen = self._goals[1][which].where(kept[:, None, None], seen)
                if self._goals and len(goals) < len(self._goals[0]) and kept.all():
                    return seen
                self._goals = goals.clone(), seen
        return self._goals[1].clone()

    def _identity(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return super()._identity(arguments) | self.sensor.model_dump(exclude={"volume"})

    def _fingerprint_1(self) -> str:
        return f"Camera({digest(self.sensor.model_dump_json(include={'cameras', 'n_points'}).encode())})"


class SeenPoints(spaces.Box):
    """The space of a camera's cloud, whose points do not keep their identity from frame to frame."""

    sensor: CameraPoints
