"""Sphinx's settings for `make docs`. The site's source is the repository, so the pages' links work in both."""

import contextlib
import importlib
import io
import re
import shutil
from importlib import metadata
from pathlib import Path

from plasticine_srl_envs import cli
from plasticine_srl_envs.representation.methods import METHODS

project = html_title = "plasticine-srl-envs"
release = metadata.version(project)
root_doc, include_patterns = "README", ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx.ext.viewcode"]
html_theme, html_show_copyright, myst_heading_anchors = "furo", False, 3
default_role, autodoc_member_order, autodoc_preserve_defaults = "literal", "bysource", True
napoleon_use_ivar, autodoc_inherit_docstrings, toc_object_entries_show_parents = True, False, "hide"
python_use_unqualified_type_names = True

#: The public API: the names of each module, or None for all that it exports.
API = {
    "plasticine_srl_envs": None,
    "plasticine_srl_envs.study.scoring": ["Score"],
    "plasticine_srl_envs.study.fitting": ["Fit"],
    "plasticine_srl_envs.wrappers": None,
    "plasticine_srl_envs.agents": None,
    "plasticine_srl_envs.agents.base": ["Agent"],
    "plasticine_srl_envs.representation": None,
    "plasticine_srl_envs.representation.methods": [kind.__name__ for kind in METHODS.values()],
    "plasticine_srl_envs.storage.datasets": ["Dataset", "Windows"],
    "plasticine_srl_envs.envs.single": ["PlasticineEnv"],
    "plasticine_srl_envs.envs.vector": ["PlasticineVectorEnv"],
    "plasticine_srl_envs.tasks.task": ["Task"],
    "plasticine_srl_envs.tasks.state": ["EpisodeState"],
    "plasticine_srl_envs.sensors": None,
    "plasticine_srl_envs.physics.tools": ["Tool"],
}


def api():
    for module, names in API.items():
        members = ", ".join(names or importlib.import_module(module).__all__)
        options = f"   :members: {members}\n   :show-inheritance:"
        yield f"## {module}\n```{{eval-rst}}\n.. automodule:: {module}\n{options}\n```"


def commands():
    for verb in cli.VERBS:
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
            cli.main([verb.__name__, "--help"])
        yield f"## {verb.__name__}\n```text\n{text.getvalue()}```"


def contents(readme):
    """The sidebar has the pages of the README's tables, under their headings."""
    for caption, body in re.findall(r"(?ms)^\| (\w[\w ]*) \| \|$(.*?)^$", readme):
        pages = "\n".join(re.findall(r"(?m)^\| \[.*?\]\((.*?)\.md\)", body))
        yield f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```"


def complete(app, name, source):
    generated = {"README": lambda: contents(source[0]), "docs/api": api, "docs/commands": commands}
    if name in generated:
        source[0] = "\n\n".join([source[0], *generated[name]()])


def add_index(app, error):
    if not error:
        shutil.copyfile(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", complete)
    app.connect("build-finished", add_index)
