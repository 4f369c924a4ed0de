"""A run's settings, and the encoder and method that they make for a dataset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from ..physics.simulator import Simulator
from ..rendering.camera import Camera
from ..rendering.sensors import Sensor, views
from ..storage.datasets import Dataset
from ..support import devices, imports, limits
from ..tasks.scene import World
from . import methods
from .encoder import Description, Encoder, Network, build_network, decoder_weights, standard_network
from .methods import Context, Method


@dataclass(frozen=True, kw_only=True)
class Training:
    """How to train an encoder."""

    epochs: int | None = None
    """Passes over the training windows. Default: 20 for DiffSRL, 40 for the others."""
    batch_size: int | None = None
    """Default: the method's own."""
    learning_rate: float | None = None
    """Adam's peak rate, which then falls along a cosine. Default: the method's own."""
    init: Path | None = None
    """A checkpoint to start from. DiffSRL trains an autoencoder first if none is given."""
    pretraining_epochs: int | None = None
    """For that autoencoder."""
    horizon: int = 7
    """Steps that DiffSRL simulates."""
    non_penetration: bool = True
    """The first stage of DiffSRL's regulator."""
    matching: bool = True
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


def build_method(dataset: Dataset, kind: type[Method], settings: Training, network: Network | None = None) -> Method:
    """With new weights, or those of `settings.init`."""
    name = kind.__name__.lower() if kind in methods.METHODS.values() else imports.path_of(kind)
    with torch.random.fork_rng([]):
        torch.manual_seed(limits.count("seed", settings.seed, 2**32 - 1, least=0))
        if settings.init:
            encoder = Encoder.load(settings.init, network).requires_grad_()
            encoder.check_task(dataset.task, settings.any_task)
            encoder.description = encoder.description.model_copy(update={"method": name, "task": dataset.task})
            if settings.observation not in ("cloud", encoder.description.sensor and encoder.description.sensor.kind):
                raise ValueError(f"{settings.init} was not trained on the observation '{settings.observation}'.")
        else:
            encoder = _new_encoder(dataset, name, settings, network)
        method = kind(context_for(dataset, encoder, settings)).to(encoder.mean)
    if settings.init:
        start_from(method, settings.init)
    return method


def _like(settings: Training) -> Tensor:
    return torch.zeros((), dtype=torch.float32, device=devices.resolve(settings.device))


def _simulator(dataset: Dataset, like: Tensor) -> Simulator:
    return World(**dataset.description["world"]).simulator(dataset.description["softness"], like.dtype, like.device)


def context_for(dataset: Dataset, encoder: Encoder, settings: Training) -> Context:
    like, first = _like(settings), dataset.windows("train")[0]
    template = dataset.read([first], 0, like, [-first.step]).points[0, 0]
    horizon = limits.count("horizon", settings.horizon)
    return Context(
        encoder.to(like), _simulator(dataset, like), template, horizon, settings.non_penetration, settings.matching
    )


def describe(
    dataset: Dataset, method: str, network: str, latent_size: int, sensor: Sensor | None = None
) -> Description:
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
        sensor=sensor,
    )


def _new_encoder(dataset: Dataset, method: str, settings: Training, network: Network | None) -> Encoder:
    sample, sensor = dataset.read(dataset.windows("train")[:1] * 2, 0, _like(settings)), None
    observed = sample.points[:, 0]
    if settings.observation != "cloud":
        facts, n_points = dataset.description, limits.count("n_points", settings.n_points, limits.PARTICLES)
        cameras = views(Camera(**facts["camera"]), settings.cameras)
        sensor = Sensor(kind=settings.observation, cameras=cameras, n_points=n_points, volume=facts["volume"])
        observed = sensor.observe(observed, _simulator(dataset, observed).tools, sample.tools[:, 0])
    name, module = standard_network(sensor)
    if network is not None:
        module = build_network(network)
        name = imports.path_of(type(module))
    with torch.no_grad():
        latents = module.to(observed).eval()(observed)
    if not (isinstance(latents, Tensor) and latents.ndim == 2 and len(latents) == len(observed)):
        raise ValueError(f"{name} must map a batch of shape {tuple(observed.shape)} to ({len(observed)}, latent).")
    return Encoder(describe(dataset, method, name, latents.shape[1], sensor), module)


def start_from(method: Method, checkpoint: Path) -> None:
    method.encoder.load_state_dict(Encoder.load(checkpoint, method.encoder.network).state_dict())
    weights = decoder_weights(checkpoint)
    if method.decoder and weights and weights["coarse.bias"].shape == method.decoder.coarse.bias.shape:
        method.decoder.load_state_dict(weights)
        method.decoder_is_new = False
