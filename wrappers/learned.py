"""Wrappers that load a trained encoder."""

import os
from typing import Any, ClassVar

import gymnasium as gym
from torch import Tensor

from plasticine_srl_envs.representation import shipped
from plasticine_srl_envs.representation.encoder import Encoder
from plasticine_srl_envs.representation.networks import PointEncoder
from plasticine_srl_envs.representation.registry import Network
from plasticine_srl_envs.sensors import AllPoints, Sensor, TrackedPoints
from plasticine_srl_envs.storage.tensors import weights_digest
from plasticine_srl_envs.support import limits

from .base import Batch
from .camera import SeenPoints
from .latent import LatentObservation, at_least


class LearnedObservation(LatentObservation):
    """The standardised latent of a trained encoder, whichever method trained it.

    An encoder that was trained on a partial view (camera, depth or tracked points) is given that view,
    and the same view of the goal, which no tool hides.

    Args:
        checkpoint: an `encoder.safetensors` from `plasticine train`, or the folder that holds it.
            Each method's own wrapper defaults to the encoder that ships for the task.
        n_points: let the encoder see only this many particles, chosen once by `seed`.
        any_task: allow an encoder that was trained on another task.
        network: "pcn" for the shipped PCN; or the user's class or its import path, if the checkpoint holds one that
            is not imported yet.
        bfloat16: let a PCN use it where the processor has it and the env is float32. It is about twice as fast.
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
            checkpoint = shipped.find(task, self.method, network)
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
        self.n_points, self.subset_seed = n_points, seed
        self._sensor, self._goal_sensor = self._sensors()
        self._subset = None if n_points is None else self._tracked(n_points, seed)

    def _sensors(self) -> tuple[Sensor, Sensor]:
        """What turns the env's points, and its goal, into what the encoder was trained on."""
        sensor, n_particles = self.encoder.sensor, self.encoder.description.n_particles
        if isinstance(self.points_space, SeenPoints) and not isinstance(sensor, AllPoints):
            if not sensor.unordered:
                raise ValueError(
                    f"An encoder of '{sensor.kind}' observations needs every particle, not a camera's cloud."
                )
            # The user's cameras take the place of its own.
            is_seen = isinstance(self.input_spaces.get("goal"), SeenPoints)
            return AllPoints(), AllPoints() if is_seen else self.points_space.sensor.exact()
        if isinstance(sensor, TrackedPoints) and self.points_space.shape[0] != n_particles:
            raise ValueError(f"The encoder tracks particles by index, so it needs n_particles={n_particles}.")
        return sensor, sensor

    def _tracked(self, n_points: int, seed: int) -> TrackedPoints:
        if not self._sensor.unordered:
            raise ValueError(f"n_points does not apply to an encoder of '{self._sensor.kind}' observations.")
        n_points = limits.count("n_points", n_points, self._sensor.shape(self.points_space.shape[0])[0])
        return TrackedPoints(n_points=n_points, subset_seed=limits.count("seed", seed, least=0))

    def _finish(self, given: dict[str, Any], arguments: dict[str, Any]) -> None:
        if given.get("checkpoint") is not None:  # So that the spec still works from another folder.
            given["checkpoint"] = str(self.checkpoint)
        super()._finish(given, arguments)

    def _width(self, part: str, probe: Batch) -> int:
        """A camera's kernel would start the simulator's runtime, which building a wrapper must not."""
        sensor = self._sensor if part == "latent" else self._goal_sensor
        return super()._width(part, probe) if isinstance(sensor, AllPoints) else self.encoder.description.latent_size

    def encode(self, points: Tensor) -> Tensor:
        return self.encoder(self._subset.observe(points) if self._subset else points)

    def latent(self, observation: Batch) -> Tensor:
        return self.encode(self.sensed(self._sensor, observation["points"], observation["tools"]))

    def goal_latent(self, goal: Tensor) -> Tensor:
        seen = self.sensed(self._goal_sensor, goal)
        return self.encode(at_least(self._subset.n_points, seen) if self._subset else seen)

    def _identity(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The encoder counts by what it is, and not by where it lies, how it is loaded or how it rounds."""
        own = {k: v for k, v in arguments.items() if k not in ("checkpoint", "any_task", "network", "bfloat16")}
        description = self.encoder.description
        facts: list[Any] = [description.center, description.scale, self.encoder.sensor.record()]
        facts.append(description.construction.arguments if description.construction else None)
        seen = {"n_points": self.n_points, "seed": self.subset_seed}
        return seen | super()._identity(own) | {"encoder": facts}

    def _name(self) -> str:
        """Each method's own wrapper gives just what this one does."""
        return self.encoder.description.method if type(self).__module__ == __name__ else super()._name()

    def _fingerprint_1(self) -> str:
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


class SlicesObservation(LearnedObservation):
    """A latent trained to predict the whole cloud's slices, from a flawed view of it."""

    method = "slices"


class InverseObservation(LearnedObservation):
    """A latent trained to tell the action between two frames."""

    method = "inverse"
