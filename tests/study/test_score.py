"""The score: that it is fair to any latent, says what it measured, and ranks encoders whose order is known."""

import dataclasses
import itertools
import json
import re

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from support import Moments, like, make

from plasticine_srl_envs import cli, score
from plasticine_srl_envs.study.scoring import Score, control, directions, measuring, readouts, stored
from plasticine_srl_envs.study.scoring.rows import Estimate
from plasticine_srl_envs.study.scoring.subject import Subject
from plasticine_srl_envs.tasks.names import RANDOM_TASKS
from plasticine_srl_envs.wrappers import KeypointObservation, LatentObservation


class InNumpy(LatentObservation):
    def encode(self, points):
        return np.concatenate([points.numpy().mean(1), points.numpy().std(1, ddof=1)], 1)


class Plain(gym.ObservationWrapper):
    def observation(self, observation):
        points = observation["points"]
        return np.concatenate([observation["tools"], points.mean(0), points.std(0, ddof=1), observation["goal"][0]])


class Stretched(Moments):
    def encode(self, points):
        return torch.nn.functional.pad(-1000 * super().encode(points), (3, 200))


@pytest.mark.parametrize("task", RANDOM_TASKS)
def test_the_stored_rows_rank_encoders_whose_order_is_known(task):
    rows = stored.rows(task)
    assert rows.keys() == stored.TITLES.keys()
    for better, worse in itertools.pairwise(["privileged", "supervised", "untrained", "blind"]):
        assert rows[better].control.low > rows[worse].control.high
    assert rows["supervised"].success.mean() - rows["untrained"].success.mean() >= 0.2
    assert rows["diffsrl"].control.low > rows["untrained"].control.high


def test_a_student_gets_the_same_from_a_latent_in_other_units_or_with_padding():
    latents = like(torch.zeros(500, 40)).exp() @ like(torch.zeros(40, 40), 1)
    changed = torch.cat([torch.zeros(500, 600), latents * -torch.logspace(-6, 6, 40), torch.full((500, 2), 0.1)], 1)
    own, other = (directions.Directions(each)(each) for each in (latents, changed))
    assert own.shape == (500, 16)
    assert (own - other).abs().max() < 1e-4 * own.abs().max()
    narrow = directions.Directions(latents[:, :2].repeat(1, 5))(latents[:, :2].repeat(1, 5))
    assert (narrow.abs().amax(0) > 0).tolist() == [True] * 2 + [False] * 14
    assert not directions.Directions(latents[:, :0])(latents[:, :0]).any()


def test_a_read_out_finds_a_linear_map_and_does_not_fit_noise():
    inputs, noise = like(torch.zeros(400, 6)), like(torch.zeros(400, 280), 1)
    outputs = (inputs @ like(torch.zeros(6, 3), 2)).double()

    def error(inputs):
        return (readouts.ridge(inputs[:300], outputs[:300])(inputs[300:]) - outputs[300:]).std() / outputs.std()

    assert error(inputs) < 1e-4
    assert 0.9 < error(noise) < 1.1


def test_an_interval_covers_both_seeds_and_episodes():
    rng = np.random.default_rng(0)
    episodes = np.tile(rng.standard_normal(100), (3, 1))
    mean, low, high = Estimate.of(episodes)
    assert (mean - low, high - mean) == pytest.approx([1.96 * episodes.std() / 10] * 2, rel=0.1)
    assert Estimate.of(np.repeat([[0.0], [1], [2]], 100, 1)) == (1, 0, 2)


