"""The verbs on a task whose start, goal and material are drawn for each episode."""

from pathlib import Path

import pytest
import torch
import yaml
from support import varying

from plasticine_srl_envs import cli
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.storage.datasets import SPLITS, Dataset
from plasticine_srl_envs.study import policies
from plasticine_srl_envs.tasks.task import Task


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("varying")
    for name, steps in {"long": 17, "short": 3}.items():
        (path / f"{name}.yaml").write_text(yaml.safe_dump(varying(episode_steps=steps), sort_keys=False))
    return path


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line):
        cli.main(line.split())
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    "line",
    [
        pytest.param("mbpo --encoder keypoints --batch 2", marks=pytest.mark.slow),
        pytest.param("mbpo --encoder blind --envs 2", marks=pytest.mark.slow),
        "mbpo --encoder downsample --sensor score --batch 2",
        "td3 --encoder centroid --random-steps 4",
    ],
)
def test_a_policy_is_scored_on_the_test_episodes_and_plays_any_of_them(run, line):
    out = Path(line.split()[2])
    printed = run(f"{line} short.yaml --episodes 2 --out {out}")
    outcome = policies.rebuild(out)[1].evaluate()
    assert f"Progress {outcome.progress:.2f} and success {outcome.success:.0%}, over 100 test episodes." in printed
    assert runs.results(out)["progress"] == outcome.progress
    played = run(f"play {out} --episode 7 --out {out}.gif")
    assert f"Return {outcome.returns[7]:.1f}, progress {outcome.infos['progress'][7]:.2f}." in played


def test_optimize_plans_for_the_episode_of_its_seed_and_plays_that(run):
    run("optimize long.yaml --episodes 5 --seed 4 --out plan")
    results = runs.results(Path("plan"))
    assert results["return"] == pytest.approx(max(results["returns"]), abs=1e-7)
    assert f"progress {results['progress']:.2f}." in run("play plan --out plan.gif")


@pytest.mark.slow
def test_a_dataset_keeps_each_episodes_material_and_trains_an_encoder_for_a_policy(run):
    run("collect long.yaml --windows 150 --iterations 5 --out data")
    dataset, simulator = Dataset("data"), Task("long.yaml").simulator
    batch = dataset.read(dataset.windows("test"), 1, torch.zeros(()))
    assert len(batch.start.material.unique(dim=0)) > 1
    starts = [dataset.read(own, 0, batch.points, [-each.step for each in own]) for own in map(dataset.windows, SPLITS)]
    assert len(torch.cat([each.points for each in starts]).unique(dim=0)) == 75  # Each episode has its own, twice.
    assert torch.equal(simulator.step(batch.start, batch.actions[:, 0]).points, batch.points[:, 1])
    run("train data --pretraining-epochs 1 --epochs 1 --horizon 1 --out encoder")
    assert "(0 diverged" in run("evaluate data --encoder encoder --windows 2 --horizon 2 --out metrics")
    assert "over 100 test episodes" in run("mbpo long.yaml --encoder encoder --episodes 1 --batch 2 --out learned")
    with pytest.raises(SystemExit, match="1"):
        run("evaluate data --encoder keypoints --out privileged")
