"""The rows that ship: each method's encoder and the controls, measured as the user's is."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path

from ...representation import shipped
from .. import teachers
from .rows import Row

METHODS = {
    "diffsrl": "DiffSRL",
    "autoencoder": "AutoEncoder",
    "cfm": "CFM",
    "e2c": "E2C",
    "forward": "Forward",
    "inverse": "Inverse",
    "slices": "Slices",
}
CONTROLS = ("privileged", "supervised", "untrained", "centroid", "blind")
#: By the name that `score` takes.
TITLES = METHODS | {name: name for name in CONTROLS}


def path(task: str) -> Path:
    return teachers.path(task).with_name(f"{task.lower()}.json")


def source(name: str, task: str) -> str:
    """What gives that row, even if the user has a folder of its name."""
    return str(own) if (own := shipped.path(task, name)).exists() else name


@functools.cache
def rows(task: str) -> Mapping[str, Row]:
    return {name: Row.read(record) for name, record in json.loads(path(task).read_bytes()).items()}
