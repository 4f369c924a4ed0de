"""What users stored with a release opens whole, and gives the numbers that it gave then. These tests stay for good."""

import csv
import importlib
import json
import sys
import tarfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import TD3

from plasticine_srl_envs import cli
from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.representation import Encoder, arithmetic, shipped
from plasticine_srl_envs.representation.encoder import decoder_weights
from plasticine_srl_envs.representation.networks import PointDecoder
from plasticine_srl_envs.storage.datasets import Dataset
from plasticine_srl_envs.study.recipes import Observation, Recipe
from plasticine_srl_envs.study.scheduling.sizes import preset_for
from plasticine_srl_envs.wrappers import CameraObservation, DownsampleObservation, LearnedObservation

#: Float32 rounds differently on another processor. A return sums 50 rewards, so it has 50 times the room.
ROUNDING = 2e-6


@pytest.fixture
def numbers(tmp_path, monkeypatch):
    """Unpacks the files into the current folder."""
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(arithmetic, "has_bfloat16", lambda device: False)
    yield json.loads(Path("numbers.json").read_text())
    sys.modules.pop("released_classes", None)


def make():
    return gym.make("Plasticine-v0", task="nudge.yaml", n_particles=16)


def results(folder):
    return json.loads(Path(folder, "results.json").read_text())


def run(command, out):
    cli.main([*command.split(), "--out", out])


def test_the_task_file(numbers):
    env = make()
    assert np.array_equal(env.reset()[0]["points"], numbers["task"]["start"])
    rewards = [env.step([-0.3, 0, -0.5, 0.3, 0, -0.5])[1] for _ in range(10)]
    assert rewards == pytest.approx(numbers["task"]["rewards"], abs=ROUNDING)


def test_the_dataset(numbers):
    dataset = Dataset("data")
    for split, expected in numbers["dataset"].items():
        batch = dataset.read(dataset.windows(split), 7, torch.zeros(()))
        start = [getattr(batch.start, name) for name in ("points", "velocities", "affine", "strain", "tools")]
        arrays = [batch.points, batch.tools, batch.actions, batch.losses, *start]
        for array, (shape, total) in zip(arrays, expected, strict=True):
            assert list(array.shape) == shape
            assert array.double().abs().sum().item() == pytest.approx(total, rel=1e-12)


def test_the_encoders_and_the_decoder(numbers):
    importlib.import_module("released_classes")
    points = torch.tensor(np.random.default_rng(0).uniform([0.46, 0, 0.46], [0.54, 0.05, 0.54], (1, 40, 3))).float()
    for name, latent in numbers["latents"].items():
        assert Encoder.load(name).encode(points[0]) == pytest.approx(latent, abs=ROUNDING)
    encoder, decoder = Encoder.load("autoencoder"), PointDecoder(1024, torch.zeros(16, 3))
    decoder.load_state_dict(decoder_weights("autoencoder"))
    decoded = encoder.denormalize(decoder(encoder.features(points)))[0].detach()
    assert np.abs(decoded.numpy() - numbers["decoded"]).max() < ROUNDING


@pytest.mark.parametrize("name", ["mbpo", "td3", "trajectory"])
def test_each_agents_policy(numbers, name):
    reduced = importlib.import_module("released_classes").Reduced
    kind, env = {
        "mbpo": (MBPO, reduced(CameraObservation(make(), n_points=8), how="amax")),
        "td3": (TD3Agent, DownsampleObservation(make(), 2)),
        "trajectory": (TrajectoryOptimizer, LearnedObservation(make(), "autoencoder")),
    }[name]
    agent, expected = kind.load(f"{name}.safetensors", env), numbers["policies"][name]
    assert agent.returns == expected["returns"]
    observation, state, total = env.reset(seed=0)[0], None, 0
    for _ in range(50):
        action, state = agent.predict(observation, state)
        observation, reward, *_ = env.step(action)
        total += reward
    assert total == pytest.approx(expected["played"], abs=50 * ROUNDING)


@pytest.mark.parametrize("name", ["data", "autoencoder", "own-network", "mbpo", "td3", "optimize"])
def test_a_finished_run_is_still_finished(numbers, name):
    stored = {path: path.read_bytes() for path in Path(name).rglob("*") if path.is_file()}
    run(numbers["commands"][name], name)
    assert {path: path.read_bytes() for path in stored} == stored


@pytest.mark.parametrize("name", ["mbpo", "td3", "optimize"])
def test_a_finished_run_plays(numbers, name, capsys):
    Path("nudge.yaml").unlink()
    run(f"play {name}", "again.gif")
    assert f"Return {results(name)['return']:.1f}," in capsys.readouterr().out


def test_stable_baselines3_loads_its_zip(numbers):
    assert TD3.load("td3/td3.zip").num_timesteps == 100


@pytest.mark.parametrize("name", ["unfinished-mbpo", "unfinished-td3", "unfinished-train"])
def test_an_unfinished_run_goes_on(numbers, name):
    run(numbers["commands"][name], name)
    key = "validation_losses" if name == "unfinished-train" else "returns"
    assert results(name)[key] == pytest.approx(numbers["resumed"][name][key], abs=50 * ROUNDING)


def test_the_study_has_nothing_left_to_run_and_reports_the_same(numbers, capsys):
    def table():
        (row,) = csv.DictReader(Path("study/report/table.csv").read_text().splitlines())
        return row

    before = table()
    run(numbers["commands"]["study"], "study")
    assert "0 of 4 jobs to run" in capsys.readouterr().out
    assert before.items() <= table().items()


def test_a_run_of_a_shipped_encoder_still_finds_the_pcn_by_its_name(numbers):
    def checkpoint(folder):
        return Recipe("Rope", observation=Observation(encoder="diffsrl")).as_run_in(Path(folder)).make().checkpoint

    assert checkpoint("mbpo") == shipped.path("Rope", "diffsrl", "pcn")
    assert checkpoint("new") == shipped.path("Rope", "diffsrl")


def test_a_study_goes_on_with_what_its_preset_meant(numbers):
    assert preset_for(Path("study"), "laptop", overwrite=False).of_paper == {
        **{"n_particles": 2048, "windows": 1800, "iterations": 20, "epochs": 3, "diffsrl_epochs": 1},
        **{"decoder_epochs": 1, "test_windows": 150, "encoder_seeds": 3, "policy_seeds": 3, "ablation_seeds": 1},
        **{"mbpo_episodes": 60, "td3_episodes": 200, "td3_random_steps": 2500, "horizons": (1, 3, 5, 7, 10)},
    }
    assert preset_for(Path("study"), "laptop", overwrite=True) == preset_for(Path("new"), "laptop", overwrite=False)
