"""One trainer for every method."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..storage import runs, tensors
from ..storage.datasets import Dataset, Window, Windows
from ..support import devices, footprints, identity, limits, memory
from ..support.isolation import own_settings, seeded, without_denormals
from ..support.reporting import Reporter
from . import methods, registry
from .arithmetic import has_bfloat16
from .building import FLAGS, Training, build_method, start_from, with_preset
from .encoder import decoder_weights, stored_weights
from .methods import Method, MethodSettings
from .registry import Network

_CALIBRATION_FRAMES = 256
_WARM_UP = 0.03


@own_settings(grad=True)
def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    method: str | type[Method] = "diffsrl",
    settings: Training | None = None,
    network: Network | None = None,
    overwrite: bool = False,
    method_settings: MethodSettings | None = None,
) -> Path:
    """Train an encoder on a dataset, and return the checkpoint with the best validation loss.

    Called again after an interruption, it resumes. Called with more epochs than it finished, it trains for the rest.

    Args:
        out: the run's folder.
        method: a name, a `Method` subclass or its import path.
        network: in place of the standard one: a registered name, a class, its import path, a `functools.partial`
            of it, or a module. It maps a batch of observations to (batch, latent).
        method_settings: the method's own, such as `E2C.Settings(consistency=1)`.
    """
    dataset, kind, settings = Dataset(data), methods.find(method), settings or Training()
    out = Path(out).expanduser()
    if not (settings.preset or overwrite) and runs.holds_version_1(out):
        settings = dataclasses.replace(settings, preset="paper")  # The first release had no other.
    settings = with_preset(settings, network)
    _require_memory(dataset, kind, settings)
    trainer = Trainer(dataset, build_method(dataset, kind, settings, network, method_settings), settings)
    own = trainer.method.settings
    settings = dataclasses.replace(settings, **{name: getattr(own, name) for name in FLAGS if hasattr(own, name)})
    needs_pretraining = issubclass(kind, methods.DiffSRL) and settings.init is None
    encoder = trainer.method.encoder
    record = dataclasses.asdict(settings) | {
        "method": encoder.description.method,
        "network": encoder.description.network,
        "preset": None if settings.preset == "paper" else settings.preset,  # As the first release's records have it.
        "dataset": dataset.digest,
        "init": settings.init and tensors.weights_digest(encoder),
    }
    chosen = {"method_settings": _choices(own), "network_arguments": registry.choices(network)}
    record |= {name: value for name, value in chosen.items() if value}
    inputs = [settings.init, dataset.folder]
    uses = [kind, type(encoder.network), network, settings.init and decoder_weights(settings.init)]
    is_longer = not overwrite and (runs.results(out) or {}).get("updates", math.inf) < trainer.updates
    outputs, changed = ["encoder.safetensors"], ["epochs"] * is_longer
    with runs.open_run(out, "train", record, overwrite, inputs, uses, outputs, may_change=changed) as folder:
        if needs_pretraining and not runs.results(folder):
            first = dataclasses.replace(
                settings, epochs=settings.pretraining_epochs, batch_size=None, learning_rate=None
            )
            start_from(trainer.method, train(data, folder / "pretraining", "autoencoder", first, network))
        return trainer.run(folder)


def _require_memory(dataset: Dataset, kind: type[Method], settings: Training) -> None:
    device, windows = devices.resolve(settings.device), len(dataset.windows("train"))
    simulates, paper = issubclass(kind, methods.DiffSRL), settings.preset == "paper"
    decoded = paper * (2 if issubclass(kind, methods.E2C) else int(kind.has_decoder))

    def need(n: int) -> float:
        batch_size = min(limits.count("batch_size", settings.batch_size or kind.default("batch_size", paper)), windows)
        own = footprints.training(n, windows, batch_size, decoded, has_bfloat16(device), simulates * settings.horizon)
        first = footprints.training(
            n, windows, methods.AutoEncoder.default("batch_size", paper), paper, has_bfloat16(device)
        )
        return dataset.kept_bytes + (max(own, first) if simulates and settings.init is None else own)

    memory.require("Training on a dataset", "n_particles", dataset.n_particles, need, device)


def _choices(settings: MethodSettings) -> dict[str, str]:
    """Where a method's settings differ from their defaults, apart from those that `Training` holds too."""
    fields = [field for field in dataclasses.fields(settings) if field.name not in FLAGS]
    values = {field.name: identity.describe(getattr(settings, field.name)) for field in fields}
    return {f.name: values[f.name] for f in fields if values[f.name] != identity.describe(f.default)}


