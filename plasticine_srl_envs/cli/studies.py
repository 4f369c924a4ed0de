"""The verbs that run several stages."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal, get_args

import tyro

from ..study import demo as demonstration
from ..study import fitting
from ..study.conduct import Machines, Scope, Study
from ..study.recipes import Simulation
from ..study.scheduling.sizes import NOTES, Sizes, preset_for
from ..support import limits
from .agents import report
from .arguments import Device, Out, Overwrite, Task, given


def demo(
    task: Task = "RandomRope",
    out: Out = Path("runs/demo"),
    n_particles: int | None = None,
    length: float = 1.0,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Run the whole pipeline at a small size, in a few minutes.

    Args:
        n_particles: Default: the task's, up to 1000.
        length: Scales the data and the training.
    """
    length = limits.number("length", length, positive=True)
    results = demonstration.demo(task, out, n_particles, length, overwrite, device)
    if results.score:
        print(f"\n{results.score}\nSee {out / 'score' / 'score.png'}")
    print("\nMBPO's policy, which sees the material only through the new DiffSRL encoder:")
    report(results.policy, out / "mbpo")


#: Each size of a study, to change from the preset's.
Changes = dataclasses.make_dataclass(
    "Changes",
    [
        (field.name, Annotated[get_args(field.type)[0] | None, tyro.conf.arg(help=f"{NOTES[field.name]}.")], None)
        for field in dataclasses.fields(Sizes)
    ],
    namespace={"__doc__": "Sizes. Default: the preset's."},
    frozen=True,
)


def study(
    out: Out,
    preset: Literal["quick", "laptop", "paper"] = "laptop",
    estimate: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
    scope: Scope = Scope(),
    machines: Machines = Machines(),
    sizes: Changes = Changes(),  # type: ignore[valid-type]  # noqa: B008
    overwrite: Overwrite = False,
) -> None:
    """Rank encoders on the random tasks, run the DiffSRL paper's experiments, and write a report.

    Args:
        preset: quick only tries things out; laptop is sized for four hours on two cores; paper has the paper's sizes.
        estimate: Only print the time, disk and memory that it would take.
    """
    planned = Study(
        out, dataclasses.replace(preset_for(out, preset, overwrite), **given(**vars(sizes))), scope, machines
    )
    if not estimate:
        planned.check(overwrite)
    print(planned.estimate(overwrite), flush=True)
    if estimate:
        return
    failures = planned.run(overwrite)
    print(f"See {out / 'report' / 'index.html'}")
    for name, error in failures.items():
        print(f"{name} failed. {error}")
    if failures:
        raise ValueError(f"{len(failures)} jobs failed; see {out / 'jobs'}/*/logs. The same command tries them again.")


def fit(
    task: Task,
    recordings: Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="RECORDING")],
    out: Out,
    friction: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False,
    simulation: Simulation = Simulation(),
    overwrite: Overwrite = False,
) -> None:
    """Find the material with which a task matches observed clouds. The task's own is the first guess.

    Args:
        recordings: Folders, each with the tools' path.csv and clouds that are named by their step, as cloud-12.ply.
        friction: Find that of the floor and that of the tools too.
    """
    print(fitting.fit(task, recordings, out, friction=friction, simulation=simulation, overwrite=overwrite))
    print(f"See {out / 'fit.png'}. The task with this material is {out / 'task.yaml'}")
