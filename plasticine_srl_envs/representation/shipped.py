"""The trained encoders that come with the package."""

import os
import shlex
from importlib import resources
from pathlib import Path

from ..tasks import files as task_files
from ..tasks.files import TaskFile
from .methods import METHODS


def path(task: str, method: str) -> Path:
    return Path(
        str(resources.files("plasticine_srl_envs.assets") / "encoders" / f"{task.lower()}-{method}.safetensors")
    )


def find(task: TaskFile, method: str) -> Path:
    """The checkpoint, or an error with the commands that train one."""
    if task.is_built_in and (found := path(task.name, method)).exists():
        return found
    source = task.name if task.is_built_in else shlex.quote(str(task.path))
    raise ValueError(
        f"No {method} weights ship for {source}. Train them with `plasticine collect {source} --out data && "
        f"plasticine train data --method {method} --out encoder`, then pass checkpoint='encoder' "
        "(--encoder encoder on the command line)."
    )


def resolve(name: str, task: str) -> str:
    """A method's name stands for its shipped encoder, unless there is a file or folder of that name."""
    if name.lower() in METHODS and not os.path.exists(name):
        return str(find(task_files.load(task), name.lower()))
    return name
