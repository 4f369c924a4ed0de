"""The DiffSRL paper's two metrics, for any encoder."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..agents.chain import Chain, unwrap
from ..pointcloud.chamfer import resampling_level
from ..rendering.frames import draw
from ..representation.arithmetic import has_bfloat16
from ..representation.building import Training, context_for, describe
from ..representation.encoder import Encoder, can_decode, decoder_kind, decoder_weights
from ..representation.methods import AutoEncoder, Method
from ..representation.networks import PointDecoder, head
from ..representation.regression import ROWS, regress, standardization
from ..representation.regulator import regulate, roll_out, step_distances
from ..representation.trainer import Trainer
from ..storage import runs
from ..storage.datasets import SPLITS, Dataset, Window, Windows
from ..support import footprints, isolation, limits, memory
from ..support.reporting import Reporter
from ..wrappers import LearnedObservation
from . import pictures
from .recipes import Observation, Recipe

#: The paper's Chamfer distances are in tenths of the cube.
CHAMFER_SCALE = 10
#: A latent whose deviation is under this share of its size has collapsed.
COLLAPSED = 0.01
_BATCH = 8
REWARD_EPOCHS = 80


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How to evaluate."""

    horizon: int = 7
    """Steps to simulate."""
    windows: int | None = None
    """Simulate only this many of the test windows. Default: all."""
    decoder_epochs: int = 1
    """An encoder without a decoder gets one by regression, which then trains this long on the Chamfer distance."""
    seed: int = 0
    device: str = "cpu"
    """cpu, cuda, cuda:N, or auto for a GPU where there is one."""


def evaluate(
    data: Path,
    observation: Observation,
    out: Path,
    settings: Evaluation = Evaluation(),
    overwrite: bool = False,
) -> dict[str, Any]:
    """Rollout Chamfer distance and reward prediction error on the test split, and whether the latent collapsed."""
    dataset = Dataset(data)
    limits.count("decoder_epochs", settings.decoder_epochs, least=0)
    recipe = dataclasses.replace(Recipe.of_run(dataset.folder, settings.device), observation=observation)
    recipe = recipe if overwrite else recipe.as_run_in(out)
    (chain,) = unwrap(recipe.make(observe_goal=False))
    if any(wrapper.is_privileged for wrapper in chain.wrappers) or not (chain.parts or {})["latent"].stop:
        raise ValueError(f"--encoder {observation.encoder} does not encode a cloud, so there is nothing to evaluate.")
    most = None if settings.windows is None else limits.count("windows", settings.windows)
    test = some_windows(dataset, "test", limits.count("horizon", settings.horizon), most)
    record = dataclasses.asdict(settings) | {"dataset": dataset.digest}
    weights = _own_decoder(dataset, chain)
    _check_memory(dataset, settings, weights is None, chain.task.device)
    with (
        recipe.open_run(out, "evaluate", record, overwrite, dataset.folder, [weights], ["rollouts.png"]) as folder,
        isolation.own_settings(grad=True, device=chain.task.device),
        isolation.seeded(settings.seed, chain.task.device),
    ):
        if finished := runs.results(folder):
            return finished
        for wrapper in chain.wrappers:
            wrapper.seed_noise(settings.seed)
        splits = [_encode(dataset, split, chain, folder) for split in SPLITS]
        method = _decoder(dataset, chain, weights, splits[0], settings, folder)
        torch.default_generator.manual_seed(settings.seed)
        results = {
            **rollout_metrics(dataset, test, chain, method, settings.horizon, folder),
            "reward_mse": reward_error(*((frames.latents, frames.losses) for frames in splits)),
            "reward_variance": splits[2].losses.var().item(),
            **collapse(_raw(chain, splits[0].latents)),
        }
        runs.Progress(folder).finish(results)
    return results


def _check_memory(dataset: Dataset, settings: Evaluation, needs_decoder: bool, device: torch.device) -> None:
    windows = sum(len(dataset.windows(split)) for split in SPLITS)
    batch_size = Decoder.default("batch_size", True) if needs_decoder and settings.decoder_epochs else 0
    need = partial(
        footprints.evaluation,
        windows=windows,
        horizon=settings.horizon,
        decoder_batch_size=batch_size,
        bfloat16=has_bfloat16(device),
    )
    memory.require("Evaluating on a dataset", "n_particles", dataset.n_particles, need, device)


