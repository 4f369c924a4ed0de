"""Does DiffSRL gain on an autoencoder at another rate, with another loss, or from a poorer start?

    python benchmarks/diffsrl_checks.py

It uses the paper's preset on Rope at 1,024 particles, and never the test split. It resumes from runs/ship. Jobs that
benchmarks/results/diffsrl-checks.json records are not repeated, so delete it to run all anew.
"""

from functools import partial

from common import HERE, publish, record, restore, run_jobs, table
from shipped_encoders import folder, job

from plasticine_srl_envs.agents.chain import unwrap
from plasticine_srl_envs.representation import Training, methods, train
from plasticine_srl_envs.representation.building import build_method
from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.storage.datasets import Dataset
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.evaluation import rollout_metrics, some_windows
from plasticine_srl_envs.study.recipes import Recipe, Simulation

RESULTS = HERE / "results" / "diffsrl-checks.json"
DATA, RATE = "paper-data", 1e-4
#: The split and the steps simulated.
COLUMNS = {"Training windows": ("train", 7), "Validation": ("validation", 7), "Its first step": ("validation", 1)}


class RolloutOnly(methods.DiffSRL):
    def beta(self, progress):
        return 0.0


class NoRegression(methods.AutoEncoder):
    """Its decoder learns from the Chamfer distance alone, as the paper's does."""

    def fit_decoder(self, frames, decoder=None):
        pass


PAIR = (methods.AutoEncoder, methods.DiffSRL)
#: How each start is trained on: the method and its rate.
ONWARD = {
    "Regression": [*((method, rate) for rate in (1e-5, 1e-4) for method in PAIR), (RolloutOnly, 1e-4)],
    "Chamfer alone": [(method, 1e-4) for method in PAIR],
}


def training(task, name, method, *needs, **settings):
    function = partial(train, folder(task, DATA), method=method, settings=Training(preset="paper", **settings))
    return job(task, name, function, DATA, *needs)


def measure(task, name, out):
    dataset, found = Dataset(folder(task, DATA)), {}
    method = build_method(dataset, methods.AutoEncoder, Training(init=folder(task, name)))
    (chain,) = unwrap(Recipe.of_run(dataset.folder, "auto").make())
    for title, (split, steps) in COLUMNS.items():
        found[title] = rollout_metrics(dataset, some_windows(dataset, split, 7, 200), chain, method, steps, out)
    files.write_json(out / "results.json", found)


def checks(task):
    """Each row's two labels, and the name and the job of its training."""
    starts = [
        ("Regression", "regressed", training(task, "regressed", "autoencoder", epochs=3, learning_rate=RATE)),
        ("Chamfer alone", "plain", training(task, "plain", NoRegression, epochs=3, learning_rate=RATE)),
    ]
    for label, init, first in starts:
        yield label, "Nothing more", init, first
        for method, rate in ONWARD[label]:
            name = f"{init}-{method.__name__.lower()}-{rate:g}"
            settings = {"init": first.folder, "epochs": 1, "batch_size": 8, "learning_rate": rate}
            title = "DiffSRL with β = 0" if method is RolloutOnly else method.__name__
            title += f" at {rate:.0e}".replace("e-0", "e-")
            yield label, title, name, training(task, name, method, init, **settings)


if __name__ == "__main__":
    task, rows = "Rope", []
    sizes = {"settings": Collection(windows=4800), "simulation": Simulation(n_particles=1024)}
    every = [job(task, DATA, partial(collect, task, **sizes))]
    for *labels, name, trained in checks(task):
        every += [trained, job(task, f"{name}-check", partial(measure, task, name), DATA, name)]
        rows.append((labels, every[-1]))
    restore(RESULTS, every)
    run_jobs(every)
    record(RESULTS, every)
    found = [(labels, runs.results(check.folder)) for labels, check in rows]
    cells = [[*labels, *(f"{results[title]['rollout_chamfer']:.4f}" for title in COLUMNS)] for labels, results in found]
    publish("results.md", "checks", table(["The decoder's start", "Then", *COLUMNS], cells))
