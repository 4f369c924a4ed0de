"""Running a program: as teams of CPU threads in one launch, or one GPU thread a particle."""

import math
import mmap
from collections.abc import Callable, Mapping
from typing import Any

import taichi as ti
import torch

from . import runtime
from .constants import GRID
from .lanes import Value, inline
from .program import Array, Phase, Program, Target, Workspace

_CPU_LANES = 16
#: Bounds the scratch memory, and keeps every index into it within 32 bits.
_MOST_PARTS_IN_FLIGHT = 64
_MOST_GPU_SLOTS = 16
#: Integers in a cache line. Threads that write to one line slow each other.
_LINE = 16


@inline
def _blocks(w: Workspace, over: str) -> Value:
    """The range of blocks that a phase covers in this part."""
    start, stop = 0, 1
    if ti.static(over == "particles"):
        blocks = (w.n + w.lanes - 1) // w.lanes
        start, stop = blocks * w.part // w.parts, blocks * (w.part + 1) // w.parts
    if ti.static(over == "nodes"):
        stop = (w.listed_count[0] + w.lanes - 1) // w.lanes
    return start, stop


def _substep(phase: Phase, stage: Value) -> Value:
    return phase.substeps.start + phase.substeps.step * (stage - phase.first_stage)


@inline
def _run_stage(program: Program, w: Workspace, stage: Value) -> None:
    for phase in ti.static(program.phases):
        if phase.stages.start <= stage < phase.stages.stop:
            substep = _substep(phase, stage)
            start, stop = _blocks(w, phase.over)
            for block in range(start, stop):
                phase.function(w, substep, block)


def _teams(program: Program, target: Target) -> Callable[..., None]:
    """The CPU schedule. The workers of a slot take its envs through their stages together.

    In each stage a worker claims its own parts and then any still unclaimed, and waits for the
    stage to end. So no worker depends on another having started. If the wait grows long, as on a
    busy machine, it leaves the rest to whoever finishes the stage, and frees its core.
    """

    @inline
    def body(a: Mapping[str, Any]) -> None:
        tickets = ti.static(a["tickets"])
        ti.loop_config(block_dim=1)
        for worker in range(a["workers"]):
            slots, parts = a["slots"], a["parts"]
            slot = worker % slots
            team = (a["workers"] - slot + slots - 1) // slots
            first_part = worker // slots * parts // team
            rounds = (a["batch"] - slot + slots - 1) // slots * program.stages
            for turn in range(rounds):
                env = slot + turn // program.stages * slots
                for offset in range(parts):
                    part = (first_part + offset) % parts
                    if ti.atomic_max(tickets[slot, 1 + part, 0], turn + 1) <= turn:
                        _run_stage(program, Workspace(program, target, a, env, slot, part), turn % program.stages)
                        ti.atomic_add(tickets[slot, 0, 0], 1)
                patience = a["patience"]
                while patience > 0 and ti.atomic_or(tickets[slot, 0, 0], 0) < (turn + 1) * parts:
                    patience -= 1
                if patience == 0 and ti.atomic_or(tickets[slot, 0, 0], 0) < (turn + 1) * parts:
                    break

    return body


def _threads(program: Program, target: Target, phase: Phase) -> Callable[..., None]:
    """The GPU schedule, for one phase: a thread for each block of each env."""

    @inline
    def body(a: Mapping[str, Any]) -> None:
        for index in range(a["slots"] * a["width"]):
            slot = index // a["width"]
            w = Workspace(program, target, a, a["first_env"] + slot, slot, 0)
            block = index % a["width"]
            _, stop = _blocks(w, phase.over)
            while block < stop:
                phase.function(w, _substep(phase, a["stage"]), block)
                block += a["width"]

    return body


def parts_for(n: int) -> int:
    """Into how many parts `n` particles are split. More parts share more nodes, so it grows as a root."""
    return max(1, min(runtime.cores(), 16, round(math.sqrt(n) / 12)))


#: Scratch memory, shared by every program. Each leaves the arrays that must start at zero as it found them.
_pool: dict[tuple[str, torch.dtype, torch.device], torch.Tensor] = {}