def some_windows(dataset: Dataset, split: str, horizon: int, most: int | None) -> list[Window]:
    """The same random ones every time, in the dataset's order."""
    windows = dataset.windows(split, horizon)
    return [windows[index] for index in sorted(np.random.default_rng(0).permutation(len(windows))[:most])]


@torch.no_grad()
def _latents(chain: Chain, points: Tensor, tools: Tensor) -> Tensor:
    """What a policy would see of the material."""
    return chain.transform(chain.task.seen(points, tools))[:, : -tools.shape[1]]


def _raw(chain: Chain, latents: Tensor) -> Tensor:
    """Before a learned wrapper's standardisation."""
    wrapper = chain.wrappers[-1]
    return latents * wrapper.encoder.unit + wrapper.encoder.mean if isinstance(wrapper, LearnedObservation) else latents


def _batches(
    dataset: Dataset, windows: Sequence[Window], steps: int, chain: Chain, offsets: Sequence[int] | None = None
) -> Iterator[Windows]:
    like = torch.zeros((), dtype=chain.task.dtype, device=chain.task.device)
    for rows in (slice(start, start + _BATCH) for start in range(0, len(windows), _BATCH)):
        yield dataset.read(windows[rows], steps, like, offsets and offsets[rows])


class Frames(NamedTuple):
    """One frame of each window of a split: where in the window it is, its latent and its loss."""

    offsets: list[int]
    latents: Tensor
    losses: Tensor


def _encode(dataset: Dataset, split: str, chain: Chain, folder: Path) -> Frames:
    windows, latents, losses = dataset.windows(split), [], []
    offsets = [index % (dataset.description["window_steps"] + 1) for index in range(len(windows))]
    with Reporter(f"Encoding {split}", math.ceil(len(windows) / _BATCH), 0, folder) as reporter:
        for batch in _batches(dataset, windows, 0, chain, offsets):
            latents.append(_latents(chain, batch.points[:, 0], batch.tools[:, 0]))
            losses.append(batch.losses[:, 0])
            reporter.advance()
    return Frames(offsets, torch.cat(latents), torch.cat(losses))


def collapse(latents: Tensor) -> dict[str, Any]:
    """The latents' deviation as a share of their size, and in how many directions they vary."""
    centred = (latents - latents.mean(0)).double()
    spread = float(centred.norm() / latents.norm().clamp(min=1e-30))
    variances = torch.linalg.svdvals(centred).square()
    rank = float(variances.sum().square() / variances.square().sum().clamp(min=1e-300))
    return {"latent_spread": spread, "effective_rank": rank, "collapsed": spread < COLLAPSED}


