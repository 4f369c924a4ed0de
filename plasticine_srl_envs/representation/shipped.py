"""The trained encoders that come with the package."""

import functools
import os
import shlex
from importlib import resources
from pathlib import Path

from ..tasks import files as task_files
from ..tasks.files import TaskFile

FOLDER = Path(str(resources.files("plasticine_srl_envs.assets") / "encoders"))


def path(task: str, method: str, network: str = "pointnet") -> Path:
    return FOLDER / f"{task}-{method}{'' if network == 'pointnet' else f'-{network}'}.safetensors".lower()


@functools.cache
def methods() -> list[str]:
    return sorted({each.stem.split("-")[1] for each in FOLDER.glob("*.safetensors")})


def is_name(name: object) -> bool:
    """A method's name stands for its shipped encoder, unless there is a file or folder of that name."""
    return isinstance(name, str) and name.lower() in methods() and not os.path.exists(name)


def find(task: TaskFile | str, method: str, network: object = None) -> Path:
    """The checkpoint, or an error with the commands that train one."""
    task = task_files.load(task) if isinstance(task, str) else task
    name = "pointnet" if network is None else network.lower() if isinstance(network, str) else ""
    if name not in ("pointnet", "pcn"):
        raise ValueError(f"Shipped encoders have the network 'pointnet' or 'pcn'; for {network!r}, pass a checkpoint.")
    if task.is_built_in and (found := path(task.name, method, name)).exists():
        return found
    source, flag = task.name if task.is_built_in else shlex.quote(str(task.path)), " --network pcn" * (name == "pcn")
    raise ValueError(
        f"No {method} weights{' of a PCN' * bool(flag)} ship for {source}. Train them with "
        f"`plasticine collect {source} --out data && plasticine train data --method {method}{flag} --out encoder`, "
        "then pass checkpoint='encoder' (--encoder encoder on the command line)."
    )
