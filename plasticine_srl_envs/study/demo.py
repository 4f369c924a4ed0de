"""The whole pipeline at a small size."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

from ..representation import Training, methods, train
from ..storage import runs
from ..support import devices, footprints, limits, memory
from ..tasks import files as task_files
from . import policies, scoring
from .collection import Collection, collect
from .recipes import Env, Observation, Recipe, Simulation

_WINDOWS = 2000
#: The folders that `overwrite` clears. A demo of the first release has "td3".
_STAGES = ("data", "diffsrl", "mbpo", "score", "td3")
#: Of a task that does not vary, which would otherwise have thousands.
_PARTICLES = 1000


class Demonstration(NamedTuple):
    """The policy's results, and the encoder's score as text if the task has one."""

    policy: dict[str, Any]
    score: str | None


def demo(
    task: str,
    out: Path,
    n_particles: int | None = None,
    length: float = 1.0,
    overwrite: bool = False,
    device: str = "cpu",
) -> Demonstration:
    """Collect, train DiffSRL, train MBPO on its latent, and score it. `length` scales all but the score."""
    n = min(_PARTICLES, task_files.load(task).scene(1).n_particles) if n_particles is None else n_particles
    simulation = Simulation(n_particles=limits.count("n_particles", n, limits.PARTICLES), device=device)
    recipe = Recipe(task, Env(**dataclasses.asdict(simulation)))

    def need(n: int) -> float:
        """Of the stage that needs most."""
        return footprints.training(n, _WINDOWS, methods.DiffSRL.batch_size, 0, False, Training.horizon)

    memory.require("The demo", "n_particles", n, need, devices.resolve(device))
    recipe.make()  # A mistake is found before anything is removed.
    folders = [out.resolve() / name for name in _STAGES]
    in_stages = [path for path in recipe.sources if path and any(map(path.resolve().is_relative_to, folders))]
    # The stages are parts of one run, so that `overwrite` removes them once, and not each time that it is resumed.
    with runs.open_run(out, "demo", {}, overwrite, in_stages, shared=True):
        results = _stages(recipe, simulation, out, length)
        runs.settle(out)
    return results


def _stages(recipe: Recipe, simulation: Simulation, out: Path, length: float) -> Demonstration:
    def scaled(count: int) -> int:
        return max(1, round(count * length))

    file = task_files.load(recipe.task)
    varies = file.variant(1).varies
    collection = Collection(windows=scaled(_WINDOWS if varies else 700), iterations=max(5, scaled(15)))
    data = collect(recipe.task, out / "data", collection, simulation)
    training = Training(pretraining_epochs=scaled(50), epochs=scaled(1), device=simulation.device)
    checkpoint = train(data, out / "diffsrl", "diffsrl", training)
    recipe = Recipe(recipe.task, recipe.env, Observation(encoder=str(checkpoint)))
    policy = policies.learn("mbpo", recipe, out / "mbpo", scaled(300 if varies else 60), {"seed": 0})
    return Demonstration(policy, _score(recipe, out / "score") if scoring.has_rows(file) else None)


def _score(recipe: Recipe, out: Path) -> str:
    assert recipe.observation
    with recipe.open_run(out, "score", {}, False, outputs=scoring.FILES):
        if not runs.results(out):
            found = scoring.score(recipe.observation.encoder, recipe.task, out, name="Demo", overwrite=True)
            runs.Progress(out).finish({"control": found.control, "text": str(found)})
        return (runs.results(out) or {})["text"]
