"""The whole pipeline at a small size."""

from pathlib import Path
from typing import Any

from ..representation import Training, train
from . import pictures, policies
from .collection import Collection, collect
from .recipes import Env, Observation, Recipe, Simulation


def demo(task: str, out: Path, n_particles: int = 1000, length: float = 1.0, overwrite: bool = False) -> dict[str, Any]:
    """Collect, train DiffSRL, then train MBPO and TD3 on its latent. `length` scales every stage."""

    def scaled(count: int) -> int:
        return max(1, round(count * length))

    collection = Collection(windows=scaled(700), iterations=max(5, scaled(15)))
    data = collect(task, out / "data", collection, Simulation(n_particles=n_particles), overwrite)
    training = Training(pretraining_epochs=scaled(3), epochs=scaled(1))
    checkpoint = train(data, out / "diffsrl", "diffsrl", training, overwrite=overwrite)
    recipe = Recipe(task, Env(n_particles=n_particles), Observation(encoder=str(checkpoint)))
    td3 = {"seed": 0, "episodes": scaled(40), "random_steps": scaled(1000)}
    results = {
        "MBPO": policies.learn("mbpo", recipe, out / "mbpo", scaled(60), {"seed": 0}, overwrite=overwrite),
        "TD3": policies.learn("td3", recipe, out / "td3", td3["episodes"], td3, overwrite=overwrite),
    }
    curves = {name: result["returns"] for name, result in results.items()}
    pictures.write_curves(out / "curve.png", "Policies on a DiffSRL latent", curves, results["MBPO"]["random_return"])
    return results
