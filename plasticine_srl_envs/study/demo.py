"""The whole pipeline at a small size."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from ..representation import Training, methods, train
from ..representation.arithmetic import has_bfloat16
from ..storage import runs
from ..support import devices, footprints, limits, memory
from . import pictures, policies
from .collection import Collection, collect
from .recipes import Env, Observation, Recipe, Simulation

_WINDOWS = 700


def demo(
    task: str, out: Path, n_particles: int = 1000, length: float = 1.0, overwrite: bool = False, device: str = "cpu"
) -> dict[str, Any]:
    """Collect, train DiffSRL, then train MBPO and TD3 on its latent. `length` scales every stage."""
    simulation = Simulation(n_particles=n_particles, device=device)
    recipe = Recipe(task, Env(**dataclasses.asdict(simulation)))
    _check_memory(limits.count("n_particles", n_particles, limits.PARTICLES), devices.resolve(device))
    recipe.make()  # A mistake is found before anything is removed.
    in_stages = [path for path in recipe.sources if path and any(map(path.resolve().is_relative_to, _folders(out)))]
    # The stages are parts of one run, so that `overwrite` removes them once, and not each time that it is resumed.
    with runs.open_run(out, "demo", {}, overwrite, in_stages, outputs=["curve.png"], shared=True):
        results = _stages(recipe, simulation, out, length)
        runs.settle(out)
    return results


def _folders(out: Path) -> list[Path]:
    return [out.resolve() / name for name in ("data", "diffsrl", "mbpo", "td3")]


def _check_memory(n: int, device: torch.device) -> None:
    def need(n: int) -> float:
        """Of the stage that needs most."""
        return footprints.training(n, _WINDOWS, methods.AutoEncoder.batch_size, 1, has_bfloat16(device))

    memory.require("The demo", "n_particles", n, need, device)


def _stages(recipe: Recipe, simulation: Simulation, out: Path, length: float) -> dict[str, Any]:
    def scaled(count: int) -> int:
        return max(1, round(count * length))

    collection = Collection(windows=scaled(_WINDOWS), iterations=max(5, scaled(15)))
    data = collect(recipe.task, out / "data", collection, simulation)
    training = Training(pretraining_epochs=scaled(3), epochs=scaled(1), device=simulation.device)
    checkpoint = train(data, out / "diffsrl", "diffsrl", training)
    recipe = Recipe(recipe.task, recipe.env, Observation(encoder=str(checkpoint)))
    td3 = {"seed": 0, "episodes": scaled(40), "random_steps": scaled(1000)}
    results = {
        "MBPO": policies.learn("mbpo", recipe, out / "mbpo", scaled(60), {"seed": 0}),
        "TD3": policies.learn("td3", recipe, out / "td3", td3["episodes"], td3),
    }
    curves = {name: result["returns"] for name, result in results.items()}
    pictures.write_curves(out / "curve.png", "Policies on a DiffSRL latent", curves, results["MBPO"]["random_return"])
    return results
