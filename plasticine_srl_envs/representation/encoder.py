"""An encoder with all that it needs to stand alone, and its checkpoint."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from ..pointcloud.arrays import as_tensor
from ..rendering.sensors import Sensor
from ..storage import tensors
from ..support import imports
from .networks import LATENT_SIZE, ImageEncoder, PointEncoder, tracked_encoder
from .regression import standardization

#: The user's network: a module, which is copied; or a class or its import path, built with no arguments.
Network = nn.Module | type[nn.Module] | str


class Description(BaseModel):
    """What a checkpoint says about its encoder.

    Attributes:
        network: "pcn", "cnn", "mlp", or the import path of the user's class.
        n_particles: in the clouds that it was trained on.
        center, scale: coordinates are centred and then divided by `scale`, since material fills little of the cube.
        sensor: the partial view that it takes, or None for the whole cloud.
    """

    model_config = ConfigDict(frozen=True)

    method: str
    task: str
    network: str
    latent_size: int
    n_particles: int
    center: tuple[float, float, float]
    scale: float
    sensor: Sensor | None = None


def build_network(network: Network) -> nn.Module:
    if isinstance(network, str):
        network = imports.import_class(network, nn.Module)
    return copy.deepcopy(network) if isinstance(network, nn.Module) else network()


def standard_network(sensor: Sensor | None, latent_size: int = LATENT_SIZE) -> tuple[str, nn.Module]:
    if sensor is None or sensor.kind == "camera":
        return "pcn", PointEncoder(latent_size)
    if sensor.kind == "tracked":
        return "mlp", tracked_encoder(sensor.n_points, latent_size)
    return "cnn", ImageEncoder(len(sensor.cameras), sensor.cameras[0].height, sensor.cameras[0].width, latent_size)


class Encoder(nn.Module):
    """Observations to standardised latents.

    Example:
        >>> encoder = Encoder.load("runs/diffsrl/encoder.safetensors")
        >>> encoder.encode(np.random.rand(500, 3)).shape
        (1024,)
    """

    center: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, description: Description, network: nn.Module) -> None:
        super().__init__()
        self.description, self.network = description, network
        self.register_buffer("center", torch.tensor(description.center), persistent=False)
        self.register_buffer("mean", torch.zeros(description.latent_size))
        self.register_buffer("deviation", torch.ones(description.latent_size))

    def normalize(self, points: Tensor) -> Tensor:
        return (points - self.center) / self.description.scale

    def denormalize(self, points: Tensor) -> Tensor:
        return points * self.description.scale + self.center

    def features(self, observed: Tensor) -> Tensor:
        """The network's own output (batch, latent), from clouds (batch, n, 3) or depth images."""
        sensor = self.description.sensor
        if sensor is None or sensor.kind != "depth":
            return self.network(self.normalize(observed))
        middle = observed.new_tensor([camera.distance for camera in sensor.cameras])[:, None, None]
        return self.network((observed > 0) * (2 + (middle - observed) / (2 * self.description.scale)))

    def forward(self, observed: Tensor) -> Tensor:
        return (self.features(observed) - self.mean) / self.unit

    @property
    def unit(self) -> Tensor:
        """What gives the latent a length of about one. With a deviation of one in each of 1,024 values
        that move together, a few steps of Adam saturate the actor of a stock TD3 for good."""
        return self.deviation * len(self.deviation) ** 0.5

    def encode(self, observed: Any) -> Any:
        """One observation or a batch, such as any (n, 3) array in the task's coordinates. Returns a NumPy array."""
        observed, sensor = as_tensor("The observation", observed).to(self.mean), self.description.sensor
        shape: tuple[int, ...] = (observed.shape[-2] or 1 if observed.ndim > 1 else 1, 3)
        if sensor and sensor.kind == "tracked":
            shape = (sensor.n_points, 3)
        elif sensor and sensor.kind == "depth":
            shape = (len(sensor.cameras), sensor.cameras[0].height, sensor.cameras[0].width)
        if shape not in (observed.shape, observed.shape[1:]):
            wanted = shape if sensor and sensor.kind != "camera" else "(n, 3)"
            raise ValueError(f"The encoder takes shape {wanted} or a batch of them, not {tuple(observed.shape)}.")
        with torch.no_grad():
            latents = self(observed.reshape(-1, *shape))
        return latents.view(*observed.shape[: -len(shape)], -1).cpu().numpy()

    def calibrate(self, features: Tensor) -> None:
        """Set the standardisation from a sample of `features`."""
        mean, deviation = standardization(features)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)

    def save(self, path: str | os.PathLike[str], decoder: nn.Module | None = None, half: bool = False) -> None:
        """With `half`, the weights are stored in float16. The standardisation never is."""
        halved = {name: weight.half() for name, weight in self.named_parameters() if half}
        content = {"description": self.description.model_dump(), "encoder": self.state_dict() | halved}
        tensors.save(path, "encoder", content | ({"decoder": decoder.state_dict()} if decoder else {}))

    @staticmethod
    def locate(path: str | os.PathLike[str]) -> Path:
        """The checkpoint, given itself or the folder of the run that made it."""
        path = Path(path).expanduser()
        return path / "encoder.safetensors" if path.is_dir() else path

    @classmethod
    def load(cls, path: str | os.PathLike[str], network: Network | None = None) -> "Encoder":
        """Frozen, on the CPU.

        Args:
            network: the user's network, if the checkpoint holds one whose module is not imported yet.
        """
        content = tensors.load(cls.locate(path), "encoder", skip=("decoder",))
        description = Description(**content["description"])
        with torch.random.fork_rng([]):  # Loading leaves the user's random numbers as they were.
            name, module = standard_network(description.sensor, description.latent_size)
            if description.network != name:
                network = network or imports.already_imported(description.network, nn.Module)
                if network is None:
                    raise ValueError(
                        f"{path} holds weights for the class {description.network}, and a file may not import code. "
                        f"If you trust it, pass network='{description.network}' (--network on the command line)."
                    )
                module = build_network(network)
        encoder = cls(description, module)
        try:
            encoder.load_state_dict(content["encoder"])
        except RuntimeError:
            raise ValueError(
                f"The weights in {path} are for {description.network}, and do not fit this network."
            ) from None
        return encoder.requires_grad_(False).eval()

    def check_task(self, task: str, any_task: bool) -> None:
        if task != self.description.task and not any_task:
            raise ValueError(
                f"The encoder was trained on {self.description.task}, not on {task}. "
                "To use it all the same, pass any_task=True (--any-task on the command line)."
            )


def decoder_weights(path: str | os.PathLike[str]) -> Mapping[str, Tensor] | None:
    return tensors.load(Encoder.locate(path), "encoder", skip=("encoder",)).get("decoder")