def _scratch(name: str, shape: list[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    key, size = (name, dtype, device), max(1, math.prod(shape))
    if key not in _pool or len(_pool[key]) < size:
        if device.type == "cpu":  # The system commits these pages only when they are touched, and few are.
            _pool[key] = torch.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype=dtype)
        else:
            _pool[key] = torch.zeros(size, dtype=dtype, device=device)
    return _pool[key][: math.prod(shape)].view(shape)


class Runner:
    """A program, compiled for a device and a float type when it is first called.

    Args:
        concurrent: use the GPU's schedule, which the CPU can run too, slowly.
    """

    def __init__(self, program: Program, dtype: torch.dtype, device: torch.device, concurrent: bool) -> None:
        self._program, self._dtype, self._device = program, dtype, device
        real = ti.f64 if dtype == torch.float64 else ti.f32
        self._target = target = Target(real, 1 if concurrent else _CPU_LANES, concurrent)
        arrays = {name: (target.element_type(array), array.axes) for name, array in program.arrays.items()}
        integers = ["n", "parts", "slots"]
        if concurrent:
            integers += ["first_env", "stage", "width"]
            bodies = [_threads(program, target, phase) for phase in program.phases]
        else:
            integers += ["batch", "workers", "patience"]
            arrays["tickets"] = (ti.i32, 3)
            bodies = [_teams(program, target)]
        self._kernels = [runtime.Kernel(body, arrays, integers, simd=not concurrent) for body in bodies]

    def __call__(self, batch: int, n: int, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        """Run on `batch` envs of `n` particles, and return the outputs by name."""
        lanes, concurrent = self._target.lanes, self._target.concurrent
        parts = parts_for(n) if self._program.divisible and not concurrent else 1
        threads = runtime.threads()
        slots = min(batch, _MOST_GPU_SLOTS) if concurrent else min(batch, threads, _MOST_PARTS_IN_FLIGHT // parts)
        sizes = {"env": batch, "slot": slots, "part": slots * parts, "n": n, "parts": parts}
        sizes |= {"blocks": -(-n // lanes), "node_blocks": GRID**3 // lanes}
        with runtime.exclusive():
            tensors = {name: self._tensor(name, array, sizes, inputs) for name, array in self._program.arrays.items()}
            integers = {"n": n, "parts": parts, "slots": slots, "batch": batch}
            if concurrent:
                self._launch_each_phase(tensors, integers)
            else:
                tensors["tickets"] = torch.zeros(slots, 1 + parts, _LINE, dtype=torch.int32)
                integers |= {"workers": min(threads, slots * parts), "patience": 20_000 + 20 * n // parts}
                self._kernels[0].launch(self._device, tensors, integers)
        return {name: tensors[name] for name, array in self._program.arrays.items() if array.role in ("output", "sum")}

    def _tensor(
        self, name: str, array: Array, sizes: Mapping[Any, int], inputs: Mapping[str, torch.Tensor]
    ) -> torch.Tensor:
        vector = {"block": self._target.lanes, "node": 4}.get(array.element)
        axes = (array.owner, *array.shape, array.row, vector)
        shape = [sizes[axis] if isinstance(axis, str) else axis for axis in axes if axis is not None]
        shape = [math.prod(shape[: len(array.shape)]), *shape[len(array.shape) :]] if array.flat else shape
        dtype = {"double": torch.float64, "int": torch.int32}.get(array.element, self._dtype)
        if array.role == "input":  # `view` is also the check that kernels cannot read past the end.
            return inputs[name].detach().to(self._device, dtype).contiguous().view(shape)
        if array.role == "scratch":
            return _scratch(name, shape, dtype, self._device)
        return (torch.zeros if array.role == "sum" else torch.empty)(shape, dtype=dtype, device=self._device)

    def _launch_each_phase(self, tensors: Mapping[str, torch.Tensor], integers: Mapping[str, int]) -> None:
        widths = {"once": 1, "particles": integers["n"], "nodes": min(integers["n"], 8192)}
        batch, slots = integers["batch"], integers["slots"]
        # Taichi launches on the null stream, which torch's own streams do not wait for.
        synchronize = torch.cuda.synchronize if self._device.type == "cuda" else lambda: None
        synchronize()
        try:
            for first_env in range(0, batch, slots):
                group = {**integers, "first_env": first_env, "slots": min(slots, batch - first_env)}
                for stage in range(self._program.stages):
                    for phase, kernel in zip(self._program.phases, self._kernels, strict=True):
                        if stage in phase.stages:
                            kernel.launch(self._device, tensors, group | {"stage": stage, "width": widths[phase.over]})
        except BaseException:
            _pool.clear()  # An interrupted program leaves its grids dirty.
            raise
        finally:
            synchronize()
