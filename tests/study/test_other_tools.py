"""Minari and RL Zoo, with the real packages."""

import re
import subprocess
import sys

import h5py
import minari
import numpy as np
import pytest
import yaml
from support import SQUEEZE, Moments, lump, own, varying

from plasticine_srl_envs import cli, to_minari
from plasticine_srl_envs.agents import MBPO, TD3Agent
from plasticine_srl_envs.agents.algorithms import ALGORITHMS
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.wrappers import CentroidObservation


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)


def assert_the_recovered_env_repeats(dataset):
    env = dataset.recover_environment()
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(dataset.episode_indices), strict=True):
        env.reset(seed=int(about["seed"]))
        seen, rewards, terminated, truncated, infos = zip(*map(env.step, episode.actions), strict=True)
        assert np.array_equal(episode.rewards, rewards)
        assert (tuple(episode.terminations), tuple(episode.truncations)) == (terminated, truncated)
        assert episode.infos["progress"][-1] == infos[-1]["progress"]
        if isinstance(seen[0], dict):
            assert all(np.array_equal(episode.observations[key][-1], each) for key, each in seen[-1].items())
        else:
            assert np.array_equal(episode.observations[1:], seen)


@pytest.mark.parametrize("clouds", [False, True])
@pytest.mark.parametrize("policy", [lambda env: None, lambda env: lambda _: SQUEEZE, lambda env: MBPO(env, seed=0)])
def test_any_policys_episodes_load_back(policy, clouds):
    env = CentroidObservation(own(varying()))
    to_minari("mine/lump-v0", env, policy(env), 2, seed=7, noise=0.3, clouds=clouds)
    dataset = minari.load_dataset("mine/lump-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 16)
    assert dataset.observation_space == (env.unwrapped if clouds else env).observation_space
    assert_the_recovered_env_repeats(dataset)


@pytest.mark.slow
@pytest.mark.parametrize("task", [lump(episode_steps=20), varying()], ids=["fixed", "varying"])
def test_a_collection_exports_the_very_clouds_that_it_holds(task, tmp_path, monkeypatch):
    (tmp_path / "lump.yaml").write_text(yaml.safe_dump(task | {"version": 1, "name": "Lump"}))
    cli.main(["collect", "lump.yaml", "--windows", "150", "--iterations", "5", "--out", "data"])
    cli.main(["minari", "data", "lump-v0", "--episodes", "4"])
    monkeypatch.chdir(tmp_path / "minari")
    dataset, stored = minari.load_dataset("lump-v0"), set()
    for path in (tmp_path / "data").glob("*.h5"):
        with h5py.File(path) as file:
            stored |= {each["points"][()].tobytes() for each in file.values()}
    assert len({each.observations["points"].tobytes() for each in dataset} & stored) == 4
    assert_the_recovered_env_repeats(dataset)


def test_nothing_is_replaced_and_no_part_of_a_dataset_is_left():
    env, calls = Moments(own(lump())), iter(range(12))

    def interrupted(_):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return SQUEEZE

    with pytest.raises(KeyboardInterrupt):
        to_minari("lump-v0", env, interrupted, 2)
    assert to_minari("lump-v0", env, lambda _: SQUEEZE).total_episodes == 1
    with pytest.raises(FileExistsError, match="later version"):
        to_minari("lump-v0", env)
    with pytest.raises(ValueError, match="A Minari id is like"):
        to_minari("../lump", env)
    assert minari.load_dataset("lump-v0").total_episodes == 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["td3", "sac", "ppo"])
def test_rl_zoo_trains_and_reports_success_and_the_envs_return(algorithm, tmp_path):
    def zoo(verb, more):
        common = f"--algo {algorithm} --env PlasticineRandomPush-v0 --gym-packages plasticine_srl_envs -f logs"
        command = [sys.executable, "-m", f"rl_zoo3.{verb}", *common.split(), *more.split()]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    configuration = f"--conf-file plasticine_srl_envs.zoo.{algorithm}"
    assert "Success rate" in zoo("train", f"{configuration} -n 3300 --eval-freq 3000 --eval-episodes 2")
    printed = zoo("enjoy", "--no-render -n 25 --reward-log played")
    assert "Success rate" in printed
    monitored = float((tmp_path / "played" / "0.monitor.csv").read_text().splitlines()[2].split(",")[0])
    assert float(re.search(r"Mean reward: (\S+)", printed)[1]) == pytest.approx(monitored, abs=0.006)


@pytest.mark.parametrize("algorithm", ["sac", "ppo"])
def test_the_verb_keeps_a_policy_that_goes_on_and_its_best_and_both_export(algorithm, tmp_path, capsys):
    (tmp_path / "lump.yaml").write_text(yaml.safe_dump(lump(), sort_keys=False))
    more = ["--random-steps", "4"] * (algorithm == "sac")
    cli.main(
        [
            "td3",
            "lump.yaml",
            "--algorithm",
            algorithm,
            "--encoder",
            "centroid",
            "--episodes",
            "3",
            *more,
            "--out",
            "run",
        ]
    )
    results = runs.results(tmp_path / "run")
    assert results["best"]["return"] >= results["return"] - 1e-5
    cli.main(["play", "run", "--best"])
    assert f"Return {results['best']['return']:.1f}," in capsys.readouterr().out
    cli.main(["minari", "run", "lump-v0"])
    assert minari.load_dataset("lump-v0")[0].rewards.sum() == pytest.approx(results["return"], abs=1e-6)
    env = CentroidObservation(own("lump.yaml"))
    stock = ALGORITHMS[algorithm].load(f"run/{algorithm}.zip")
    assert to_minari("lump-v1", env, stock)[0].rewards.sum() == pytest.approx(results["return"], abs=1e-5)
    assert TD3Agent.load("run/policy.safetensors", env).learn(1).returns[:3] == results["returns"]
