import os
from pathlib import Path

import pytest
import torch

# The tests run a process on each core, so more threads would only wait for each other.
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

import filelock
from support import SMALL

from plasticine_srl_envs.representation import Training, train
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.recipes import Simulation
from plasticine_srl_envs.support import memory

memory.keep_freed()


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all the test processes."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def data(shared_folder):
    """data("Rope") is a real dataset of the least size, collected once. A `large` one is enough to learn from."""

    def get(task="Rope", large=False):
        folder = shared_folder / f"data-{task}{'-large' * large}"
        with filelock.FileLock(f"{folder}.lock"):
            if not (folder / "results.json").exists():
                settings = Collection(windows=400, iterations=15) if large else Collection(windows=150, iterations=5)
                collect(task, folder, settings, Simulation(n_particles=SMALL, device="cpu"))
        return folder

    return get


@pytest.fixture(scope="session")
def checkpoint(shared_folder, data):
    """checkpoint("cfm", "Rope") is that method's encoder after one short epoch, trained once."""

    def get(method="autoencoder", task="Chopsticks", observation="cloud", network=None) -> Path:
        init = get("autoencoder", task, observation, network) if method == "diffsrl" else None
        settings = Training(epochs=1, batch_size=25, observation=observation, n_points=64, horizon=1, init=init)
        folder, dataset = shared_folder / f"{method}-{task}-{observation}-{network}", data(task)
        with filelock.FileLock(f"{folder}.lock"):
            if not (folder / "results.json").exists():
                train(dataset, folder, method, settings, network)
        return folder / "encoder.safetensors"

    return get
