"""The study on tasks that vary: what it plans, and what it concludes."""

import csv
import dataclasses
import html
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from support import ROOT, varying

from plasticine_srl_envs import cli
from plasticine_srl_envs.representation import Encoder, shipped
from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.study.conduct import Scope, Study
from plasticine_srl_envs.study.report import intervals, standings
from plasticine_srl_envs.study.report.page import write_report
from plasticine_srl_envs.study.scheduling.sizes import PRESETS
from plasticine_srl_envs.study.scoring import stored

NETWORK = f"{ROOT / 'examples' / 'trainable_encoder.py'}:PointNet"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def planned(folder, tasks=("RandomRope",), sizes=None, **scope):
    return Study(folder, dataclasses.replace(PRESETS["laptop"], **sizes or {}), Scope(tasks=tasks, **scope))


def test_intervals_hold_the_truth_with_only_two_seeds_and_still_find_a_lead():
    rng = np.random.default_rng(0)

    def lead(truth):
        tasks = [truth + rng.normal(0, 0.03, (2, 1)) + rng.normal(0, [[0.1]] * 2, (2, 100)) for _ in range(4)]
        return intervals.mean_of(tasks).verdict

    assert 0.93 < np.mean([lead(0) == "ties" for _ in range(1000)]) < 0.995
    assert np.mean([lead(0.06) == "beats" for _ in range(200)]) > 0.8
    assert np.isnan(intervals.mean_of([rng.random((1, 100))]).low)


def test_every_stored_row_has_both_agents_and_those_that_look_get_the_scores_camera(tmp_path):
    (plan,) = planned(tmp_path).plans
    assert {job.stage for job in plan.jobs.values()} == {"MBPO", "TD3"}
    for policies in plan.curves.values():
        seen = {name: jobs[1].function.args[1].observation for name, jobs in policies.items()}
        assert seen.keys() == stored.TITLES.keys()
        assert {name for name, each in seen.items() if each.sensor != "score"} == {"privileged", "blind"}
        assert seen["slices"].encoder == str(shipped.path("RandomRope", "slices"))
        assert policies["slices"][0].code == files.file_digest(shipped.path("RandomRope", "slices"))


@pytest.mark.parametrize("sizes", [{"ranking_epochs": 2}, {"ranking_windows": 300}, {"ranking_encoder_seeds": 2}])
def test_shipped_encoders_stand_in_only_for_as_much_training_as_they_had(tmp_path, sizes):
    (plan,) = planned(tmp_path, sizes=sizes).plans
    assert {"diffsrl", "supervised", "untrained"} <= plan.scores.keys()
    last = sizes.get("ranking_encoder_seeds", 1) - 1
    assert plan.curves["td3"]["untrained"][1].needs[0].name == f"train-untrained-{last}"
    ours, theirs = (plan.jobs[f"train-{name}-0"].function.keywords["settings"] for name in ("diffsrl", "autoencoder"))
    assert ours == theirs
    assert ours.init.name == "train-start-0"


def test_a_checkpoint_runs_on_its_own_task_and_a_network_is_trained_by_its_method(tmp_path):
    mine = shutil.copy(shipped.path("RandomPush", "cfm"), tmp_path / "my+own.safetensors")

    def study():
        return planned(tmp_path, ("RandomRope", "RandomPush"), methods=(), encoders=(str(mine), f"{NETWORK}+Slices"))

    rope, push = study().plans
    assert [entry.title for entry in push.entries] == ["my+own", "PointNet, by Slices"]
    assert rope.entries == push.entries[1:]
    trained = rope.jobs[f"train-{rope.entries[0].name}-0"].function.keywords
    assert (trained["method"], trained["network"], trained["settings"].epochs) == ("slices", NETWORK, 20)
    assert push.scores.keys() == {entry.name for entry in push.entries}
    shutil.copy(shipped.path("RandomPush", "e2c"), mine)
    assert study().plans[1].entries[0].name != push.entries[0].name


@pytest.mark.parametrize(
    ("scope", "message"),
    [
        ({"encoders": (str(shipped.path("RandomPush", "cfm")),)}, "trained on RandomPush, which is not among --tasks"),
        ({"encoders": ("runs/gone",)}, "there is no runs/gone"),
        ({"encoders": ("pointnet+vae",)}, "Unknown method 'vae'"),
        ({"methods": ("downsample",)}, "downsample a fixed one"),
        ({"targets": (Path("rope.npy"),)}, "for each fixed task, in order: none"),
    ],
)
def test_mistakes_are_named(tmp_path, scope, message):
    with pytest.raises(ValueError, match=message):
        planned(tmp_path, **scope)


