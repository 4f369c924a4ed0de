"""Every verb, as a user runs it."""

import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import imageio.v3 as imageio
import pytest
import torch
from stable_baselines3 import TD3
from support import ROOT, SMALL, like, small_frames

from plasticine_srl_envs import cli
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.study import demo, evaluation, playing, policies
from plasticine_srl_envs.study.recipes import Env, Recipe


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(line, *more):
        cli.main([*line.split(), *map(str, more)])
        return capsys.readouterr().out

    return run


@pytest.fixture
def fails(run, capsys):
    def fails(line, *more):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="1"):
            run(line, *more)
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return fails


@pytest.mark.slow
def test_the_demo_runs_on_a_task_file_and_its_runs_play_from_their_folders_alone(run, fails, tmp_path):
    source = small_frames(tmp_path)
    printed = re.search(r"Return (\S+);", run("demo --length 0.05 --n-particles 64 --out demo", source))[1]
    run("td3 --episodes 2 --random-steps 50 --n-particles 64 --encoder demo/diffsrl --out td3", source)
    assert imageio.imread("demo/mbpo/episode.gif").shape[1:] == (48, 48, 3)
    assert imageio.imread("demo/mbpo/curve.png").std() > 5
    assert TD3.load("td3/td3.zip").num_timesteps == 100
    shutil.move("demo/mbpo", "mbpo")
    shutil.rmtree("demo")
    source.unlink()
    assert f"Return {printed}," in run("play mbpo --out a.mp4 --azimuth 90")
    assert f"Return {runs.results(tmp_path / 'td3')['return']:.1f}," in run("play td3 --out b.gif")
    assert imageio.imread("a.mp4").shape == (51, 48, 48, 3)
    assert imageio.imread("a.png").shape == (48, 6 * 48, 3)
    assert "b.gif exists" in fails("play td3 --out b.gif")


def test_the_random_baseline_has_as_many_episodes_as_the_run_up_to_a_limit(run, tmp_path, monkeypatch):
    monkeypatch.setattr(policies, "RANDOM_EPISODES", 3)
    source = small_frames(tmp_path)
    env = Recipe(str(source), Env(n_particles=64)).make()
    totals = [playing.play_episode(env, None, seed).total for seed in range(3)]
    for episodes in (2, 4):
        run(f"optimize --episodes {episodes} --n-particles 64 --out {episodes}", source)
        baseline = runs.results(tmp_path / str(episodes))["random_return"]
        assert baseline == pytest.approx(statistics.mean(totals[:episodes]))


def test_a_users_wrapper_by_import_path_is_imported_again_only_on_request(run, fails, tmp_path):
    encoder = f"{ROOT / 'examples' / 'frozen_encoder.py'}:SoftOccupancy"
    run(
        "mbpo --episodes 2 --envs 2 --cameras 2 --n-particles 64 --out mine",
        small_frames(tmp_path),
        "--encoder",
        encoder,
    )
    assert "--trust" in fails("play mine")
    assert "Return" in run("play mine --trust")


def test_a_users_network_and_method_by_import_path(run, fails, data, monkeypatch):
    example = ROOT / "examples" / "trainable_encoder.py"
    arguments = "--method", f"{example}:LossPrediction", "--network", f"{example}:PointNet"
    run("train --epochs 20 --learning-rate 0.01 --out mine", data(), *arguments)
    first, *_, last = runs.results(Path("mine"))["validation_losses"]
    assert last < first / 2
    monkeypatch.delitem(sys.modules, "trainable_encoder")
    assert "network='trainable_encoder:PointNet'" in fails("mbpo Rope --encoder mine --out policy")


@pytest.mark.parametrize("method", ["autoencoder", "inverse", None])
@pytest.mark.slow
def test_evaluate_with_its_own_decoder_or_a_new_one(run, data, checkpoint, tmp_path, method):
    encoder = checkpoint(method, network="pcn" if method == "autoencoder" else None) if method else "downsample"
    printed = run("evaluate --out e --windows 4 --horizon 3 --decoder-epochs 1 --encoder", encoder, data("Chopsticks"))
    results = json.loads((tmp_path / "e" / "results.json").read_text())
    assert f"{results['rollout_chamfer']:.4f}" in printed
    assert (results["windows"], results["diverged_windows"]) == (4, 0)
    assert results["resampling_level"] == pytest.approx(0.028 * (8192 / SMALL) ** (1 / 3), rel=0.25)
    assert (tmp_path / "e" / "decoder").exists() == (method is None)
    assert imageio.imread(tmp_path / "e" / "rollouts.png").std() > 5


def test_the_metrics_tell_good_latents_from_bad():
    latents = like(torch.zeros(600, 8))
    losses, splits = latents[:, 0] + latents[:, 1].abs(), [slice(400), slice(400, 500), slice(500, 600)]
    assert evaluation.reward_error(*((latents[s], losses[s]) for s in splits)) < 0.02
    assert evaluation.reward_error(*((latents[s, 2:], losses[s]) for s in splits)) > 1
    assert evaluation.collapse(latents)["effective_rank"] == pytest.approx(8, abs=0.3)
    assert [evaluation.collapse(z)["collapsed"] for z in (latents, 5 + 1e-3 * latents, 0 * latents)] == [
        False,
        True,
        True,
    ]


