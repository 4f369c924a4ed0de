"""Wrappers that load a trained encoder."""

import os
from typing import Any, ClassVar

import gymnasium as gym
from torch import Tensor

from plasticine_srl_envs.rendering.sensors import subset
from plasticine_srl_envs.representation import shipped
from plasticine_srl_envs.representation.encoder import Encoder, Network
from plasticine_srl_envs.representation.networks import PointEncoder
from plasticine_srl_envs.storage.tensors import weights_digest
from plasticine_srl_envs.support import limits

from .base import Batch
from .camera import SeenPoints
from .latent import LatentObservation


class LearnedObservation(LatentObservation):
    """The standardised latent of a trained encoder, whichever method trained it.

    An encoder that was trained on a partial view (camera, depth or tracked points) is given that view.

    Args:
        checkpoint: an `encoder.safetensors` from `plasticine train`, or the folder that holds it.
            Each method's own wrapper defaults to the encoder that ships for Rope or Chopsticks.
        n_points: let the encoder see only this many particles, chosen once by `seed`.
        any_task: allow an encoder that was trained on another task.
        network: the user's network class or its import path, if the checkpoint holds one that is not imported yet.
        bfloat16: use it where the processor has it and the env is float32. It is about twice as fast.
    """

    #: The method that the checkpoint must be of, if it matters.
    method: ClassVar[str | None] = None

    def __init__(
        self,
        env: gym.Env,
        checkpoint: str | os.PathLike[str] | None = None,
        n_points: int | None = None,
        seed: int = 0,
        any_task: bool = False,
        network: Network | None = None,
        bfloat16: bool = True,
    ) -> None:
        super().__init__(env)
        name, task = type(self).__name__, self.task.file
        if checkpoint is None:
            if self.method is None:
                raise ValueError(
                    f"{name} needs checkpoint=. For a shipped encoder, use DiffSRLObservation or the like."
                )
            checkpoint = shipped.find(task, self.method)
        self.checkpoint = Encoder.locate(checkpoint).absolute()
        self.encoder = Encoder.load(checkpoint, network)
        description = self.encoder.description
        if self.method not in (None, description.method):
            raise ValueError(
                f"{checkpoint} was trained by {description.method}, and {name} needs {self.method}. "
                "LearnedObservation takes any method."
            )
        self.encoder.check_task(task.identity, any_task)
        if isinstance(self.encoder.network, PointEncoder):
            self.encoder.network.use_bfloat16 = bfloat16
        self.n_points, self.subset_seed, self._sensor = n_points, seed, description.sensor
        self._check_view()

    def _check_view(self) -> None:
        description, sensor, available = self.encoder.description, self._sensor, self.points_space.shape[0]
        if sensor and isinstance(self.points_space, SeenPoints):
            if sensor.kind != "camera":
                raise ValueError(
                    f"An encoder of '{sensor.kind}' observations needs every particle, not a camera's cloud."
                )
            self._sensor = None  # The user's camera takes the place of the one it was trained with.
        elif sensor and sensor.kind == "camera":
            available = sensor.n_points
        elif sensor and self.n_points is not None:
            raise ValueError(f"n_points does not apply to an encoder of '{sensor.kind}' observations.")
        elif sensor and sensor.kind == "tracked" and available != description.n_particles:
            raise ValueError(
                f"The encoder tracks particles by index, so it needs n_particles={description.n_particles}."
            )
        if self.n_points is not None:
            limits.count("n_points", self.n_points, available)

    def _finish(self, arguments: dict[str, Any]) -> None:
        if arguments.get("checkpoint") is not None:  # So that the spec still works from another folder.
            arguments["checkpoint"] = str(self.checkpoint)
        super()._finish(arguments)

    def _latent_size(self) -> int:
        return super()._latent_size() if self._sensor is None else self.encoder.description.latent_size

    def encode(self, points: Tensor) -> Tensor:
        return self.encoder(points if self.n_points is None else subset(points, self.n_points, self.subset_seed))

    def latent(self, observation: Batch) -> Tensor:
        points = observation["points"]
        if self._sensor:
            points = self._sensor.observe(points, self.task.simulator.tools, observation["tools"])
        return self.encode(points)

    def fingerprint(self) -> str:
        seen = "" if self.n_points is None else f", {self.n_points} points, seed {self.subset_seed}"
        return f"{self.encoder.description.method}({weights_digest(self.encoder)}{seen})"


class DiffSRLObservation(LearnedObservation):
    """A latent trained through the simulator (Chen et al. 2022)."""

    method = "diffsrl"


class AutoEncoderObservation(LearnedObservation):
    """A latent trained to reconstruct the cloud."""

    method = "autoencoder"


class CFMObservation(LearnedObservation):
    """A latent trained by contrastive forward modelling (Yan et al. 2020)."""

    method = "cfm"


class E2CObservation(LearnedObservation):
    """A latent trained by Embed to Control (Watter et al. 2015)."""

    method = "e2c"


class ForwardObservation(LearnedObservation):
    """A latent trained to predict the next one. It may have collapsed; `plasticine evaluate` says so."""

    method = "forward"


class InverseObservation(LearnedObservation):
    """A latent trained to tell the action between two frames."""

    method = "inverse"
