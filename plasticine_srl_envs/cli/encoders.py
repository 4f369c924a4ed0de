"""The verbs that make, measure and export encoders."""

from pathlib import Path
from typing import Annotated

import tyro

from .. import representation
from ..representation import Encoder, Training, exporting
from ..storage import runs
from ..study import collection, evaluation, scoring
from ..study.collection import Collection
from ..study.evaluation import Evaluation
from ..study.recipes import Observation, Simulation
from ..tasks.names import RANDOM_TASKS
from .arguments import Data, Out, Overwrite, Task


def collect(
    task: Task,
    out: Out,
    settings: Collection = Collection(),
    simulation: Simulation = Simulation(),
    overwrite: Overwrite = False,
) -> None:
    """Simulate a dataset for training encoders, from random and purposeful actions."""
    collection.collect(task, out, settings, simulation, overwrite)
    counts = ", ".join(f"{count} {split}" for split, count in (runs.results(out) or {}).items())
    print(f"The dataset is in {out}, with {counts} windows.")
    print(f"Next: plasticine train {out} --out FOLDER")


def train(
    data: Data,
    out: Out,
    method: str = "diffsrl",
    network: str | None = None,
    settings: Training = Training(),
    overwrite: Overwrite = False,
) -> None:
    """Train an encoder on a dataset.

    Args:
        method: diffsrl, autoencoder, cfm, e2c, forward, inverse, slices, supervised, or module:Class for your own.
        network: pointnet, pcn, cnn, mlp, or module:Class of your own torch module. Default: the observation's own.
    """
    checkpoint = representation.train(data, out, method, settings, network, overwrite)
    results = runs.results(out) or {}
    first, *later = results["validation_losses"]
    print(f"Validation loss {first:.4g} at the start, {min(later):.4g} at best.")
    print(f"{results['dropped_windows']} windows were dropped for giving NaN.")
    print(f"The encoder is {checkpoint}. Give it to score, mbpo or td3 as --encoder {out}")


def score(
    task: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="TASK", help=f"{', '.join(RANDOM_TASKS)}.")],
    encoder: str,
    out: Path = Path("runs/score"),
    name: str | None = None,
    network: str | None = None,
    any_task: bool = False,
    overwrite: Overwrite = False,
) -> None:
    """Score an encoder beside the shipped methods and five controls, in about a minute.

    Args:
        encoder: module:Class of a wrapper; a checkpoint or its run folder; or a shipped method's or a control's name.
        out: The folder for the tables and the plot.
        name: Of its row.
        network: module:Class, if the checkpoint holds a network of your own.
        any_task: Allow a checkpoint that was trained on another task.
    """
    print(scoring.score(encoder, task, out, name=name, network=network, any_task=any_task, overwrite=overwrite))
    print(f"\nSee {', '.join(scoring.FILES)} in {out}")


def export(
    encoder: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="ENCODER")],
    out: Path = Path("encoder.onnx"),
    task: str | None = None,
    network: str | None = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an encoder as ONNX, from points (batch, n, 3) to latents.

    Args:
        encoder: A checkpoint or its run folder; or a method's name, for the encoder that ships for --task.
        out: A .onnx file.
        network: pcn, for a shipped PCN; or module:Class, if the checkpoint holds a network of your own.
    """
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"The file's name must end in .onnx, and {out} does not.")
    if (out := out.expanduser()).exists() and not overwrite:
        raise FileExistsError(f"{out} exists; choose another --out, or add --overwrite.")
    exporting.export(Encoder.load(encoder, network, task), out)
    print(f"The encoder is {out}. ONNX Runtime gives the same latents from it.")


def evaluate(
    data: Data, out: Out, observation: Observation, settings: Evaluation = Evaluation(), overwrite: Overwrite = False
) -> None:
    """Measure an encoder as the DiffSRL paper does: rollout Chamfer distance and reward prediction error."""
    r = evaluation.evaluate(data, observation, out, settings, overwrite)
    chamfer = "none" if r["rollout_chamfer"] is None else f"{r['rollout_chamfer']:.4f}"
    print(f"Encoder          {observation.encoder}")
    print(f"Rollout Chamfer  {chamfer}  (resampling level {r['resampling_level']:.4f})")
    print(f"Test windows     {r['windows']}  ({r['diverged_windows']} diverged and are left out)")
    print(f"Reward MSE       {r['reward_mse']:.4f}  (the reward's variance is {r['reward_variance']:.4f})")
    print(f"Latent spread    {r['latent_spread']:.2%} of its size, in about {r['effective_rank']:.1f} directions")
    print("The latent has COLLAPSED." if r["collapsed"] else "The latent has not collapsed.")
    print(f"See {out / 'rollouts.png'}")
