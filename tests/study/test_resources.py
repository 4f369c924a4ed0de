"""Work is sized to the process's own share of the machine."""

import dataclasses
import re

import pytest

from plasticine_srl_envs import cli
from plasticine_srl_envs.study.conduct import Machines, Scope, Study
from plasticine_srl_envs.study.scheduling import timing
from plasticine_srl_envs.study.scheduling.sizes import PRESETS
from plasticine_srl_envs.support import footprints, memory, threads

VERSION_2 = {
    "cgroup": "0::/job/step",
    "mountinfo": "1 0 0:1 / {top}/all rw - cgroup2 cgroup2 rw",
    "all/job/step/memory.max": "max",
    "all/job/step/cpu.max": "max 100000",
    "all/job/memory.max": "9000",
    "all/job/memory.current": "5000",
    "all/job/memory.stat": "anon 4000\ninactive_file 700\nactive_file 300",
    "all/job/cpu.max": "350000 100000",
}
VERSION_1_IN_A_CONTAINER = {
    "cgroup": "4:memory:/docker/a\n1:cpu,cpuacct:/docker/a",
    "mountinfo": "1 0 0:1 /docker/a {top}/m rw - cgroup cgroup rw,memory\n"
    "2 0 0:2 /docker/a {top}/c rw shared:1 - cgroup cgroup rw,cpu,cpuacct",
    "m/memory.limit_in_bytes": "9000",
    "m/memory.usage_in_bytes": "5000",
    "m/memory.stat": "inactive_file 1\ntotal_inactive_file 1000",
    "c/cpu.cfs_quota_us": "300000",
    "c/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("system", [VERSION_2, VERSION_1_IN_A_CONTAINER])
def test_the_quotas_of_control_groups_count(tmp_path, monkeypatch, system):
    for name, text in system.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(top=tmp_path) + "\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    monkeypatch.setattr(threads, "_quota", threads._quota.__wrapped__)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (memory.available(), threads.cores()) == (5000, 3)


def test_the_size_that_is_named_fits(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda device=None: 2e9)
    memory.require("MBPO", "envs", 20, lambda envs: 1e8 * envs)
    with pytest.raises(ValueError, match=r"MBPO with envs=21 needs about 2\.1 GB .* 2\.0 GB are free\. envs=19 would"):
        memory.require("MBPO", "envs", 21, lambda envs: 1e8 * envs)
    with pytest.raises(ValueError, match="No envs would fit"):
        memory.require("MBPO", "envs", 2, lambda envs: 3e9 * envs)


def test_jobs_that_cannot_fit_are_refused_before_they_write(tmp_path, monkeypatch, capsys, data):
    def refusal(line, free):
        monkeypatch.setattr(memory, "available", lambda device=None: free)
        with pytest.raises(SystemExit, match="1"):
            cli.main([*line, "--out", str(tmp_path / "out")])
        return capsys.readouterr().err

    dataset = str(data("Chopsticks"))
    fits = int(
        re.search(r"n_particles=(\d+) would fit", refusal(["collect", "Rope", "--n-particles", "99999"], 2e9))[1]
    )
    assert 1.8e9 < footprints.collection(fits, 6000) < 2e9
    assert "would fit" in refusal(["demo", "--n-particles", "99999"], 2e9)
    assert "Evaluating on a dataset with n_particles=128" in refusal(["evaluate", dataset], 1e8)
    assert not list(tmp_path.iterdir())


def test_a_study_has_as_many_workers_as_cores_and_memory_allow(tmp_path, monkeypatch):
    sizes = dataclasses.replace(PRESETS["paper"], td3_episodes=1)

    def study(free, cores, **machines):
        monkeypatch.setattr(memory, "available", lambda device=None: free)
        monkeypatch.setattr(threads, "cores", lambda: cores)
        return Study(tmp_path / "out", sizes, Scope(tasks=("Rope",), methods=("e2c",)), Machines(**machines))

    roomy = study(1e12, 4)
    one = footprints.PROCESS + max(job.cost.memory(8192) for job in roomy.jobs)
    assert roomy.workers(roomy.jobs) == 4
    assert study(2.5 * one, 64).workers(roomy.jobs) == 2
    monkeypatch.setattr(Study, "_check_disk", lambda self: None)
    with pytest.raises(ValueError, match="workers=2 would fit"):
        study(2.5 * one, 64, workers=3).run()
    with pytest.raises(ValueError, match=r"n_particles=\d+ would fit"):
        study(0.9 * one, 64).run()
    assert not list(tmp_path.iterdir())


def test_a_jobs_estimate_is_what_was_timed_times_how_often_it_is_done(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "trained_window", lambda task, device, n, *_: 1 + n / 1024)
    (plan,) = Study(tmp_path, PRESETS["paper"], Scope(tasks=("Rope",), methods=("cfm",))).plans
    assert plan.training["cfm"][0].cost.seconds() == pytest.approx(40 * 5000 * (1 + 8192 / 1024))
