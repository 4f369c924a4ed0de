"""A run's settings, and the encoder and method that they make for a dataset."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from .. import sensors
from ..physics.simulator import Simulator
from ..rendering.camera import Camera
from ..storage.datasets import Dataset
from ..support import devices, imports, limits
from ..support.isolation import own_settings, seeded
from ..tasks.scene import World
from ..tasks.sections import within
from . import methods, registry
from .encoder import Description, Encoder, can_decode, decoder_kind, decoder_weights, stored_weights
from .methods import Context, Method, MethodSettings
from .methods.diffsrl import DiffSRLSettings
from .networks import PointDecoder
from .registry import Network
from .sensing import Sensing

#: The settings of DiffSRL that `Training` also takes, since they are flags of the command.
FLAGS = tuple(field.name for field in dataclasses.fields(DiffSRLSettings))
#: What the standard preset does to the encoder's view, and the side of its camera's image.
_FLAWS, _PIXELS = {"noise": 0.003, "outliers": 0.05, "subsample": 64, "occlusion": True}, 64


@dataclass(frozen=True, kw_only=True)
class Training:
    """How to train an encoder."""

    epochs: int | None = None
    """Passes over the training windows. Default: the method's own. More than a finished run had extend it."""
    batch_size: int | None = None
    """Default: the method's own."""
    learning_rate: float | None = None
    """Adam's peak rate, which then falls along a cosine. Default: the method's own."""
    latent_size: int | None = None
    """Default: the network's own, which is 32 for pointnet."""
    preset: Literal["standard", "paper"] | None = None
    """paper has clean whole clouds, PCN and its decoder, and the paper's rates. Default: paper only with a PCN."""
    noise: float | None = None
    """The mean deviation of noise on what the encoder sees. Default: 0.003, or none in the paper's preset."""
    outliers: float | None = None
    """The mean fraction of its points that lie anywhere in the world. Default: 0.05, or none."""
    subsample: int | None = None
    """The most points of a cloud that it sees. Default: 64, or all."""
    occlusion: bool | None = None
    """Show half of the whole clouds through the task's camera. Default: yes, or no."""
    init: Path | None = None
    """A checkpoint to start from. DiffSRL trains an autoencoder first if none is given."""
    pretraining_epochs: int | None = DiffSRLSettings.pretraining_epochs
    """For that autoencoder."""
    horizon: int = DiffSRLSettings.horizon
    """Steps that DiffSRL simulates."""
    non_penetration: bool = DiffSRLSettings.non_penetration
    """The first stage of DiffSRL's regulator."""
    matching: bool = DiffSRLSettings.matching
    """The second stage of DiffSRL's regulator."""
    observation: Literal["cloud", "camera", "depth", "tracked"] = "cloud"
    """What the encoder sees: every particle, those that cameras see, depth images, or tracked particles."""
    cameras: int = 1
    """For camera and depth: how many, spread evenly around the scene."""
    n_points: int = 400
    """For camera and tracked: the size of the cloud."""
    any_task: bool = False
    """Allow an `init` that was trained on another task."""
    seed: int = 0
    device: str = "cpu"
    """cpu, cuda, cuda:N, or auto for a GPU where there is one."""


def with_preset(settings: Training, network: Network | None) -> Training:
    """A checkpoint to start from keeps the kind of decoder that it has."""
    if settings.preset not in (None, "standard", "paper"):
        raise ValueError(f"preset must be 'standard' or 'paper', not {settings.preset!r}.")
    if settings.preset:
        return settings
    paper = registry.is_pcn(network)
    if settings.init and (weights := decoder_weights(settings.init)):
        paper = decoder_kind(weights) is PointDecoder
    elif settings.init:
        paper = Encoder.load(settings.init, network).description.network == "pcn"
    return dataclasses.replace(settings, preset="paper" if paper else "standard")


def _sensing(dataset: Dataset, settings: Training) -> Sensing:
    given = {name: value for name in _FLAWS if (value := getattr(settings, name)) is not None}
    own: dict[str, Any] = (dict.fromkeys(_FLAWS, 0) if settings.preset == "paper" else _FLAWS) | given
    if limits.number("outliers", own["outliers"], positive=False) > 0.5:
        raise ValueError(f"outliers must be a fraction from 0 to 0.5, not {own['outliers']!r}.")
    subsample = limits.count("subsample", own["subsample"]) if own["subsample"] or "subsample" in given else None
    facts, camera = dataset.description, None
    if own["occlusion"]:
        cameras, n = sensors.views(Camera(**facts["camera"]), 1, _PIXELS), dataset.n_particles
        camera = sensors.CameraPoints(
            cameras=cameras, volume=facts["volume"], n_points=min(subsample or n, n), redraw=True
        )
    return Sensing(limits.number("noise", own["noise"], positive=False), float(own["outliers"]), subsample, camera)


