"""A run folder loses nothing of the user's, and gives no old result for a new one."""

import json
import sys
import tarfile
import types
from pathlib import Path

import pytest
import torch
from support import ROOT
from torch import nn

from plasticine_srl_envs.storage import files, runs
from plasticine_srl_envs.support import imports, sources
from plasticine_srl_envs.support.reporting import Reporter


def job(folder, value=0, stop=False, settings=None, **options):
    """Writes what jobs write, with a run inside it. Returns the value of the run that it finds or makes."""
    with runs.open_run(folder, "job", settings or {}, **options):
        if not runs.results(folder):
            with runs.open_run(part := folder / "jobs" / "part", "part", {}):
                if not runs.results(part):
                    runs.Progress(part).finish({"value": value})
            files.write_bytes(folder / "inputs" / "task.yaml", b"task")
            files.write_bytes(folder / "returns.csv", b"episode,return\n1,2\n")
            if stop:
                raise KeyboardInterrupt
            runs.Progress(folder).finish(runs.results(part))
        return runs.results(folder)["value"]


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"my {name}")
    return {name: f"my {name}".encode() for name in names}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_overwrite_removes_what_the_run_wrote_and_nothing_else(tmp_path):
    job(tmp_path)
    with runs.open_run(tmp_path, "job", {}), Reporter("Logging", 1, 0, tmp_path):
        files.write_bytes(tmp_path / "report" / "table.csv", b"ours")
    mine = plant(
        tmp_path, "inputs/scan.txt", "jobs/part/notes", "jobs/mine/results.json", "tensorboard/events.out.tfevents.1"
    )
    mine |= plant(tmp_path, "curve.png", "group-00000.h5")
    with runs.open_run(tmp_path, "other", {}, overwrite=True):
        left = {name: content for name, content in contents(tmp_path).items() if not name.endswith(".lock")}
    assert left.items() >= mine.items()
    assert left.keys() - mine.keys() == {"run.json", "written.json", "jobs/part/written.json"}
    assert job(tmp_path, 1, overwrite=True) == 1


@pytest.mark.parametrize("name", ["run.json", "written.json", ".lock", "results.json"])
def test_another_programs_folder_is_left_as_it_is(tmp_path, name):
    plant(tmp_path, "inputs/scan.txt")
    (tmp_path / name).write_text(json.dumps({"experiment": 7}))
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="new or empty folder"):
        job(tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_users_file_under_one_of_our_names_is_not_replaced(tmp_path):
    job(tmp_path)
    mine = plant(tmp_path, "curve.png")
    with pytest.raises(FileExistsError, match=r"curve\.png"):
        job(tmp_path, 1, overwrite=True, outputs=["curve.png"])
    with runs.open_run(tmp_path, "job", {}), pytest.raises(FileExistsError, match=r"curve\.png"):
        files.write_bytes(tmp_path / "curve.png", b"ours")
    assert contents(tmp_path).items() >= mine.items()
    assert job(tmp_path, 2) == 0


def test_a_file_that_the_user_edited_is_set_aside(tmp_path):
    job(tmp_path)
    plant(tmp_path, "returns.csv")
    assert job(tmp_path, 1, overwrite=True) == 1
    assert (tmp_path / "set-aside" / "1" / "returns.csv").read_text() == "my returns.csv"


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_nothing_is_removed_through_a_link_or_a_name_that_leads_out(tmp_path):
    job(folder := tmp_path / "run")
    for name in ("inputs", "jobs"):
        (folder / name).symlink_to((folder / name).rename(tmp_path / name))
    before = [contents(tmp_path / name) for name in ("inputs", "jobs")]
    with runs.open_run(folder, "other", {}, overwrite=True):
        assert [contents(tmp_path / name) for name in ("inputs", "jobs")] == before
    ledger = json.loads((folder / "written.json").read_text())
    files.write_json(folder / "written.json", ledger | {"logs": ["../inputs/task.yaml"]})
    with pytest.raises(FileExistsError, match=r"written\.json is damaged"):
        job(folder, overwrite=True)


def test_the_same_command_resumes_an_interrupted_overwrite_and_replaces_a_finished_one(tmp_path):
    job(tmp_path, 0)
    with pytest.raises(KeyboardInterrupt):
        job(tmp_path, 1, stop=True, overwrite=True)
    assert job(tmp_path, 2, overwrite=True) == 1
    assert job(tmp_path, 3, overwrite=True) == 3
    with pytest.raises(KeyboardInterrupt):
        job(tmp_path, 4, stop=True, overwrite=True)
    assert job(tmp_path, 5, settings={"seed": 1}, overwrite=True) == 5


def test_results_without_their_record_are_not_reported(tmp_path):
    job(tmp_path)
    (tmp_path / "run.json").unlink()
    assert runs.results(tmp_path) is None
    with pytest.raises(FileExistsError, match=r"run\.json is missing"):
        job(tmp_path, settings={"seed": 1})
    assert job(tmp_path, 1, overwrite=True) == 1


def test_a_run_that_lost_an_output_is_unfinished_until_it_ends_again(tmp_path):
    job(tmp_path)
    (tmp_path / "returns.csv").unlink()
    assert runs.results(tmp_path) is None
    with pytest.raises(KeyboardInterrupt):
        job(tmp_path, stop=True)
    assert runs.results(tmp_path) is None
    assert (job(tmp_path), (tmp_path / "returns.csv").exists()) == (0, True)


@pytest.mark.parametrize("name", ["run.json", "results.json", "returns.csv", "written.json"])
@pytest.mark.parametrize("cut", [0, -4])
def test_a_cut_off_file_is_named(tmp_path, name, cut):
    job(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:cut])
    with pytest.raises((ValueError, FileExistsError), match=f"{name} is damaged"):
        job(tmp_path)


