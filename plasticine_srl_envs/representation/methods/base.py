"""What every method has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...physics.simulator import Simulator
from ...pointcloud.chamfer import chamfer
from ...sensors import flaws
from ...storage.datasets import Windows
from .. import sensing
from ..encoder import Encoder
from ..networks import PointDecoder
from ..pointnet import COMPARED_POINTS, BlobDecoder
from ..sensing import Sensing

#: The clouds that a new decoder is fitted to are held in memory: 400 MB of them at most.
_FIT_POINTS = 2**25


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """A method's own settings, as the fields of a frozen dataclass. What every run has is in `Training`."""


@dataclass(frozen=True)
class Context:
    """What a method is built from.

    Attributes:
        simulator: the one that made the data.
        template: a typical cloud (n, 3), where a decoder starts.
        settings: of the method's own `Settings` class. None stands for its defaults.
        paper: whether the run has the paper's decoder and rates.
    """

    encoder: Encoder
    simulator: Simulator
    template: Tensor
    settings: MethodSettings | None = None
    sensing: Sensing = Sensing()
    paper: bool = False

    @property
    def latent_size(self) -> int:
        return self.encoder.description.latent_size

    @property
    def action_size(self) -> int:
        return sum(len(tool.action_scale) for tool in self.simulator.tools)


class Method(nn.Module):
    """A loss that trains an encoder. A subclass adds its own heads in `__init__`, and writes `loss`."""

    #: The class of `self.settings`.
    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    #: How many steps each item of a batch spans. Zero gives single frames.
    steps: int = 1
    #: Whether batches carry their full start state. Otherwise they begin anywhere in a window.
    needs_state: ClassVar[bool] = False
    #: Whether to build a decoder, for `decode`. It is saved with the encoder.
    has_decoder: ClassVar[bool] = False
    #: Defaults for the settings of the same names.
    epochs: ClassVar[int] = 20
    batch_size: ClassVar[int] = 32
    learning_rate: ClassVar[float] = 3e-3
    #: Those that take their place in the paper's preset.
    in_paper: ClassVar[Mapping[str, float]] = {"epochs": 40, "batch_size": 32, "learning_rate": 1e-3}

    @classmethod
    def default(cls, name: str, paper: bool) -> Any:
        """One of those three, from the nearest class that sets it."""
        owns = ({**vars(kind), **(vars(kind).get("in_paper", {}) if paper else {})} for kind in cls.__mro__)
        return next(own[name] for own in owns if name in own)

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.encoder = context, context.encoder
        self.settings = context.settings or self.Settings()
        self.decoder = self.new_decoder() if self.has_decoder else None
        #: Until it is fitted, or takes a checkpoint's weights.
        self.decoder_is_new = self.has_decoder
        #: Items left out so far because they gave NaN.
        self.dropped = 0
        #: What `loss` last logged.
        self.terms: dict[str, float] = {}

    def new_decoder(self) -> PointDecoder | BlobDecoder:
        kind = PointDecoder if self.context.paper else BlobDecoder
        return kind(self.context.latent_size, self.encoder.normalize(self.context.template))

    def log(self, **terms: Tensor | float) -> None:
        """Call it in `loss`, to see each term's mean in the progress bar and in TensorBoard."""
        self.terms |= {name: torch.as_tensor(term).detach().double().mean().item() for name, term in terms.items()}

    def encode(self, batch: Windows, frame: int) -> Tensor:
        """The latents (batch, latent) of one frame of each item, through the encoder's sensor and its flaws."""
        seen = batch.points[:, frame], self.context.simulator.tools, batch.tools[:, frame]
        return self.encoder.features(self.context.sensing.observe(self.encoder.sensor, *seen))

    def decode(self, latents: Tensor, n_points: int | None = None) -> Tensor:
        """Whole clouds (batch, n, 3), by default of as many points as the dataset's."""
        assert self.decoder is not None, "Set has_decoder = True on the method."
        return self.encoder.denormalize(self.decoder(latents, n_points))

    def compared(self, clouds: Tensor) -> Tensor:
        """As much of each cloud as a reconstruction is compared with."""
        return clouds if self.context.paper else flaws.thinned(clouds, COMPARED_POINTS, sensing.generator())

    def reconstruction_error(self, latents: Tensor, clouds: Tensor) -> Tensor:
        """The Chamfer distance (batch,) from each cloud to what its latent decodes to."""
        compared = self.compared(clouds)
        return chamfer(self.decode(latents, compared.shape[1]), compared)

    def fit_decoder(self, frames: Iterable[tuple[Tensor, Tensor]], decoder: Any = None) -> None:
        """Fit its own decoder, or another, to batches of (latents, clouds): as many as memory allows."""
        latents, clouds, points = [], [], 0
        for latent, cloud in frames:
            latents.append(latent)
            clouds.append(self.encoder.normalize(self.compared(cloud)))
            if (points := points + clouds[-1][..., 0].numel()) >= _FIT_POINTS:
                break
        joined = torch.cat(clouds)
        clouds.clear()
        fitted: Any = decoder or self.decoder
        fitted.fit(torch.cat(latents), joined)
        self.decoder_is_new = False

    def loss(self, batch: Windows, progress: float) -> Tensor:
        """A scalar. `progress` runs from 0 to 1 over training, and is 1 in validation."""
        raise NotImplementedError
