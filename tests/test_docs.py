"""The examples, and every Python block and command of the docs."""

import functools
import re
import shlex
import shutil

import gymnasium as gym
import pytest
import snippets
import yaml
from support import ROOT, SMALL, quick_if

from plasticine_srl_envs import cli
from plasticine_srl_envs.study.scheduling.sizes import NOTES, PRESETS
from plasticine_srl_envs.tasks.names import TASKS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_READ = ("README", "tutorial", "your-encoder", "score")


@pytest.mark.parametrize(
    "page",
    [quick_if(page.stem in FIRST_READ, page, id=page.name) for page in PAGES if "```python" in page.read_text("utf-8")],
)
def test_python_blocks_run(page, tmp_path, monkeypatch, checkpoint, data):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    shutil.copytree(checkpoint("diffsrl", "RandomRope").parent, "runs/demo/diffsrl")
    shutil.copytree(data("RandomRope"), "runs/demo/data")
    shutil.copytree(ROOT / "examples", "examples")
    for name in TASKS:
        monkeypatch.setitem(gym.spec(f"Plasticine{name}-v0").kwargs, "n_particles", 4 * SMALL)
    assert snippets.run(page) > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_commands_parse_and_links_lead_somewhere(page, monkeypatch):
    def parse_only(verb):
        return functools.wraps(verb)(lambda *arguments, **options: called.append(verb.__name__))

    text, called = page.read_text("utf-8"), []
    monkeypatch.setattr(cli, "VERBS", [parse_only(verb) for verb in cli.VERBS])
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


@pytest.mark.slow
def test_the_tutorial_gives_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    snippets.run(ROOT / "docs" / "tutorial.md", shorter={})
    printed = capsys.readouterr().out
    assert int(re.search(r"success (\d+)%, return .* over 100 episodes", printed)[1]) > 50
    assert re.search(r"Moments beats blind; ties centroid; loses to .* untrained", printed)
    assert re.search(r"Quantiles beats [^;]*untrained[^;]*; ties [^;]*DiffSRL", printed)
    assert (tmp_path / "push.png").exists()


def test_every_page_is_in_the_readme_and_the_study_has_its_presets():
    readme, study = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/study.md"))
    assert [page.name for page in PAGES[1:] if f"]({page.relative_to(ROOT)}) |" not in readme] == []
    for name in NOTES.keys() - {"horizons"}:
        sizes = " | ".join(f"{getattr(preset, name):,}" for preset in PRESETS.values())
        assert re.search(rf"`--{name.replace('_', '-')}` .* {re.escape(sizes)} \|\n", study), name
