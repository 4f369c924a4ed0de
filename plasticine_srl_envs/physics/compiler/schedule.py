"""Running a program: as teams of CPU threads in one launch, or one GPU thread an item."""

import math
import mmap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import taichi as ti
import torch

from ...support import threads
from ...support.isolation import own_settings
from . import runtime
from .lanes import Value, inline
from .program import Array, Phase, Program, Target, Workspace

_CPU_LANES = 16
# These bound the scratch memory, and keep every index into it within 30 bits.
_MOST_SCRATCH_BYTES = 8 * 2**30
_MOST_ELEMENTS = 2**30
_MOST_GPU_SLOTS = 16
#: Integers in a cache line. Threads that write to one line slow each other.
_LINE = 16


def _index(phase: Phase, stage: Value) -> Value:
    return phase.indices.start + phase.indices.step * (stage - phase.first_stage)


@inline
def _run_stage(program: Program, w: Workspace, stage: Value) -> None:
    for phase in ti.static(program.phases):
        if phase.stages.start <= stage < phase.stages.stop:
            index = _index(phase, stage)
            start, stop = phase.over.blocks(w)
            for block in range(start, stop):
                phase.function(w, index, block)


def _teams(program: Program, target: Target, alone: bool) -> Callable[..., None]:
    """The CPU schedule. The workers of a slot take its envs through their stages together.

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
        team = (a["workers"] - slot + slots - 1) // slots
        first_part = worker // slots * parts // team
        finished = slot * (1 + parts) * _LINE  # The slot's count of finished jobs; each part's claims follow it.
        for turn in range((a["batch"] - slot + slots - 1) // slots * program.stages):
            env = slot + turn // program.stages * slots
            for offset in range(parts):
                part = (first_part + offset) % parts
                if ti.atomic_max(a["tickets"][finished + (1 + part) * _LINE], turn + 1) <= turn:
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


def _threads(program: Program, target: Target, phase: Phase) -> Callable[..., None]:
    """The GPU schedule, for one phase: a thread for each block of each env."""

    @inline
    def body(a: Mapping[str, Any]) -> None:
        for index in range(a["slots"] * a["width"]):
            slot = index // a["width"]
            w = Workspace(program, target, a, a["first_env"] + slot, slot, 0)
            block = index % a["width"]
            _, stop = phase.over.blocks(w)
            while block < stop:
                phase.function(w, _index(phase, a["stage"]), block)
                block += a["width"]

    return body


def parts_for(n: int) -> int:
    """Into how many parts `n` items are split. More parts have more to exchange, so it grows as a root."""
    return max(1, min(threads.cores(), 16, round(math.sqrt(n) / 12)))


#: Scratch memory, shared by every program. Each leaves the arrays that must start at zero as it found them.
_pool: dict[tuple[str, torch.dtype, torch.device], torch.Tensor] = {}


def _scratch(name: str, size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    key = (name, dtype, device)
    if key not in _pool or len(_pool[key]) < size:
        if device.type == "cpu":  # The system commits these pages only when they are touched, and few are.
            _pool[key] = torch.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype=dtype)
        else:
            _pool[key] = torch.zeros(size, dtype=dtype, device="cuda:0")  # Where Taichi runs.
    return _pool[key][:size]


@dataclass(frozen=True)
class _Plan:
    """All that launches of one size have in common."""

    size: tuple[int, int, int]
    #: The scratch memory and the integers.
    shared: dict[str, Any]
    #: The caller's arrays: name, role, shape and type.
    passed: list[tuple[str, str, list[int], torch.dtype]]


class Runner:
    """A program, compiled for a device and a float type when it is first called.

    Args:
        concurrent: use the GPU's schedule, which the CPU can run too, slowly.
    """

    def __init__(self, program: Program, dtype: torch.dtype, device: torch.device, concurrent: bool) -> None:
        self._program, self._dtype, self._device = program, dtype, device
        real = ti.f64 if dtype == torch.float64 else ti.f32
        self._target = target = Target(real, 1 if concurrent else _CPU_LANES, concurrent)
        arrays = {name: target.element_type(array) for name, array in program.arrays.items()}
        integers = [*program.size_names, "batch", "slots"]
        if concurrent:
            integers += ["first_env", "stage", "width"]
            bodies = [_threads(program, target, phase) for phase in program.phases]
        else:
            integers += ["workers", "patience"]
            arrays["tickets"] = ti.i32
            bodies = [_teams(program, target, alone) for alone in (False, True)]
        self._kernels = [runtime.Kernel(body, arrays, integers, simd=not concurrent) for body in bodies]
        self._plan = _Plan((0, 0, 0), {}, [])

    def __call__(self, batch: int, n: int, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """Run on `batch` envs of `n` items, and return the outputs by name."""
        with runtime.exclusive():
            if self._plan.size != (size := (batch, n, threads.count())):
                self._plan = self._make_plan(*size)
            shared, outputs, on_cpu = self._plan.shared, {}, self._device.type == "cpu"
            for name, role, shape, dtype in self._plan.passed:
                if role == "input":
                    tensor = inputs[name]
                    if not (tensor.dtype is dtype and tensor.is_cpu and on_cpu and tensor.is_contiguous()):
                        inputs[name] = tensor.to(self._device, dtype).contiguous()
                    assert tensor.numel() == math.prod(shape) or -1 in shape, name
                else:
                    outputs[name] = (torch.zeros if role == "sum" else torch.empty)(
                        shape, dtype=dtype, device=self._device
                    )
            if self._target.concurrent:
                self._launch_each_phase(shared, inputs | outputs)
            else:
                shared["tickets"].zero_()
                if shared["workers"] > 1:
                    threads.rest_torch()
                # A process with threads to spare may split this program later, and would then compile it twice.
                alone = shared["workers"] == 1 and (size[2] == 1 or not self._program.divisible)
                self._kernels[alone].launch(self._device, shared, inputs | outputs)
        return outputs

    def _layout(self, array: Array, sizes: Mapping[str, int]) -> tuple[list[int], torch.dtype]:
        shape = array.extents(sizes) + {"block": [self._target.lanes], "quad": [4]}.get(array.element, [])
        return shape, {"double": torch.float64, "int": torch.int32}.get(array.element, self._dtype)

    def _sizes(self, n: int, parts: int) -> dict[str, int]:
        counts = {"blocks": n, **self._program.counts}
        return {"n": n, "parts": parts} | {name: -(-count // self._target.lanes) for name, count in counts.items()}

    def _slots_that_fit(self, sizes: Mapping[str, int]) -> int:
        one = {**sizes, "slot": 1, "part": sizes["parts"]}
        scratch = [array for array in self._program.arrays.values() if array.role == "scratch"]
        room = sum(math.prod(shape) * dtype.itemsize for shape, dtype in (self._layout(each, one) for each in scratch))
        if (longest := max(math.prod(array.extents(one)) for array in scratch)) > _MOST_ELEMENTS:
            raise ValueError(
                f"One env of {sizes['n']:,} particles is too large for this grid and time step; use fewer."
            )
        return max(1, min(_MOST_SCRATCH_BYTES // room, _MOST_ELEMENTS // longest))

    @own_settings(grad=False)  # What is kept must not be an inference tensor.
    def _make_plan(self, batch: int, n: int, thread_count: int) -> _Plan:
        target, workers = self._target, min(thread_count, threads.cores())
        parts = parts_for(n) if self._program.divisible and not target.concurrent else 1
        sizes = self._sizes(n, parts)
        slots = min(batch, _MOST_GPU_SLOTS if target.concurrent else workers, self._slots_that_fit(sizes))
        plan = _Plan((batch, n, thread_count), {**sizes, "batch": batch, "slots": slots}, [])
        if not target.concurrent:
            plan.shared["tickets"] = torch.zeros(slots * (1 + parts) * _LINE, dtype=torch.int32)
            plan.shared.update(workers=min(workers, slots * parts), patience=20_000 + 20 * n // parts)
        for name, array in self._program.arrays.items():
            shape, dtype = self._layout(array, {"env": batch, "slot": slots, "part": slots * parts} | sizes)
            if array.role == "scratch":
                plan.shared[name] = _scratch(name, math.prod(shape), dtype, self._device)
            else:
                plan.passed.append((name, array.role, shape, dtype))
        return plan

    def _launch_each_phase(self, shared: Mapping[str, Any], tensors: Mapping[str, torch.Tensor]) -> None:
        batch, slots = shared["batch"], shared["slots"]
        try:
            for first_env in range(0, batch, slots):
                group = {**tensors, "first_env": first_env, "slots": min(slots, batch - first_env)}
                for stage in range(self._program.stages):
                    for phase, kernel in zip(self._program.phases, self._kernels, strict=True):
                        if stage in phase.stages:
                            width = phase.over.threads(shared["n"])
                            kernel.launch(self._device, shared, group | {"stage": stage, "width": width})
        except BaseException:  # An interrupted program leaves its scratch memory dirty.
            for name, array in self._program.arrays.items():
                if array.role == "scratch":
                    shared[name].zero_()
            raise