def finish(study, levels):
    """With made-up policies, whose progress lies about a level that depends on the entry's title."""
    rng = np.random.default_rng(0)
    for plan in study.plans:
        for entry in plan.entries:
            for job in (job for policies in plan.curves.values() for job in policies[entry.name]):
                progress = rng.normal(levels.get(entry.title, 0.1), 0.05, 100).tolist()
                results = {"progress_by_episode": progress, "success": 0.25, "returns": [0, 1], "random_return": 0}
                files.write_json(job.folder / "results.json", results)


def test_the_report_ranks_what_has_finished_and_keeps_names_as_text(tmp_path):
    mine = shutil.copy(shipped.path("RandomPush", "cfm"), tmp_path / "=<b>.safetensors")
    study = planned(tmp_path, ("RandomRope", "RandomPush"), methods=("cfm", "e2c", "slices"), encoders=(str(mine),))
    finish(study, {"CFM": 0.8, "E2C": 0.8, "Slices": 0.6, "=<b>": 0.7})
    (study.plans[0].curves["td3"]["cfm"][1].folder / "results.json").unlink()
    score, mbpo, td3 = standings.rankings(study.plans)
    assert next(iter(score.standings)) == "slices"
    assert {name: each.beaten_by for name, each in mbpo.standings.items()} == {"cfm": 0, "e2c": 0, "slices": 2}
    assert mbpo.verdict(study.plans[1].entries[0].name).startswith("On RandomPush, =<b> beats Slices; loses to ")
    assert list(td3.standings) == ["e2c", "slices"]
    assert ["CFM", "", "", "", "missing", "0.80, 25%"] in standings.table(td3)
    write_report(tmp_path / "report", study.plans, {}, {"wall": 60})
    page = (tmp_path / "report" / "index.html").read_text("utf-8")
    assert html.escape("=<b> beats Slices") in page
    assert "=<b>" not in page
    rows = list(csv.DictReader((tmp_path / "report" / "ranking.csv").read_text("utf-8").splitlines()))
    assert [row["task"] for row in rows if (row["measure"], row["encoder"]) == ("MBPO", "'=<b>")] == ["RandomPush"]


def test_one_seed_gives_no_rank_and_no_verdict(tmp_path):
    study = planned(tmp_path, sizes={"ranking_policy_seeds": 1}, methods=("cfm", "slices"))
    finish(study, {"CFM": 0.9})
    mbpo = standings.Ranking(study.plans, "mbpo")
    assert [each.beaten_by for each in mbpo.standings.values()] == [None, None]
    assert mbpo.verdicts == ["CFM has no verdict, which takes two seeds of it and of another encoder."]


SHORT = "study --preset quick --ranking-mbpo-updates 1 --ranking-td3-episodes 1 --workers 1 --out study"


@pytest.mark.slow
def test_on_a_task_file_it_trains_every_encoder_and_takes_more_seeds_later(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("own.yaml").write_text(yaml.safe_dump(varying(episode_steps=17), sort_keys=False))
    line = f"{SHORT} --tasks own.yaml --methods controls --encoders {NETWORK}+autoencoder --ranking-windows 150"
    cli.main(shlex.split(f"{line} --ranking-epochs 1"))
    rows = list(csv.DictReader(Path("study/report/ranking.csv").read_text().splitlines()))
    progress = {(row["measure"], row["encoder"]): float(row["progress"]) for row in rows}
    assert len(progress) == 2 * 6
    own = runs.results(Path("study/jobs/own/mbpo-untrained-0"))["progress"]
    assert progress["MBPO", "untrained"] == pytest.approx(own, abs=1e-4)
    assert Encoder.load("study/jobs/own/train-untrained-0").description.method == "untrained"
    capsys.readouterr()
    cli.main(shlex.split(f"{line} --ranking-epochs 1 --ranking-policy-seeds 2 --estimate"))
    assert "12 of 29 jobs to run" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1"):
        cli.main(shlex.split(f"{line} --ranking-epochs 2"))
    assert "ranking_epochs was 1, now 2" in capsys.readouterr().err


@pytest.mark.slow
def test_a_copy_of_a_shipped_checkpoint_gets_its_score_and_its_policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shipped.path("RandomShape", "slices"), "copy.safetensors")
    cli.main(shlex.split(f"{SHORT} --tasks RandomShape --methods slices --encoders copy.safetensors"))
    rows = csv.DictReader(Path("study/report/ranking.csv").read_text().splitlines())
    progress = {(row["measure"], row["encoder"]): float(row["progress"]) for row in rows}
    assert progress["Score", "copy"] == pytest.approx(progress["Score", "Slices"], abs=0.01)
    assert all(progress[agent, "copy"] == progress[agent, "Slices"] for agent in ("MBPO", "TD3"))
