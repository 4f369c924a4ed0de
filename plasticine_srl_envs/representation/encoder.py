"""An encoder with all that it needs to stand alone, and its checkpoint."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from .. import sensors
from ..pointcloud.arrays import as_tensor
from ..storage import tensors
from ..support.isolation import own_settings
from ..tasks.names import same_task
from . import registry
from .registry import Construction, Network
from .regression import standardization


class Description(BaseModel):
    """What a checkpoint says about its encoder.

    Attributes:
        network: a registered name, or the import path of the user's class.
        n_particles: in the clouds that it was trained on.
        center, scale: coordinates are centred and then divided by `scale`, since material fills little of the cube.
        sensor: the record of the partial view that it takes, or None for the whole cloud.
        construction: the network's arguments. Files of the first release have none.
    """

    model_config = ConfigDict(frozen=True)

    method: str
    task: str
    network: str
    latent_size: int
    n_particles: int
    center: tuple[float, float, float]
    scale: float
    sensor: dict[str, Any] | None = None
    construction: Construction | None = None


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

    @own_settings(grad=True)
    def __init__(self, description: Description, network: nn.Module) -> None:
        super().__init__()
        self.description, self.network = description, network
        self.sensor = sensors.build(description.sensor)
        self.register_buffer("center", torch.tensor(description.center), persistent=False)
        self.register_buffer("mean", torch.zeros(description.latent_size))
        self.register_buffer("deviation", torch.ones(description.latent_size))

    def normalize(self, points: Tensor) -> Tensor:
        return (points - self.center) / self.description.scale

    def denormalize(self, points: Tensor) -> Tensor:
        return points * self.description.scale + self.center

    def features(self, observed: Tensor) -> Tensor:
        """The network's own output (batch, latent), from clouds (batch, n, 3) or depth images of our world."""
        center = self.center
        with own_settings(device=center.device):
            return self.network(self.sensor.normalize(observed.to(center), center, self.description.scale))

    def forward(self, observed: Tensor) -> Tensor:
        return (self.features(observed) - self.mean) / self.unit

    @property
    def unit(self) -> Tensor:
        """What gives the latent a length of about one. With a deviation of one in each of 1,024 values
        that move together, a few steps of Adam saturate the actor of a stock TD3 for good."""
        return self.deviation * len(self.deviation) ** 0.5

    def encode(self, observed: Any) -> Any:
        """One observation or a batch, such as any (n, 3) array in the task's coordinates. Returns a NumPy array."""
        with own_settings(grad=False, device=self.mean.device):
            observed = as_tensor("The observation", observed)
            shape = self.sensor.shape(self.description.n_particles)
            if self.sensor.unordered:
                shape = (observed.shape[-2] or 1 if observed.ndim > 1 else 1, 3)
            if shape not in (observed.shape, observed.shape[1:]):
                wanted = "(n, 3)" if self.sensor.unordered else shape
                raise ValueError(f"The encoder takes shape {wanted} or a batch of them, not {tuple(observed.shape)}.")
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
        # Runs know their encoder by a digest of its file, so an older one is written again just as it was.
        description = self.description.model_dump(exclude=None if self.description.construction else {"construction"})
        content = {"description": description, "encoder": self.state_dict() | halved}
        tensors.save(path, "encoder", content | ({"decoder": decoder.state_dict()} if decoder else {}))

    @staticmethod
    def locate(path: str | os.PathLike[str]) -> Path:
        """The checkpoint, given itself or the folder of the run that made it."""
        path = Path(path).expanduser()
        return path / "encoder.safetensors" if path.is_dir() else path

    @classmethod
    @own_settings(grad=True)
    def load(cls, path: str | os.PathLike[str], network: Network | None = None) -> "Encoder":
        """Frozen, on the CPU.

        Args:
            network: the user's network, if the checkpoint holds one whose module is not imported yet.
        """
        content = tensors.load(cls.locate(path), "encoder", skip=("decoder",))
        description = Description(**content["description"])
        try:
            sensor = sensors.build(description.sensor)
            module = registry.restore(
                description.network, description.construction, network, sensor, description.latent_size
            )
        except ValueError as error:
            raise ValueError(f"{path} cannot be loaded: {error}") from error
        encoder = cls(description, module)
        try:
            encoder.load_state_dict(content["encoder"])
        except RuntimeError:
            raise ValueError(
                f"The weights in {path} are for {description.network}, and do not fit this network."
            ) from None
        return encoder.requires_grad_(False).eval()

    def check_task(self, task: str, any_task: bool) -> None:
        if not same_task(self.description.task, task) and not any_task:
            raise ValueError(
                f"The encoder was trained on {self.description.task}, not on {task}. "
                "To use it all the same, pass any_task=True (--any-task on the command line)."
            )


def encoder_weights(path: str | os.PathLike[str]) -> Mapping[str, Tensor]:
    return tensors.load(Encoder.locate(path), "encoder", skip=("decoder",))["encoder"]


@own_settings(grad=True)
def decoder_weights(path: str | os.PathLike[str]) -> Mapping[str, Tensor] | None:
    return tensors.load(Encoder.locate(path), "encoder", skip=("encoder",)).get("decoder")