def test_mistakes_print_one_line_and_write_nothing(fails, data, checkpoint, tmp_path):
    for line, more, message in [
        ("optimize Rop --out x", [], "Unknown task 'Rop'; did you mean 'Rope'?"),
        ("optimize gone.yaml --out x", [], "no task file at gone.yaml"),
        ("optimize Rope --variant 9 --out x", [], "from 1 to 5"),
        ("optimize Rope --target gone.npy --out x", [], "gone.npy"),
        ("mbpo Rope --episodes 0 --out x", [], "episodes must be at least 1"),
        ("mbpo Rope --envs 0 --out x", [], "envs"),
        ("mbpo Move --encoder diffsrl --out x", [], "plasticine collect Move --out data && plasticine train"),
        ("mbpo Rope --encoder gone --out x", [], "no encoder checkpoint at gone"),
        ("mbpo Rope --encoder gone:Mine --out x", [], "Cannot import 'gone:Mine'"),
        ("td3 Rope --encoder json:JSONDecoder --out x", [], "subclass of LatentObservation"),
        ("collect Rope --n-particles 5000000 --out x", [], "n_particles"),
        ("train gone --out x", [], "no dataset at"),
        ("evaluate --out x --encoder", [checkpoint(), data("Rope")], "trained on Chopsticks, not on Rope"),
        ("play Rope --out x.avi", [], ".gif or .mp4"),
        ("play Rope --size 100000", [], "camera: width"),
        ("play", [data()], "has no policy"),
    ]:
        assert message in fails(line, *more)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize(
    ("line", "sign", "stop", "results"),
    [
        ("collect --windows 200 --iterations 5", "group-00001.h5", "SIGKILL", "group-*.h5"),
        ("mbpo --episodes 12", "progress.safetensors", "SIGKILL", "policy.safetensors"),
        ("optimize --episodes 12", "progress.safetensors", "SIGINT", "policy.safetensors"),
    ],
)
@pytest.mark.slow
def test_a_stopped_job_resumes_to_the_result_of_an_unbroken_one(run, fails, tmp_path, line, sign, stop, results):
    line, source, broken = f"{line} --n-particles 64", small_frames(tmp_path), tmp_path / "broken"
    code = "from plasticine_srl_envs import cli, storage; storage.runs.Progress.shortest_interval = 0; cli.main()"
    arguments = [sys.executable, "-c", code, *line.split(), source, "--out", broken]
    with subprocess.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())},
    ) as job:
        while not (broken / sign).exists() and job.poll() is None:
            time.sleep(0.005)
        job.send_signal(getattr(signal, stop))
        assert "Traceback" not in job.communicate()[1]
    assert not runs.results(broken)
    assert "seed was 0, now 1" in fails(f"{line} --seed 1 --out broken", source)
    for out in ("broken", "whole"):
        run(f"{line} --out {out}", source)
    files = [[path.read_bytes() for path in sorted((tmp_path / out).glob(results))] for out in ("broken", "whole")]
    assert files[0]
    assert files[0] == files[1]


WEIGHED = """
import torch
from plasticine_srl_envs.wrappers import LatentObservation

class Weighed(LatentObservation):
    def __init__(self, env):
        super().__init__(env)
        self.gain, self.random = torch.tensor(float(open("gain.txt").read())), torch.nn.Linear(3, 2)

    def encode(self, points):
        return self.gain * self.random(points.mean(1))
"""


def test_a_finished_run_is_of_its_encoders_source_and_weights_and_redraws_a_lost_picture(
    run, fails, tmp_path, monkeypatch
):
    (source := tmp_path / "weighed.py").write_text(WEIGHED)
    (gain := tmp_path / "gain.txt").write_text("1")
    line, task = "mbpo --episodes 1 --n-particles 16 --encoder weighed.py:Weighed --out run", small_frames(tmp_path)
    printed = run(line, task)
    picture = (tmp_path / "run" / "episode.gif").read_bytes()
    (tmp_path / "run" / "episode.gif").unlink()
    monkeypatch.delattr(policies, "_train")
    assert run(f"{line} --device auto", task) == printed
    assert (tmp_path / "run" / "episode.gif").read_bytes() == picture
    gain.write_text("2")
    assert "weights or arguments" in fails(line, task)
    gain.write_text("1")
    source.write_text(WEIGHED.replace("mean", "amax"))
    assert "the source of weighed was" in fails(line, task)


def test_play_replaces_no_picture_but_its_own(run, fails, tmp_path):
    line, task = "play --n-particles 16 --device cpu --overwrite --out", small_frames(tmp_path)
    imageio.imwrite("photo.png", torch.zeros(4, 4, dtype=torch.uint8).numpy())
    assert "photo.png exists" in fails(line, "photo.gif", task)
    assert run(line, "film.gif", task) == run(line, "film.gif", task)
    for verb in ("play", "demo"):
        assert "not 'tpu'" in fails(f"{verb} Rope --device tpu")


def test_an_interrupted_demo_keeps_its_stages_though_it_overwrites(run, tmp_path, monkeypatch):
    def stage(out):
        with runs.open_run(out, "stage", {}):
            if not runs.results(out):
                done.append(out.name)
                if len(done) == 7:
                    raise KeyboardInterrupt
                runs.Progress(out).finish({"return": 1, "returns": [1], "random_return": 0})
        return runs.results(out)

    done = []
    monkeypatch.setattr(demo, "collect", lambda task, out, *_: stage(out))
    monkeypatch.setattr(demo, "train", lambda data, out, *_: stage(out))
    monkeypatch.setattr(policies, "learn", lambda verb, recipe, out, *_: stage(out))
    monkeypatch.setattr(demo, "_score", lambda recipe, out: str(stage(out)))
    (tmp_path / "notes.txt").write_text("mine")
    run("demo --out .")
    with pytest.raises(SystemExit, match="130"):
        run("demo --out . --overwrite")
    run("demo --out . --overwrite")
    assert done[4:] == ["data", "diffsrl", "mbpo", "mbpo", "score"]
    run("demo --out . --overwrite")
    assert done[9:] == done[:4]
    assert (tmp_path / "notes.txt").read_text() == "mine"
