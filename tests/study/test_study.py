"""`plasticine study`, at the smallest sizes that work."""

import base64
import csv
import dataclasses
import html
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from support import REFERENCE, small_frames

from plasticine_srl_envs import cli
from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.study import pictures
from plasticine_srl_envs.study.conduct import Scope, Study
from plasticine_srl_envs.study.report import findings
from plasticine_srl_envs.study.report.page import write_report
from plasticine_srl_envs.study.scheduling import entries, graph, workers
from plasticine_srl_envs.study.scheduling.graph import Job
from plasticine_srl_envs.study.scheduling.sizes import PRESETS
from plasticine_srl_envs.tasks import files as task_files

TINY = shlex.split(
    "--preset quick --n-particles 32 --windows 150 --iterations 5 --epochs 1 --decoder-epochs 0 --test-windows 2 "
    "--ablation-seeds 0 --mbpo-episodes 3 --td3-episodes 2 --td3-random-steps 90 --device cpu --methods inverse"
)
NAME = "=SUM(A1) <b>&"
MINE = """
import torch
from plasticine_srl_envs.wrappers import LatentObservation

class Mine(LatentObservation):
    def encode(self, points):
        return points.mean(1)

class Broken(LatentObservation):
    def encode(self, points):
        raise RuntimeError("a <bug> of mine")
"""

pytestmark = pytest.mark.xdist_group("study")
needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def tables(out):
    return [(out / "report" / f"{name}.csv").read_text("utf-8") for name in ("table", "metrics", "returns")]


def wait_for(condition, seconds=200):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return found


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """The command, up to its folder."""
    task = small_frames(tmp_path_factory.mktemp("task"))
    task.write_text(task.read_text().replace("name: Rope", f"name: '{NAME}'"))
    return ["study", *TINY, "--tasks", str(task), "--workers", "1", "--out"]


@pytest.fixture(scope="module")
def unbroken(line, tmp_path_factory):
    cli.main([*line, str(out := tmp_path_factory.mktemp("study") / "unbroken")])
    return out


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_the_users_text_as_text(unbroken):
    page = (unbroken / "report" / "index.html").read_text("utf-8")
    pictures = {base64.b64decode(data) for data in re.findall(r'src="data:image/png;base64,([^"]+)"', page)}
    assert pictures == {path.read_bytes() for path in (unbroken / "report").glob("*.png")}
    assert len(pictures) == page.count("src=") == 2
    assert html.escape(NAME) in page
    assert NAME not in page
    (row,) = rows(unbroken / "report" / "table.csv")
    (folder,) = (unbroken / "jobs").glob("sum*")
    assert (row["task"], row["method"], row["published_chamfer"]) == (f"'{NAME}", "Inverse", "")
    assert float(row["rollout_chamfer"]) == runs.results(folder / "evaluate-inverse-0")["rollout_chamfer"]
    assert float(row["td3_return"]) == pytest.approx(np.mean(runs.results(folder / "td3-inverse-0")["returns"]))
    assert f"{float(row['rollout_chamfer']):.4f}" in page


