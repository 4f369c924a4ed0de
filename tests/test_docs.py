"""The examples, and every Python block and command of the docs."""

import functools
import re
import runpy
import shlex
import shutil
import sys

import gymnasium as gym
import pytest
import snippets
import yaml
from support import ROOT, SMALL

from plasticine_srl_envs import cli
from plasticine_srl_envs.tasks.names import TASKS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_python_blocks_run(page, tmp_path, monkeypatch, checkpoint, data):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    shutil.copytree(checkpoint("diffsrl", "RandomRope").parent, "runs/demo/diffsrl")
    shutil.copytree(data("RandomRope"), "runs/demo/data")
    shutil.copytree(ROOT / "examples", "examples")
    for name in TASKS:
        monkeypatch.setitem(gym.spec(f"Plasticine{name}-v0").kwargs, "n_particles", 4 * SMALL)
    assert snippets.run(page, [(r"epochs=\d+", "epochs=1")]) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_commands_parse_and_links_lead_somewhere(page, monkeypatch):
    def parse_only(verb):
        return functools.wraps(verb)(lambda *arguments, **options: called.append(verb.__name__))

    text, called = page.read_text("utf-8"), []
    monkeypatch.setattr(cli, "_VERBS", [parse_only(verb) for verb in cli._VERBS])
    for line in re.findall(r"(?m)^plasticine (.*)", text):
        cli.main(shlex.split(line, comments=True))
        assert called.pop() == line.split()[0]
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        assert (target := page.parent / (link or page.name)).exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("name", "page"), [("press", "task-files"), ("nudge", "task-files"), ("dough", "real-dough")])
def test_task_files_are_those_that_the_docs_show(name, page):
    shown = re.findall(r"(?ms)^```yaml\n(.*?)^```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"))
    example = yaml.safe_load((ROOT / "examples" / f"{name}.yaml").read_text("utf-8"))
    assert any(yaml.safe_load(block).items() <= example.items() for block in shown)


@pytest.mark.parametrize(
    ("name", "printed"), [("frozen_encoder", r"from -?\d+ to \d\d+"), ("trainable_encoder", "85 values")]
)
@pytest.mark.slow
def test_examples_run(name, printed, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "run")])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert re.search(printed, capsys.readouterr().out)