def reward_error(*splits: tuple[Tensor, Tensor]) -> float:
    """Fit a head to the training split's (latents, losses), stop by the validation split, and score the test split."""
    latents, losses = splits[0]
    (mean, scale), middle, spread = standardization(latents), losses.mean(), losses.std() + 1e-12
    network, scores = head(latents.shape[1], 1).to(latents), []

    def error(latents: Tensor, losses: Tensor) -> Tensor:
        return (network((latents - mean) / scale)[:, 0] * spread + middle - losses).square().mean()

    @torch.no_grad()
    def score(update: int) -> None:
        if update % 50 == 0:
            scores.append((error(*splits[1]).item(), error(*splits[2]).item()))

    updates = max(100, REWARD_EPOCHS * len(latents) // ROWS)
    regress(network, lambda rows: error(latents[rows], losses[rows]), len(latents), updates, score)
    return min(scores)[1]


class Decoder(AutoEncoder):
    """An autoencoder whose encoder is a frozen wrapper."""

    latents: Callable[[Tensor, Tensor], Tensor]

    def encode(self, batch: Windows, frame: int) -> Tensor:
        return self.latents(batch.points[:, frame], batch.tools[:, frame])


def _own_decoder(dataset: Dataset, chain: Chain) -> Mapping[str, Tensor] | None:
    """The weights of the encoder's decoder, if it has one for this many particles."""
    wrapper = chain.wrappers[-1]
    weights = decoder_weights(wrapper.checkpoint) if isinstance(wrapper, LearnedObservation) else None
    return weights if weights and can_decode(weights, dataset.n_particles) else None


def _decoder(
    dataset: Dataset,
    chain: Chain,
    weights: Mapping[str, Tensor] | None,
    frames: Frames,
    settings: Evaluation,
    folder: Path,
) -> Method:
    """With the encoder's own `weights`, or else one that is trained now."""
    paper, wrapper = decoder_kind(weights) is PointDecoder if weights else not dataset.varies, chain.wrappers[-1]
    training = Training(
        epochs=settings.decoder_epochs,
        preset="paper" if paper else "standard",
        seed=settings.seed,
        device=settings.device,
    )
    if isinstance(wrapper, LearnedObservation) and weights:
        method = Decoder(context_for(dataset, wrapper.encoder, training)).to(frames.latents)
        method.latents = lambda *frame: _raw(chain, _latents(chain, *frame))
    else:
        standard = Encoder(describe(dataset, "decoder", "none", frames.latents.shape[1]), nn.Identity())
        method = Decoder(context_for(dataset, standard, training)).to(frames.latents)
        standard.calibrate(frames.latents)
        method.latents = lambda *frame: (_latents(chain, *frame) - standard.mean) / standard.deviation
        batches = _batches(dataset, dataset.windows("train"), 0, chain, frames.offsets)
        latents = ((frames.latents - standard.mean) / standard.deviation).split(_BATCH)
        method.fit_decoder(zip(latents, (batch.points[:, 0] for batch in batches), strict=True))
        if not settings.decoder_epochs:
            return method
        weights = decoder_weights(Trainer(dataset, method, training).run(folder / "decoder"))
    assert method.decoder
    method.decoder.load_state_dict(weights or {})
    return method


@torch.no_grad()
def rollout_metrics(
    dataset: Dataset, windows: Sequence[Window], chain: Chain, method: Method, horizon: int, folder: Path
) -> dict[str, Any]:
    """Simulate from the method's reconstruction of each window, and draw one in the folder."""
    simulator, distances, levels, shown = chain.task.simulator, [], [], None
    with Reporter("Simulating", math.ceil(len(windows) / _BATCH), 0, folder) as reporter:
        for batch in _batches(dataset, windows, horizon, chain):
            assert batch.start is not None
            start = regulate(method.decode(method.encode(batch, 0)), batch.start, simulator).state
            rollout, sound = roll_out(simulator, start, batch.actions)
            distances += step_distances(rollout, batch.points[:, 1:], sound)[sound].mean(1).tolist()
            levels += resampling_level(batch.points[:, 1:].flatten(0, 1)).tolist()
            # The picture is of the window that moves most.
            motion, i = ((batch.points[:, -1] - batch.points[:, 0]).norm(dim=-1).mean(1) * sound).max(0)
            if sound[i] and (shown is None or motion > shown[0]):
                shown = motion, batch.points[i], torch.cat([start.points[i, None], rollout[i]]), batch.tools[i]
            reporter.advance()
    if shown:
        _draw(folder / "rollouts.png", chain, *shown[1:])
    return {
        "rollout_chamfer": CHAMFER_SCALE * float(np.mean(distances)) if distances else None,
        "resampling_level": CHAMFER_SCALE * float(np.mean(levels)),
        "windows": len(windows),
        "diverged_windows": len(windows) - len(distances),
    }


def _draw(path: Path, chain: Chain, true: Tensor, reconstructed: Tensor, tools: Tensor) -> None:
    simulator, camera = chain.task.simulator, chain.task.scene.camera.moved(width=320, height=320)
    steps = np.unique(np.linspace(0, len(true) - 1, 4).round().astype(int))
    clouds = {"True": true, "Reconstructed, then simulated": reconstructed}
    rows = {
        name: [draw(simulator, cloud[step], tools[step], camera) for step in steps] for name, cloud in clouds.items()
    }
    pictures.write_rows(path, rows, [f"Step {step}" for step in steps])