class Trainer:
    """Adam on a method's loss. Every random choice follows from the seed and the step, so a run can resume exactly."""

    def __init__(self, dataset: Dataset, method: Method, settings: Training) -> None:
        def setting(name: str) -> Any:
            own = vars(method).get(name, method.default(name, method.context.paper))
            return own if getattr(settings, name) is None else getattr(settings, name)

        self.dataset, self.method, self.seed = dataset, method, settings.seed
        self.epochs = limits.count("epochs", setting("epochs"))
        self.learning_rate = limits.number("learning_rate", setting("learning_rate"), positive=True)
        self.windows = {split: dataset.windows(split, max(1, method.steps)) for split in ("train", "validation")}
        self.batch_size = min(
            limits.batch("batch_size", setting("batch_size"), dataset.n_particles), len(self.windows["train"])
        )
        self.steps_per_epoch = len(self.windows["train"]) // self.batch_size
        self.optimizer = torch.optim.Adam([p for p in method.parameters() if p.requires_grad], fused=True)
        #: `first` is the step from which the rate's schedule runs: 0, or where a finished run was extended.
        self.step = self.first = 0
        # PCN's decoder regresses on each particle's own place, which means nothing if each episode has other particles.
        self._fits_first = not dataset.varies if method.context.paper else settings.init is not None
        #: Before training, and after each epoch.
        self.validation_losses: list[float] = []

    @property
    def updates(self) -> int:
        return self.epochs * self.steps_per_epoch

    @contextlib.contextmanager
    def _isolated(self, seed: int, grad: bool) -> Iterator[None]:
        """For whatever runs the method, which may be the user's and draw from the global generators."""
        device = self.method.encoder.mean.device
        with own_settings(grad, device), seeded(seed, device), without_denormals():
            yield

    def _read(self, windows: Sequence[Window], rng: np.random.Generator) -> Windows:
        """Methods that need no full state may begin at any step, so all train on the same frames."""
        method = self.method
        offsets = None if method.needs_state else self.dataset.offsets(windows, method.steps, rng)
        return self.dataset.read(windows, method.steps, method.encoder.mean, offsets)

    def batches(self, split: str, most: int | None = None) -> Iterator[Windows]:
        """The same shuffled batches every time."""
        rng = np.random.default_rng(0)
        windows = [self.windows[split][index] for index in rng.permutation(len(self.windows[split]))[:most]]
        for start in range(0, len(windows), self.batch_size):
            yield self._read(windows[start : start + self.batch_size], rng)

    def fit_decoder(self, decoder: Any = None) -> None:
        """Fit the method's own decoder, or another, to the encoder as it is."""
        with self._isolated(self.seed, grad=False):
            method = self.method.eval()
            frames = ((method.encode(batch, 0), batch.points[:, 0]) for batch in self.batches("train"))
            method.fit_decoder(frames, decoder)

    @own_settings(grad=True)
    def update(self) -> float:
        """One step of Adam. Returns the batch's loss."""
        epoch, position = divmod(self.step, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.windows["train"]))
        rng = np.random.default_rng([self.seed, 1, self.step])
        batch = self._read(
            [self.windows["train"][i] for i in order[position * self.batch_size :][: self.batch_size]], rng
        )
        done, total, progress = self.step - self.first, self.updates - self.first, self.step / max(1, self.updates - 1)
        schedule = min(1, (done + 1) / (_WARM_UP * total)) * (
            0.51 + 0.49 * math.cos(math.pi * done / max(1, total - 1))
        )
        self.optimizer.param_groups[0]["lr"] = self.learning_rate * schedule
        self.optimizer.zero_grad()
        with self._isolated(int(rng.integers(2**63)), grad=True):
            loss = self.method.train().loss(batch, progress)
            loss.backward()
        gradients = [p.grad for p in self.optimizer.param_groups[0]["params"] if p.grad is not None]
        if torch.stack([gradient.sum() for gradient in gradients]).isfinite().all():
            with without_denormals():
                self.optimizer.step()
        else:
            self.method.dropped += len(batch.points)
        self.step += 1
        return loss.item()

    def validate(self) -> float:
        with self._isolated(0, grad=False):
            results = [(self.method.eval().loss(b, 1.0).item(), len(b.points)) for b in self.batches("validation")]
        losses, sizes = np.array(results).T
        return float(np.average(losses, weights=sizes))

    def calibrate(self) -> None:
        with self._isolated(0, grad=False):
            batches = self.batches("train", _CALIBRATION_FRAMES)
            self.method.encoder.calibrate(torch.cat([self.method.eval().encode(batch, 0) for batch in batches]))

    def _save_checkpoint(self, path: Path, decoder: torch.nn.Module | None) -> None:
        method = self.method
        if any(parameter.requires_grad for parameter in method.encoder.parameters()):
            self.calibrate()
        heads = {
            name: each for name, each in method.state_dict().items() if not name.startswith(("encoder.", "decoder."))
        }
        method.encoder.save(path, decoder=decoder.state_dict() if decoder else None, heads=heads)

    def _go_back_to(self, checkpoint: Path) -> None:
        start_from(self.method, checkpoint)
        self.method.load_state_dict(stored_weights(checkpoint, "heads"), strict=False)  # The first release kept none.

    def _add_decoder(self, checkpoint: Path) -> None:
        """For a method that trains none, so that its latents can be looked at too."""
        self._go_back_to(checkpoint)
        with self._isolated(self.seed, grad=False):
            decoder = self.method.new_decoder().to(self.method.encoder.mean)
        self.fit_decoder(decoder)
        self._save_checkpoint(checkpoint, decoder)

    def _state(self) -> dict[str, Any]:
        counts = {"step": self.step, "first": self.first, "dropped": self.method.dropped}
        weights = {"method": self.method.state_dict(), "optimizer": self.optimizer.state_dict()}
        return counts | weights | {"validation_losses": self.validation_losses}

    @own_settings(grad=True)
    def run(self, folder: Path) -> Path:
        """Train to the end, from wherever the folder's run had got to. A finished one goes on from its checkpoint."""
        checkpoint, progress, method = folder / "encoder.safetensors", runs.Progress(folder), self.method
        if (finished := runs.results(folder)) and finished["updates"] >= self.updates:
            return checkpoint
        if saved := progress.load():
            self.step, self.first, method.dropped = saved["step"], saved.get("first", 0), saved["dropped"]
            method.load_state_dict(saved["method"])
            tensors.restore_optimizer(self.optimizer, saved["optimizer"])
        elif finished:
            self.step, self.first, method.dropped = (
                finished["updates"],
                finished["updates"],
                finished["dropped_windows"],
            )
            self._go_back_to(checkpoint)
        losses = self.validation_losses = (saved or finished or {}).get("validation_losses", [])
        with Reporter(type(method).__name__, self.updates, self.step, folder) as reporter:
            if not losses:
                losses.append(self.validate())
                if method.decoder_is_new and self._fits_first:
                    self.fit_decoder()
            while self.step < self.updates:
                loss = self.update()
                reporter.advance(**{**method.terms, "loss": loss})
                if self.step % self.steps_per_epoch == 0:
                    losses.append(self.validate())
                    reporter.log(validation=losses[-1], dropped=method.dropped)
                    if losses[-1] == min(filter(math.isfinite, losses[1:]), default=None):
                        self._save_checkpoint(checkpoint, method.decoder)
                progress.save_if_due(self._state)
        if not checkpoint.exists():
            raise ValueError(f"The validation loss was never finite, and {method.dropped} windows gave NaN.")
        if not (method.decoder or method.context.paper):
            self._add_decoder(checkpoint)
        progress.finish({"validation_losses": losses, "updates": self.step, "dropped_windows": method.dropped})
        return checkpoint