def test_the_verdict_is_paired_and_a_name_stays_text(tmp_path):
    rows = stored.rows("RandomRope")
    base, wobble = rows["diffsrl"], np.resize([0.01, -0.01], (3, 100))
    changes = {"diffsrl": 0.001, "autoencoder": wobble, "blind": -0.001}  # All far less than an interval's width.
    others = {name: dataclasses.replace(rows[name], progress=base.progress + by) for name, by in changes.items()}
    found = Score("RandomRope", dataclasses.replace(base, name=r"a|b_$\x$ <i>&[c](d)"), others)
    assert found.verdict.endswith("beats blind; ties AutoEncoder; loses to DiffSRL.")
    found.save(tmp_path)
    assert r"a\|b\_$\\x$ \<i\>\&\[c](d) (this run)" in (tmp_path / "score.md").read_text()
    assert r"b\_\$\textbackslash x\$" in (tmp_path / "score.tex").read_text()
    with pytest.raises(FileExistsError, match=r"score\.json exists"):
        found.save(tmp_path)


def test_every_kind_of_wrapper_gives_its_latent_and_nothing_else():
    env = make("RandomRope")
    task = env.unwrapped.task
    state = task.reset(3, generator=0)
    wanted = Subject(Moments, env)(task.observe(state), state)
    for wrap in (InNumpy, Plain, lambda env: gym.wrappers.TransformObservation(Moments(env), np.copy, None)):
        for found, own in zip(Subject(wrap, env)(task.observe(state), state), wanted, strict=True):
            assert torch.allclose(found[:, (found != found[0]).any(0)], own, atol=1e-6)
    assert Subject(KeypointObservation, env).is_privileged


def test_what_cannot_be_scored_is_named(tmp_path):
    class Broken(LatentObservation):
        def encode(self, points):
            return points.mean(1) / 0

    class Mixing(LatentObservation):
        def encode(self, points):
            return points.mean(1) - points.mean((0, 1))

    for wrapper, task, message in [
        (Mixing, "RandomRope", "depends on the other clouds"),
        (Moments, "Rope", "scored on RandomRope.*not on Rope"),
        (Moments(make()), "RandomRope", "already built"),
        (lambda env: Moments(make("RandomRope")), "RandomRope", "must wrap the env that it is given"),
        (lambda env: gym.wrappers.FrameStackObservation(Moments(env), 2), "RandomRope", "FrameStack.*cannot be scored"),
        (stored.source("cfm", "RandomPush"), "RandomRope", "trained on RandomPush"),
        (Broken, "RandomRope", "NaN or infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            score(wrapper, task, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_command_prints_and_writes_one_result(tmp_path, monkeypatch, capsys):
    for module, name, value in [(measuring, "BATCHES", 1), (measuring, "BATCH", 12), (control, "_UPDATES", 60)]:
        monkeypatch.setattr(module, name, value)
    cli.main(["score", "RandomRope", "--encoder", "privileged", "--out", str(tmp_path)])
    printed, written = capsys.readouterr().out, json.loads((tmp_path / "score.json").read_text())
    assert re.search(rf"privileged \(this run\) +{written['control']:.3f}", printed)
    assert written["verdict"] in printed
    assert written["control_interval"][0] < written["control"] < written["control_interval"][1]
    assert "privileged" in written["loses to"]  # Twelve episodes are too few to learn from.
    assert written["row"]["errors"]["keypoints"][0] < 1e-4
    assert imageio.imread(tmp_path / "score.png").std() > 5


@pytest.mark.slow
@pytest.mark.parametrize(("task", "name"), [("RandomPush", "diffsrl"), ("RandomShape", "untrained")])
def test_a_stored_row_is_what_the_score_gives_now(task, name):
    found = score(name, task)
    assert found.control == pytest.approx(found.others[name].control.mean, abs=0.005)
    for key, error in found.row.errors.items():
        assert error.mean == pytest.approx(found.others[name].errors[key].mean, rel=0.03)


@pytest.mark.slow
def test_rescaling_and_padding_do_not_move_a_score():
    own, other = score(Moments), score(Stretched)
    assert other.control == pytest.approx(own.control, abs=0.002)
    assert {key: each.mean for key, each in other.row.errors.items()} == pytest.approx(
        {key: each.mean for key, each in own.row.errors.items()}, rel=1e-3
    )
    assert "blind" in own.standings["beats"]
    assert "supervised" in own.standings["loses to"]