def test_the_device_is_no_part_of_a_run(tmp_path):
    job(tmp_path, settings={"device": "cuda", "env": {"device": "cuda:1"}})
    assert job(tmp_path, 1, settings={"device": "cpu", "env": {"device": "cpu"}}) == 0


def test_overwriting_a_study_of_version_1_deletes_only_what_is_proven_to_be_its_own(tmp_path):
    with tarfile.open(ROOT / "tests" / "released" / "version-1.tar.xz") as archive:
        archive.extractall(tmp_path, [entry for entry in archive if entry.name.startswith("./study")], filter="data")
    study = tmp_path / "study"
    mine = plant(study, "report/paper.tex", "report/figure-1.png", "jobs/nudge/inputs/scan", "jobs/nudge/data/notes")
    plant(study, "jobs/nudge/td3-downsample-0/curve.png")
    with runs.open_run(study, "study", {}, overwrite=True):
        left = contents(study)
    assert left.items() >= mine.items()
    assert left["jobs/nudge/td3-downsample-0/set-aside/1/curve.png"].startswith(b"my ")
    assert [name for name in left if name.endswith(("results.json", ".h5")) and "set-aside" not in name] == []


FILES = {
    "net.py": "from base import Base\nclass Net(Base):\n"
    " def forward(self, x):\n  from parts import gain\n  return gain.of(x)",
    "base.py": "import torch, width\nclass Base(torch.nn.Module):\n size = width.SIZE",
    "width.py": "SIZE = 1",
    "parts/__init__.py": "",
    "parts/gain.py": "from . import deep\ndef of(x): return deep.GAIN * x",
    "parts/deep.py": "GAIN = 1",
    "unused.py": "OTHER = 1",
}


@pytest.fixture
def code(tmp_path, monkeypatch):
    """code(folder) writes the user's files, and returns their class's import path."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(folder="code"):
        for name, text in FILES.items():
            files.write_bytes(tmp_path / folder / name, text.encode())
        return f"{tmp_path / folder / 'net.py'}:Net"

    yield write
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]


@pytest.mark.parametrize("name", FILES)
def test_a_run_is_of_all_the_source_that_its_class_uses(tmp_path, code, name):
    path = code()
    network = imports.import_class(path, nn.Module)
    job(tmp_path / "run", settings={"network": path})
    assert network()(1) == 1  # What it imports only now must not count as a change.
    (tmp_path / "code" / name).write_text(FILES[name] + "\nEDITED = True")
    imports.import_class(path, nn.Module)
    if name == "unused.py":
        assert job(tmp_path / "run", 1, settings={"network": path}) == 0
    else:
        with pytest.raises(
            FileExistsError, match=f"the source of .*{Path(name.removesuffix('/__init__.py')).stem} was"
        ):
            job(tmp_path / "run", 1, settings={"network": path})


def test_files_of_one_name_and_edits_are_each_imported_as_they_are(tmp_path, code):
    first, second = code("a"), code("b")
    (tmp_path / "b" / "width.py").write_text("SIZE = 2")
    assert [imports.import_class(path, nn.Module).size for path in (first, second, first)] == [1, 2, 1]
    (tmp_path / "a" / "width.py").write_text("SIZE = 3")
    assert imports.import_class(first, nn.Module).size == 3
    (tmp_path / "a" / "json.py").write_text("class Mine: pass")
    assert imports.import_class(f"{tmp_path / 'a' / 'json.py'}:Mine", object).__name__ == "Mine"
    assert sys.modules["json"] is json


def test_a_class_from_a_notebook_is_known_by_its_code(monkeypatch):
    def digests(gain="1", how="mean"):
        monkeypatch.setitem(sys.modules, "notebook", notebook := types.ModuleType("notebook"))
        cell = f"GAIN = {gain}\ndef pool(x): return GAIN * x.{how}()\nclass Net:\n def forward(self, x): return pool(x)"
        exec(cell, vars(notebook))
        return sources.of(notebook.Net)

    assert digests() == digests()
    assert digests() not in (digests(gain="2"), digests(how="amax"))


class Pooled(nn.Module):
    def __init__(self, how="mean", slope=0.1, weight=1.0, squash=torch.tanh):
        super().__init__()
        self.how, self.squash, self.bend = how, squash, nn.LeakyReLU(slope)
        self.weight = nn.Parameter(torch.tensor(weight))


@pytest.mark.parametrize("change", [{"how": "amax"}, {"slope": 0.2}, {"weight": 2.0}, {"squash": torch.sin}])
def test_a_run_is_of_its_networks_constructor_arguments(tmp_path, change):
    job(tmp_path, uses=[Pooled()])
    assert job(tmp_path, 1, uses=[Pooled()]) == 0
    with pytest.raises(FileExistsError, match="weights or arguments"):
        job(tmp_path, uses=[Pooled(**change)])