@needs_signals
@pytest.mark.slow
def test_a_killed_study_resumes_to_the_same_tables(line, unbroken, tmp_path):
    command = [sys.executable, "-c", "from plasticine_srl_envs.cli import main; main()", *line, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as study:
        wait_for(lambda: list(tmp_path.glob("jobs/*/evaluate-*/run.json")))
        study.kill()
        assert "5 of 5 jobs to run: about" in study.stdout.read()  # It ends only once the worker has gone too.
    assert not list(tmp_path.glob("jobs/*/td3-*"))
    cli.main([*line, str(tmp_path)])
    assert tables(tmp_path) == tables(unbroken)


@needs_signals
@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_same_tables(line, unbroken, tmp_path):
    import distributed

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": 0}
    with distributed.LocalCluster(n_workers=2, **settings) as cluster, distributed.Client(cluster) as client:
        pids = client.run(os.getpid)
        code = "from plasticine_srl_envs.cli import main; main()"
        command = [sys.executable, "-c", code, *line, tmp_path, "--scheduler", cluster.scheduler_address]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as study:
            wait_for(lambda: list(tmp_path.glob("jobs/*/data/group-00000.h5")))
            (busy,) = (worker for worker, tasks in client.processing().items() if tasks)
            os.kill(pids[busy], signal.SIGKILL)
            assert not list(tmp_path.glob("jobs/*/data/results.json"))
            assert study.wait(240) == 0
    assert tables(tmp_path) == tables(unbroken)


@pytest.mark.slow
def test_a_users_encoder_joins_and_a_broken_one_costs_only_itself(line, unbroken, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    out, source = shutil.copytree(unbroken, tmp_path / "moved"), tmp_path / "mine_for_the_study.py"
    source.write_text(MINE)
    finished = {path: path.stat().st_mtime_ns for path in out.glob("jobs/*/*/results.json")}
    more = [*line, str(out), "--encoders", f"{source}:Mine", f"{source}:Broken"]
    with pytest.raises(SystemExit, match="1"):
        cli.main(more)
    printed = capsys.readouterr().out
    assert "6 of 11 jobs to run" in printed
    assert printed.count("failed. RuntimeError: a <bug> of mine") == 3
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    mine, broken, inverse = rows(out / "report" / "table.csv")
    assert (mine["method"], mine["mbpo_return_seeds"], broken["mbpo_return_seeds"]) == ("Mine", "1", "0")
    assert [inverse] == rows(unbroken / "report" / "table.csv")
    assert "a &lt;bug&gt; of mine" in (out / "report" / "index.html").read_text("utf-8")
    source.write_text(MINE.replace("mean(1)", "amax(1)"))
    cli.main([*more, "--estimate"])
    assert "6 of 11 jobs to run" in capsys.readouterr().out  # The old code's results are not the new code's.


@pytest.mark.slow
def test_mistakes_are_named_and_lose_nothing(line, unbroken, tmp_path, capsys):
    before, fresh = tables(unbroken), ["study", "--preset", "quick", "--out", str(tmp_path / "x")]
    for arguments, message in [
        ([*line, str(unbroken), "--epochs", "2"], "epochs was 1, now 2"),
        ([*fresh, "--methods", "vae"], "Unknown method 'vae'"),
        ([*fresh, "--encoders", "json:JSONDecoder"], "subclass of LatentObservation, Method or"),
        ([*fresh, "--tasks", "Rope", "rope"], "Two of the tasks are named Rope"),
        ([*fresh, "--published"], "needs PlasticineLab's variant 1 grids"),
        ([*fresh, "--targets", "one.npy"], "one file for each fixed task, in order: Rope, Chopsticks"),
        ([*fresh, "--tasks", "Rope", "--targets", "gone.npy"], "gone.npy"),
        ([*fresh, "--policy-seeds", "0"], "policy_seeds must be from 1 to 100"),
        ([*fresh, "--windows", "5000000", "--n-particles", "1000000"], "are free"),
    ]:
        with pytest.raises(SystemExit, match="1"):
            cli.main(arguments)
        assert message in capsys.readouterr().err
    assert tables(unbroken) == before
    assert not list(tmp_path.iterdir())


def test_a_job_runs_again_when_what_it_rests_on_has_changed(tmp_path):
    def write(name, value):
        with runs.open_run(tmp_path / name, "job", {"of": value()}):
            if not runs.results(tmp_path / name):
                runs.Progress(tmp_path / name).finish({"of": value()})

    def jobs(value, code=""):
        data = Job(tmp_path / "data", partial(write, "data", lambda: value))
        reads = partial(write, "train", lambda: [runs.results(data.folder)["of"], code])
        return data, Job(tmp_path / "train", reads, (data.folder,), code=code)

    def ran(jobs):
        with ThreadPoolExecutor(1) as executor:
            return [(outcome.job.folder.name, outcome.error) for outcome in graph.run(jobs, executor) if outcome]

    threads = torch.get_num_threads()
    assert ran(jobs(1)) == [("data", None), ("train", None)]
    assert ran(jobs(1)) == []
    shutil.rmtree(tmp_path / "data")
    assert ran(jobs(2)[:1]) == [("data", None)]
    assert jobs(2)[1].results is None
    assert ran(jobs(2)) == ran(jobs(2, "edited")) == [("train", None)]
    torch.set_num_threads(threads)
    assert jobs(2, "edited")[1].results == {"of": [2, "edited"]}
    kept = [json.loads(path.read_text())["of"] for path in sorted(tmp_path.glob("train/set-aside/*/results.json"))]
    assert kept == [[1, ""], [2, ""]]


def test_two_encoder_files_of_one_name_are_two_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for folder in "abc":
        files.write_bytes(tmp_path / folder / "twin.py", f"import twins_part\n{MINE}{'#' * (folder == 'c')}".encode())
        (tmp_path / folder / "twins_part.py").write_text(f"FOLDER = '{folder}'")
    own = entries.users([f"{tmp_path / folder / 'twin.py'}:Mine" for folder in "abca"])
    chosen = entries.choose([], own, task_files.load("Rope"))
    assert len(chosen) == len({entry.name for entry in chosen}) == len({entry.title for entry in chosen}) == 3


@pytest.mark.slow
def test_overwriting_a_study_spares_the_users_files_and_happens_once(line, unbroken, tmp_path, monkeypatch, capsys):
    def stop_after_a_job(jobs, *_):
        with runs.open_run(jobs[0].folder, "job", {}):
            began.append(runs.results(jobs[0].folder))
            runs.Progress(jobs[0].folder).finish({"done": True})
        raise KeyboardInterrupt

    out, began = shutil.copytree(unbroken, tmp_path / "study"), []
    (task,) = out.glob("jobs/sum*")
    mine = [
        out / "report" / "figure-mine.png",
        out / "jobs" / "notes",
        task / "inputs" / "scan",
        task / "data" / "notes",
    ]
    for path in mine:
        path.write_text("mine")
    cli.main([*line, str(out), "--device", "auto"])
    assert "0 of 5 jobs to run" in capsys.readouterr().out
    monkeypatch.setattr(graph, "run", stop_after_a_job)
    for _ in range(2):
        with pytest.raises(SystemExit, match="130"):
            cli.main([*line, str(out), "--overwrite"])
    assert began == [None, {"done": True}]
    assert {path.name for path in task.iterdir() if path.is_dir()} == {"data", "inputs"}
    assert [path.read_text() for path in mine] == ["mine"] * 4


@pytest.mark.slow
def test_a_job_that_fails_or_kills_its_worker_spares_the_others(tmp_path):
    def job(name, function=None, *needs):
        finish = partial(files.write_json, tmp_path / name / "results.json", {"done": True})
        return Job(tmp_path / name, function or finish, tuple(tmp_path / need for need in needs))

    jobs = [job("raises", partial(int, "x")), job("dies", partial(os._exit, 1)), job("a"), job("b", None, "a")]
    jobs += [job("child", None, "a", "raises"), job("grandchild", None, "child")]
    with workers.LocalWorkers() as executor:
        errors = {outcome.job.folder.name: outcome.error for outcome in graph.run(jobs, executor, 1) if outcome}
    assert (
        [job.folder.name for job in jobs if job.finished] == [name for name in errors if not errors[name]] == ["a", "b"]
    )
    assert errors["raises"].startswith("ValueError")
    assert errors["dies"].startswith("BrokenProcessPool")
    assert errors["grandchild"] == "It needs child, which failed."
    assert "Traceback" in jobs[0].log.read_text()


def made_up(study, chamfers):
    """Finish the study's evaluations and policies with made-up results, by the method's name and the seed."""
    for job in study.jobs:
        verb, _, rest = job.folder.name.partition("-")
        name, _, seed = rest.rpartition("-")
        results = {"dropped_windows": 0}
        if verb.startswith("evaluate"):
            results = dict.fromkeys(
                ("resampling_level", "reward_mse", "reward_variance", "collapsed", "diverged_windows"), 0
            )
            results["rollout_chamfer"] = chamfers.get(name, (1, 1, 1))[int(seed)]
        elif verb in ("mbpo", "td3"):
            results = {"returns": list(range(int(seed), int(seed) + 20)), "random_return": 0}
            pictures.write_image(job.folder / "key-frames.png", np.zeros((4, 24, 3), np.uint8))
        files.write_json(job.folder / "results.json", results)


def test_the_laptop_preset_has_every_experiment_and_its_report_weighs_the_claim_against_the_spread(tmp_path):
    sizes = dataclasses.replace(PRESETS["laptop"], n_particles=2048, encoder_seeds=3, policy_seeds=3)
    study = Study(tmp_path, sizes, Scope(tasks=("Rope",), methods=("diffsrl", "autoencoder")))
    (plan,), seen = study.plans, set()
    for job in study.jobs:
        assert seen.issuperset(job.needs)
        seen.add(job.folder)
    longer, diffsrl = (
        plan.training[name][2].function.keywords["settings"] for name in ("autoencoder-as-many-updates", "diffsrl")
    )
    assert (longer.init, longer.epochs, longer.batch_size) == (diffsrl.init, diffsrl.epochs, 8)
    assert diffsrl.init.name == "train-autoencoder-2"
    assert {job.needs[0].name for job in plan.curves["td3"]["diffsrl"]} == {"train-diffsrl-0"}
    assert [jobs[0].function.args[1].observation.n_points for jobs in plan.shares.values()] == [None, 1495, 1004, 492]
    assert [jobs[0].function.keywords["settings"].horizon for jobs in plan.horizons.values()] == [10] * 5
    for theirs, answer in [((5, 6, 7), "Yes."), ((1.5, 2.5, 3.5), "No. "), ((0.1, 0.2, 0.3), "No, the autoencoder")]:
        made_up(study, {"diffsrl": (1, 2, 3), "autoencoder-as-many-updates": theirs})
        assert findings.central_claim(plan).startswith(answer)
    (plan.metrics["diffsrl"][2].folder / "results.json").unlink()
    write_report(tmp_path / "report", study.plans, {}, {"wall": 7200})
    page = (tmp_path / "report" / "index.html").read_text("utf-8")
    for text in ("1.5000 ± 0.7071 (2 of 3 seeds)", "15.5 ± 1.0", "0.218", "2.0 hours", "Returns are not comparable"):
        assert text in page
    assert "94.8" not in page
    assert {row["figure"] for row in rows(tmp_path / "report" / "ablations.csv")} == {"7", "8", "9"}


@pytest.mark.skipif(not (REFERENCE / "targets.npz").exists(), reason="needs PlasticineLab's targets")
def test_published_returns_appear_only_in_their_setting_on_their_target(tmp_path):
    def published(variant, setting):
        np.save(tmp_path / "target.npy", np.load(REFERENCE / "targets.npz")[f"Rope3D-v{variant}"].astype(np.float32))
        scope = Scope(tasks=("Rope",), methods=("cfm",), targets=(tmp_path / "target.npy",), published=setting)
        (plan,) = Study(tmp_path / "out", PRESETS["quick"], scope).plans
        return plan.task.softness, next(findings.table(plan))["published_mbpo_return"]

    assert [published(1, True), published(2, True), published(1, False)] == [(0, 79.1), (0, None), (666, None)]
