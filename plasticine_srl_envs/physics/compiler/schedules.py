"""The order in which threads work through a program. Either way, all of a batch takes one launch."""

from collections.abc import Callable, Mapping
from typing import Any

import taichi as ti

from .lanes import Value, inline
from .program import Phase, Program, Target, Workspace

#: Integers in a cache line. Threads that write to one line slow each other.
LINE = 32


def _index(phase: Phase, stage: Value) -> Value:
    return phase.indices.start + phase.indices.step * (stage - phase.first_stage)


def _share(count: Value, slot: Value, slots: Value) -> Value:
    """How many of so many things a slot gets, when they are dealt out in turn."""
    return (count - slot + slots - 1) // slots


@inline
def _run_stage(program: Program, w: Workspace, stage: Value) -> None:
    for phase in ti.static(program.phases):
        if phase.stages.start <= stage < phase.stages.stop:
            index = _index(phase, stage)
            start, stop = phase.over(w)
            for block in range(start, stop):
                phase.function(w, index, block)


def teams(program: Program, target: Target, alone: bool) -> Callable[..., None]:
    """The CPU's schedule. A worker is a thread, and those of a slot take its envs through their stages together.

    In each stage a worker claims its own parts and then any still unclaimed, and waits for the
    stage to end. So no worker depends on another having started. If the wait grows long, as on a
    busy machine, it leaves the rest to whoever finishes the stage, and frees its core.

    Args:
        alone: there is one worker, and it runs on the calling thread, which spares waking another.
    """

    @inline
    def work(a: Mapping[str, Any], worker: Value) -> None:
        slots, parts = a["slots"], a["parts"]
        slot = worker % slots
        first_part = worker // slots * parts // _share(a["workers"], slot, slots)
        finished = slot * (1 + parts) * LINE  # The slot's count of finished jobs; each part's claims follow it.
        for turn in range(_share(a["batch"], slot, slots) * program.stages):
            env = slot + turn // program.stages * slots
            for offset in range(parts):
                part = (first_part + offset) % parts
                if ti.atomic_max(a["tickets"][finished + (1 + part) * LINE], turn + 1) <= turn:
                    _run_stage(program, Workspace(program, target, a, env, slot, part), turn % program.stages)
                    ti.atomic_add(a["tickets"][finished], 1)
            waited = 0
            while waited < a["patience"] and ti.atomic_or(a["tickets"][finished], 0) < (turn + 1) * parts:
                waited += 1
            if waited == a["patience"]:
                break

    @inline
    def body(a: Mapping[str, Any]) -> None:
        if ti.static(alone):
            if a["workers"] == 1:  # Taichi runs only a kernel's outermost loops in parallel.
                work(a, 0)
        else:
            ti.loop_config(block_dim=1)
            for worker in range(a["workers"]):
                work(a, worker)

    return body


def turns(program: Program) -> list[tuple[int, int]]:
    """Each stage and the number of each of its phases, in order."""
    numbered = list(enumerate(program.phases))
    return [(stage, number) for stage in range(program.stages) for number, phase in numbered if stage in phase.stages]


def crews(program: Program, target: Target, width: int) -> Callable[..., None]:
    """The GPU's schedule. A worker is a CUDA block of `width` threads, and each slot has a crew of workers.

    Each of the `turns` is cut into as many jobs as a crew has workers. They claim jobs in order, and start one when
    all those of earlier turns have finished. So here too no worker depends on another having started. With a
    `width` of one, a CPU can run it.
    """
    count = len(turns(program))
    meet, publish = (ti.simt.block.sync, ti.simt.grid.memfence) if width > 1 else (lambda: None,) * 2

    @inline
    def next_job(a: Mapping[str, Any], worker: Value, rank: Value, last: Value, jobs: Value) -> Value:
        crew, job = a["crew"], last + 1
        meet()
        if crew > 1:
            finished = worker % a["slots"] * (2 + crew) * LINE  # Then the count of claims, then each worker's job.
            own = finished + (2 + worker // a["slots"]) * LINE
            if rank == 0:
                publish()
                ti.atomic_add(a["tickets"][finished], ti.min(job, 1))
                a["tickets"][own] = claimed = ti.atomic_add(a["tickets"][finished + LINE], 1)
                while claimed < jobs and ti.atomic_or(a["tickets"][finished], 0) < claimed // crew * crew:
                    pass
                publish()
            meet()
            job = a["tickets"][own]
        return job

    @inline
    def body(a: Mapping[str, Any]) -> None:
        ti.loop_config(block_dim=width)
        for thread in range(a["workers"] * width):
            worker, rank, slots, crew = thread // width, thread % width, a["slots"], a["crew"]
            slot = worker % slots
            jobs = _share(a["batch"], slot, slots) * count * crew
            job = next_job(a, worker, rank, -1, jobs)
            while job < jobs:
                turn = job // crew
                stage, wanted = a["turns"][turn % count * 2], a["turns"][turn % count * 2 + 1]
                w = Workspace(program, target, a, slot + turn // count * slots, slot, 0)
                for number, phase in ti.static(enumerate(program.phases)):
                    if number == wanted:
                        block, stop = job % crew * width + rank, phase.over(w)[1]
                        while block < stop:
                            phase.function(w, _index(phase, stage), block)
                            block += crew * width
                job = next_job(a, worker, rank, job, jobs)

    return body
