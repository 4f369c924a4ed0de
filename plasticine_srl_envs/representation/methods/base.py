"""What every method has."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...physics.simulator import Simulator
from ...storage.datasets import Windows
from ..encoder import Encoder
from ..networks import PointDecoder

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
    """

    encoder: Encoder
    simulator: Simulator
    template: Tensor
    settings: MethodSettings | None = None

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
    epochs: ClassVar[int] = 40
    batch_size: ClassVar[int] = 32
    learning_rate: ClassVar[float] = 1e-3

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.encoder = context, context.encoder
        self.settings = context.settings or self.Settings()
        template = context.encoder.normalize(context.template)
        self.decoder = PointDecoder(context.latent_size, template) if self.has_decoder else None
        #: Until it is fitted, or takes a checkpoint's weights.
        self.decoder_is_new = self.has_decoder
        #: Items left out so far because they gave NaN.
        self.dropped = 0

    def encode(self, batch: Windows, frame: int) -> Tensor:
        """The latents (batch, latent) of one frame of each item, through the encoder's sensor."""
        tools = self.context.simulator.tools
        return self.encoder.features(self.encoder.sensor.observe(batch.points[:, frame], tools, batch.tools[:, frame]))

    def decode(self, latents: Tensor) -> Tensor:
        """Whole clouds (batch, n, 3)."""
        assert self.decoder is not None, "Set has_decoder = True on the method."
        return self.encoder.denormalize(self.decoder(latents))

    def fit_decoder(self, frames: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Start the decoder from a regression on batches of (latents, clouds): as many as memory allows."""
        assert self.decoder is not None
        latents, clouds, points = [], [], 0
        for latent, cloud in frames:
            latents.append(latent)
            clouds.append(self.encoder.normalize(cloud))
            if (points := points + cloud[..., 0].numel()) >= _FIT_POINTS:
                break
        joined = torch.cat(clouds)
        clouds.clear()
        self.decoder.fit(torch.cat(latents), joined)
        self.decoder_is_new = False

    def loss(self, batch: Windows, progress: float) -> Tensor:
        """A scalar. `progress` runs from 0 to 1 over training, and is 1 in validation."""
        raise NotImplementedError
