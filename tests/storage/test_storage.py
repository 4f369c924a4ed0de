import json
import shutil
import sys

import numpy as np
import pytest
import torch
from support import SMALL, advance, python

from plasticine_srl_envs.storage import datasets, runs, tensors
from plasticine_srl_envs.storage.datasets import SPLITS, Dataset
from plasticine_srl_envs.study import collection, splits
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.recipes import Simulation
from plasticine_srl_envs.tasks.task import Task


def test_nested_content_comes_back(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    tensors.save(tmp_path / "file", "progress", {"a": {"tied": weight, "again": weight, "b": [weight.T, 1.5, None]}})
    loaded = tensors.load(tmp_path / "file", "progress")["a"]
    assert torch.equal(loaded["again"], weight)
    assert torch.equal(loaded["b"][0], weight.T)
    assert loaded["b"][1:] == [1.5, None]


def test_weights_are_as_readable_as_any_other_file(tmp_path):
    tensors.save(tmp_path / "weights", "policy", {"weight": torch.ones(2)})
    (tmp_path / "other").touch()
    assert (tmp_path / "weights").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_later_format_version_is_refused(tmp_path, monkeypatch):
    known = tensors.files.VERSIONS["policy"]
    with monkeypatch.context() as patch:
        patch.setitem(tensors.files.VERSIONS, "policy", known + 1)
        tensors.save(tmp_path / "file", "policy", {})
    with pytest.raises(ValueError, match=f"format version {known + 1}, and this release reads {known}"):
        tensors.load(tmp_path / "file", "policy")


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_full_disk_or_a_kill_leaves_the_last_good_file(tmp_path):
    code = """
        import os, pathlib, resource, sys, pytest, torch
        from plasticine_srl_envs.storage import files, tensors
        folder = pathlib.Path(sys.argv[1])
        tensors.save(folder / "weights", "progress", {"x": torch.ones(3)})
        files.write_bytes(folder / "bytes", b"good")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))  # Writes past this fail, as on a full disk.
        with pytest.raises(OSError, match="weights"):
            tensors.save(folder / "weights", "progress", {"x": torch.zeros(10**5)})
        with pytest.raises(OSError, match="bytes"):
            files.write_bytes(folder / "bytes", bytes(10**5))
        assert sorted(os.listdir(folder)) == ["bytes", "weights"]
        with files.replacing(folder / "bytes") as draft:
            draft.write_bytes(b"half")
            os._exit(0)
    """
    python(code, tmp_path)
    assert tensors.load(tmp_path / "weights", "progress")["x"].tolist() == [1, 1, 1]
    assert (tmp_path / "bytes").read_bytes() == b"good"


def test_a_run_folder_is_never_overwritten_unless_asked(tmp_path):
    folder = tmp_path / "run"

    def enter(folder=folder, job="mbpo", seed=0, **options):
        with runs.open_run(folder, job, {"env": {"seed": seed}}, **options):
            return runs.results(folder)

    with runs.open_run(folder, "mbpo", {"env": {"seed": 0}}):
        runs.Progress(folder).finish({"return": 1})
        (folder / "notes.txt").write_text("mine")
        with pytest.raises(FileExistsError, match="Another process"):
            enter()
    assert {"python", "torch", "taichi", "plasticine-srl-envs"} <= runs.read_record(folder)["versions"].keys()
    for arguments, message in [
        ({"seed": 1}, "seed was 0, now 1"),
        ({"job": "td3"}, "job was 'mbpo', now 'td3'"),
        ({"folder": tmp_path, "overwrite": True}, "holds other files"),
        ({"overwrite": True, "inputs": [folder / "encoder.safetensors"]}, "would delete"),
    ]:
        with pytest.raises(FileExistsError, match=message):
            enter(**arguments)
    assert enter() == {"return": 1}
    assert enter(seed=1, overwrite=True) is None
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_papers_dataset_is_split_ten_to_one_to_one_with_thirty_percent_random():
    groups = splits.plan(6000, range(1, 6))
    for split, count in zip(SPLITS, (100, 10, 10), strict=True):
        sources = [group["source"] for group in groups if group["split"] == split]
        assert (len(sources), sources.count("random")) == (count, 0.3 * count)


def test_no_episode_and_no_optimisation_is_in_two_splits(data):
    dataset = Dataset(data())
    groups = [{window.group for window in dataset.windows(split)} for split in SPLITS]
    assert sum(map(len, groups)) == len(set.union(*groups)) == len(dataset.description["groups"])
    ends = {split: dataset.read(dataset.windows(split)[9::10], 7, torch.zeros(())).tools[:, -1] for split in SPLITS}
    assert torch.cdist(ends["train"], torch.cat([ends["validation"], ends["test"]])).min() > 0.01


@pytest.mark.parametrize("windows", [1, 200, 600, 1200, 1800, 6000])
@pytest.mark.parametrize("variants", [[1], [1, 3], [1, 2, 3, 4, 5]])
def test_each_split_has_both_sources_and_as_many_variants_as_its_size_allows(windows, variants):
    groups = splits.plan(windows, variants)
    assert 10 * sum(group["episodes"] for group in groups) == max(150, windows)
    for split in SPLITS:
        own = [group for group in groups if group["split"] == split]
        assert {group["source"] for group in own} == {"random", "optimised"}
        assert len({group["variant"] for group in own}) == min(len(variants), sum(g["episodes"] for g in own) // 2)


@pytest.mark.parametrize("task", ["Rope", "Chopsticks"])
def test_no_held_out_window_starts_from_a_cloud_of_an_earlier_split(data, task):
    dataset, earlier = Dataset(data(task)), []
    for split in SPLITS:
        windows = dataset.windows(split)
        assert {dataset.description["groups"][window.group]["source"] for window in windows} == {"random", "optimised"}
        if earlier:
            starts = dataset.read(windows, 0, torch.zeros(())).points.flatten(1)
            assert len(starts) == 50
            assert torch.cdist(starts, torch.cat(earlier), p=np.inf).min() > 1e-3
        firsts = [window for window in windows if window.slot == 0]
        whole = dataset.read(firsts, 50, torch.zeros(()), [-window.step for window in firsts])
        earlier.append(whole.points.flatten(0, 1).flatten(1))


def test_a_task_whose_tools_cannot_reach_has_nothing_to_hold_out(tmp_path, monkeypatch):
    monkeypatch.setattr(collection, "_DRAWS", 1)
    monkeypatch.setattr(
        collection, "_optimised", lambda recipe, task, iterations, kept, rng: [collection._random(task, rng)] * kept
    )
    (task := tmp_path / "far.yaml").write_text(
        "bodies: {ball: {shape: sphere, radius: 0.05, center: [0.5, 0.06, 0.5]}}\n"
        "tools: {far: {shape: sphere, radius: 0.03, position: [0.2, 0.8, 0.2], action_scale: [0.001, 0.001, 0.001]}}\n"
        "target: {bodies: {ball: {shape: sphere, radius: 0.05, center: [0.4, 0.06, 0.5]}}}"
    )
    with pytest.raises(ValueError, match=r"No validation episode .* do not move the material"):
        collect(str(task), tmp_path / "data", Collection(windows=150), Simulation(n_particles=8))


def test_a_window_replays_from_its_stored_state(data):
    dataset, task = Dataset(data()), Task("Rope", n_particles=SMALL, device="cpu")
    batch = dataset.read(dataset.windows("test", 10)[::7], 10, torch.zeros(()))
    end = advance(task, batch.actions.transpose(0, 1), batch.start)
    assert (end.points - batch.points[:, -1]).norm(dim=-1).mean() < 1e-5
    assert (batch.points[:, -1] - batch.points[:, 0]).abs().max() > 0.01
    loss = task.loss(end)
    assert np.allclose(10 * loss.density + 10 * loss.sdf, batch.losses[:, -1], atol=1e-3)
    assert (dataset.task, dataset.n_particles, dataset.description["softness"]) == ("Rope", SMALL, 666)


def test_a_damaged_or_unfinished_dataset_is_named(data, tmp_path):
    folder = shutil.copytree(data("Chopsticks"), tmp_path / "data")
    group = folder / "group-00001.h5"
    group.write_bytes(group.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"group-00001\.h5 is damaged"):
        Dataset(folder)
    group.unlink()
    with pytest.raises(FileNotFoundError, match=r"group-00001\.h5 is missing"):
        Dataset(folder)
    (folder / "dataset.json").write_text(json.dumps({"format": "dataset"})[:-3])
    with pytest.raises(ValueError, match="damaged"):
        Dataset(folder)


def flip_the_middle(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = bytes(range(200)) * 2
    path.write_bytes(content)


def test_a_datasets_digest_is_of_its_contents_and_damage_within_a_file_is_named(data, tmp_path):
    folder = shutil.copytree(data("Chopsticks"), tmp_path / "data")
    digest, first, second = Dataset(data("Chopsticks")).digest, folder / "group-00000.h5", folder / "group-00001.h5"
    assert Dataset(folder).digest == digest
    shutil.copy(second, first)
    with pytest.raises(ValueError, match=r"group-00000\.h5 is damaged, or was changed"):
        Dataset(folder)
    (folder / "written.json").unlink()
    assert Dataset(folder).digest != digest
    flip_the_middle(second)
    with pytest.raises(ValueError, match=r"group-00001\.h5 is damaged"):
        (
            datasets.read_particles(folder, 1, np.arange(2)),
            Dataset(folder).read(Dataset(folder).windows("train"), 7, torch.zeros(())),
        )


@pytest.mark.parametrize("damage", [flip_the_middle, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_damaged_weights_are_named(tmp_path, damage):
    tensors.save(
        path := tmp_path / "weights.safetensors", "policy", {"weight": torch.ones(1000), "none": torch.ones(0)}
    )
    damage(path)
    with pytest.raises(ValueError, match=r"weights\.safetensors is .*damaged"):
        tensors.load(path, "policy")
