"""What several verbs take."""

from pathlib import Path
from typing import Annotated, Any

import tyro

from ..tasks.names import RANDOM_TASKS, TASKS

NAMES = (*TASKS, *RANDOM_TASKS)
Task = Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="TASK", help=f"{', '.join(NAMES)}, or a task file.")]
Data = Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="DATA", help="A folder from `plasticine collect`.")]
Out = Annotated[Path, tyro.conf.arg(help="The run's folder. The same command again resumes it.")]
Episodes = Annotated[int | None, tyro.conf.arg(help="How many to train for. Default: as many as suit the task.")]
Device = Annotated[str, tyro.conf.arg(help="cpu, cuda, cuda:N, or auto for a GPU where there is one.")]
Overwrite = Annotated[
    bool, tyro.conf.FlagCreatePairsOff, tyro.conf.arg(help="Replace the earlier run. No file of yours is removed.")
]


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