def _method_settings(kind: type[Method], settings: Training, given: MethodSettings | None) -> MethodSettings:
    """Those given, or else the method's defaults, with each flag that was set and that the method has."""
    if given is not None and type(given) is not kind.Settings:
        raise ValueError(f"{kind.__name__} takes method_settings={kind.__name__}.Settings(...), not {given!r}.")
    own = given or kind.Settings()
    flags = {name: value for name in FLAGS if (value := getattr(settings, name)) != getattr(Training, name)}
    flags = {name: value for name, value in flags.items() if hasattr(own, name)}
    if given and (clashes := [name for name, value in flags.items() if value != getattr(given, name)]):
        raise ValueError(f"{clashes[0]} is set in Training and differs in method_settings; set it in one place.")
    return dataclasses.replace(own, **flags)


def build_method(
    dataset: Dataset,
    kind: type[Method],
    settings: Training,
    network: Network | None = None,
    method_settings: MethodSettings | None = None,
) -> Method:
    """With new weights, or those of `settings.init`."""
    name = kind.__name__.lower() if kind in methods.METHODS.values() else imports.path_of(kind)
    settings = with_preset(settings, network)
    own, device = _method_settings(kind, settings, method_settings), devices.resolve(settings.device)
    # Weights are drawn on the CPU, so that they are the same for every device.
    with own_settings(grad=True), seeded(limits.count("seed", settings.seed, 2**32 - 1, least=0), device):
        if settings.init:
            encoder = Encoder.load(settings.init, network).requires_grad_()
            encoder.check_task(dataset.task, settings.any_task)
            encoder.description = encoder.description.model_copy(update={"method": name, "task": dataset.task})
            if settings.observation not in ("cloud", encoder.sensor.kind):
                raise ValueError(f"{settings.init} was not trained on the observation '{settings.observation}'.")
            if settings.latent_size not in (None, size := encoder.description.latent_size):
                raise ValueError(f"{settings.init} has a latent of {size} values, not {settings.latent_size}.")
        else:
            encoder = _new_encoder(dataset, name, settings, network)
        method = kind(context_for(dataset, encoder, settings, own)).to(encoder.mean)
        if settings.init:
            start_from(method, settings.init)
    return method


def _like(settings: Training) -> Tensor:
    return torch.zeros((), dtype=torch.float32, device=devices.resolve(settings.device))


def _simulator(dataset: Dataset, like: Tensor) -> Simulator:
    world = within(
        "dataset.json: world", World, dataset.description["world"], {"folder": dataset.folder, "is_stored": True}
    )
    return world.simulator(dataset.description["softness"], like.dtype, like.device)


def context_for(dataset: Dataset, encoder: Encoder, settings: Training, own: MethodSettings | None = None) -> Context:
    like, first = _like(settings), dataset.windows("train")[0]
    template = dataset.read([first], 0, like, [-first.step]).points[0, 0]
    simulator, paper = _simulator(dataset, like), settings.preset == "paper"
    return Context(encoder.to(like), simulator, template, own, _sensing(dataset, settings), paper)


def describe(dataset: Dataset, method: str, network: str, latent_size: int) -> Description:
    """With the centre and scale of the dataset's clouds."""
    windows = dataset.windows("train")
    points = dataset.read(windows[:: -(-len(windows) // 64)], 0, torch.zeros((), dtype=torch.float64)).points
    center = points.mean((0, 1, 2))
    return Description(
        method=method,
        task=dataset.task,
        network=network,
        latent_size=latent_size,
        n_particles=dataset.n_particles,
        center=tuple(center.tolist()),
        scale=float((points - center).square().mean().sqrt()),
    )


def _new_encoder(dataset: Dataset, method: str, settings: Training, network: Network | None) -> Encoder:
    facts, sample = dataset.description, dataset.read(dataset.windows("train")[:1] * 2, 0, _like(settings))
    sensor = sensors.build(
        {
            "kind": settings.observation,
            "cameras": sensors.views(Camera(**facts["camera"]), settings.cameras),
            "n_points": limits.count("n_points", settings.n_points, limits.PARTICLES),
            "volume": facts["volume"],
        }
    )
    observed = sensor.observe(sample.points[:, 0], _simulator(dataset, sample.points).tools, sample.tools[:, 0])
    network = registry.standard(sensor, settings.preset == "paper") if network is None else network
    module, name, construction = registry.create(
        network, sensor, dataset.n_particles, settings.seed, settings.latent_size
    )
    with torch.no_grad():
        latents = module.to(observed).eval()(observed)
    if not (isinstance(latents, Tensor) and latents.ndim == 2 and len(latents) == len(observed)):
        raise ValueError(f"{name} must map a batch of shape {tuple(observed.shape)} to ({len(observed)}, latent).")
    description = describe(dataset, method, name, latents.shape[1])
    return Encoder(description.model_copy(update={"sensor": sensor.record(), "construction": construction}), module)


def start_from(method: Method, checkpoint: Path) -> None:
    method.encoder.load_state_dict(stored_weights(checkpoint, "encoder"))
    weights, n = decoder_weights(checkpoint), len(method.context.template)
    if method.decoder and weights and decoder_kind(weights) is type(method.decoder) and can_decode(weights, n):
        method.decoder.load_state_dict(weights)
        method.decoder_is_new = False
