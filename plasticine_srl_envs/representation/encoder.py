"""An encoder with all that it needs to stand alone, and its checkpoint."""

import copy
import functools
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
from ..support import limits
from ..support.isolation import own_settings, seeded
from ..tasks import files as task_files
from ..tasks.names import same_task
from . import registry, shipped
from .networks import PointDecoder, PointEncoder
from .pointnet import BlobDecoder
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
        >>> encoder = Encoder.load("diffsrl", task="RandomRope")
        >>> encoder.encode(np.random.rand(500, 3)).shape
        (32,)
    """

    center: Tensor
    mean: Tensor
    deviation: Tensor
    #: The checkpoint that it was loaded from.
    source: Path | None = None
    #: What `identity` leaves out. The sensor holds a generator, and its settings are in the description.
    INCIDENTAL = ("source", "_decoder", "sensor")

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
            self.sensor.check(observed)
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

    def decode(self, latents: Any, n_points: int | None = None) -> Any:
        """The whole cloud (n_points, 3) that a latent from `encode` stands for, or a batch. Returns a NumPy array.

        Args:
            n_points: by default as many as it was trained on.
        """
        with own_settings(grad=False, device=self.mean.device):
            latents, size = as_tensor("The latent", latents).to(self.mean), self.description.latent_size
            if latents.shape[-1:] != (size,) or latents.ndim > 2:
                raise ValueError(f"The decoder takes shape ({size},) or a batch of them, not {tuple(latents.shape)}.")
            n = None if n_points is None else limits.count("n_points", n_points, limits.PARTICLES)
            clouds = self._decoder.to(self.mean)(latents.reshape(-1, size) * self.unit + self.mean, n)
            return self.denormalize(clouds).reshape(*latents.shape[:-1], -1, 3).cpu().numpy()

    @functools.cached_property
    def _decoder(self) -> nn.Module:
        """Read when it is first needed, as PCN's is large. It is no part of the encoder's own weights."""
        if not (self.source and (weights := decoder_weights(self.source))):
            raise ValueError(f"{self.source or 'This encoder'} has no decoder. One that is trained anew has.")
        stored = stored_weights(self.source, "encoder")
        if not all(value.cpu().float().equal(stored[name].float()) for name, value in self.state_dict().items()):
            raise ValueError(f"The decoder in {self.source} is not for these weights: they or the file have changed.")
        with seeded(0):
            template = torch.zeros(len(weights.get("coarse.bias", ())) // 3 or self.description.n_particles, 3)
            decoder = decoder_kind(weights)(self.description.latent_size, template)
        decoder.load_state_dict(weights)
        return decoder

    @own_settings(grad=False)
    def module(self) -> nn.Module:
        """A copy that is only arithmetic, for `torch.export` and other programs. It does not check its input."""
        return _Standalone(self)

    def calibrate(self, features: Tensor) -> None:
        """Set the standardisation from a sample of `features`."""
        mean, deviation = standardization(features)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation)

    def save(self, path: str | os.PathLike[str], half: bool = False, **parts: Mapping[str, Tensor] | None) -> None:
        """With `half`, the weights are stored in float16. The standardisation never is.

        Args:
            **parts: the weights of a `decoder`, and of a method's `heads`.
        """
        halved = {name: weight.half() for name, weight in self.named_parameters() if half}
        # Runs know their encoder by a digest of its file, so an older one is written again just as it was.
        description = self.description.model_dump(exclude=None if self.description.construction else {"construction"})
        content = {"description": description, "encoder": self.state_dict() | halved}
        for part, weights in parts.items():
            content |= (
                {part: {name: each.half() if half else each for name, each in weights.items()}} if weights else {}
            )
        tensors.save(path, "encoder", content)

    @staticmethod
    def locate(path: str | os.PathLike[str]) -> Path:
        """The checkpoint, given itself or the folder of the run that made it."""
        path = Path(path).expanduser()
        return path / "encoder.safetensors" if path.is_dir() else path

    @classmethod
    @own_settings(grad=True)
    def load(cls, path: str | os.PathLike[str], network: Network | None = None, task: str | None = None) -> "Encoder":
        """Frozen, on the CPU.

        Args:
            path: a checkpoint or its run folder; or a method's name, for the encoder that ships for `task`.
            network: "pcn" for the shipped PCN; or the user's class, if the checkpoint's is not imported yet.
            task: an encoder of another is refused.
        """
        if shipped.is_name(path):
            if task is None:
                raise ValueError(
                    f"Say which task's {path} encoder to load, as in task='RandomRope' (--task on the command line)."
                )
            path = shipped.find(task, str(path).lower(), network)
        content = tensors.load(cls.locate(path), "encoder", skip=("decoder", "heads"))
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
        if task is not None:
            encoder.check_task(task_files.load(task).identity, any_task=False)
        encoder.source = cls.locate(path).absolute()
        return encoder.requires_grad_(False).eval()

    def check_task(self, task: str, any_task: bool) -> None:
        if not same_task(self.description.task, task) and not any_task:
            raise ValueError(
                f"The encoder was trained on {self.description.task}, not on {task}. "
                "To use it all the same, pass any_task=True (--any-task on the command line)."
            )


class _Standalone(nn.Module):
    center: Tensor
    mean: Tensor
    unit: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.network, self.sensor, self.scale = (
            copy.deepcopy(encoder.network),
            encoder.sensor,
            encoder.description.scale,
        )
        if isinstance(self.network, PointEncoder):
            self.network.use_bfloat16 = False
        for name in ("center", "mean", "unit"):
            self.register_buffer(name, getattr(encoder, name).clone())
        self.eval()

    def forward(self, points: Tensor) -> Tensor:
        return (self.network(self.sensor.normalize(points, self.center, self.scale)) - self.mean) / self.unit


@own_settings(grad=True)
def stored_weights(path: str | os.PathLike[str], part: str) -> Mapping[str, Tensor]:
    """Of a checkpoint's "encoder", "decoder" or "heads". Empty if it has none."""
    others = tuple({"encoder", "decoder", "heads"} - {part})
    return tensors.load(Encoder.locate(path), "encoder", skip=others).get(part, {})


def decoder_weights(path: str | os.PathLike[str]) -> Mapping[str, Tensor] | None:
    return stored_weights(path, "decoder") or None


def decoder_kind(weights: Mapping[str, Tensor]) -> type[PointDecoder | BlobDecoder]:
    return PointDecoder if "coarse.bias" in weights else BlobDecoder


def can_decode(weights: Mapping[str, Tensor], n_points: int) -> bool:
    return decoder_kind(weights) is BlobDecoder or len(weights["coarse.bias"]) == 3 * n_points
