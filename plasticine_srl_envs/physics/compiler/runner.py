"""Running a program: its scratch memory, its workers and its launch."""

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import taichi as ti
import torch

from ...support import threads
from ...support.isolation import own_settings
from . import runtime, schedules
from .program import Array, Program, Target

#: A block of float32 fills a register. Wider blocks would not fit the registers, and spill to memory.
_CPU_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
# These bound the scratch memory, and keep every index into it within 30 bits.
_MOST_SCRATCH_BYTES = 8 * 2**30
_MOST_ELEMENTS = 2**30
#: The threads of a worker on a GPU, and the workers that each of its multiprocessors gets.
_GPU_WIDTH, _GPU_DEPTH = 128, 2


def parts_for(n: int) -> int:
    """Into how many parts `n` items are split. More parts have more to exchange, so it grows as a root."""
    return max(1, min(threads.cores(), 16, round(math.sqrt(n) / 12)))


def _home(device: torch.device) -> torch.device:
    """Where Taichi runs."""
    return torch.device("cuda", 0) if device.type == "cuda" else device


def _resources(device: torch.device, thread_count: int) -> tuple[int, int]:
    """How many workers a device has room for, and how many bytes of scratch memory."""
    if device.type == "cpu":
        return min(thread_count, threads.cores()), _MOST_SCRATCH_BYTES
    gpu = torch.cuda.get_device_properties(_home(device))
    return _GPU_DEPTH * gpu.multi_processor_count, min(_MOST_SCRATCH_BYTES, gpu.total_memory // 8)


#: Scratch memory, shared by every program. Each leaves the arrays that must start at zero as it found them.
_pool: dict[tuple[str, torch.dtype, torch.device], torch.Tensor] = {}


def _scratch(name: str, size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    key = (name, dtype, device)
    if key not in _pool or len(_pool[key]) < size:
        if device.type == "cpu":  # The system commits these pages only when they are touched, and few are.
            _pool[key] = torch.frombuffer(mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY), dtype=dtype)
        else:
            _pool[key] = torch.zeros(size, dtype=dtype, device=_home(device))
    return _pool[key][:size]


@dataclass(frozen=True)
class _Plan:
    """All that launches of one size have in common."""

    size: tuple[int, int, int]
    kernel: runtime.Kernel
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
        arrays["tickets"], integers = ti.i32, [*program.size_names, "batch", "slots", "workers"]
        if concurrent:
            arrays["turns"], integers = ti.i32, [*integers, "crew"]
            bodies = [schedules.crews(program, target, _GPU_WIDTH if device.type == "cuda" else 1)]
        else:
            integers.append("patience")
            bodies = [schedules.teams(program, target, alone) for alone in (False, True)]
        self._kernels = [runtime.Kernel(body, arrays, integers, simd=not concurrent) for body in bodies]
        self._plan = _Plan((0, 0, 0), self._kernels[0], {}, [])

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
            shared["tickets"].zero_()
            if on_cpu and shared["workers"] > 1:
                threads.rest_torch()
            self._plan.kernel.launch(self._device, shared, inputs | outputs)
        return outputs

    def _layout(self, array: Array, sizes: Mapping[str, int]) -> tuple[list[int], torch.dtype]:
        shape = array.extents(sizes) + {"block": [self._target.lanes], "quad": [4]}.get(array.element, [])
        return shape, {"double": torch.float64, "int": torch.int32}.get(array.element, self._dtype)

    def _sizes(self, n: int, parts: int) -> dict[str, int]:
        counts = {"blocks": n, **self._program.counts}
        return {"n": n, "parts": parts} | {name: -(-count // self._target.lanes) for name, count in counts.items()}

    def _slots_that_fit(self, sizes: Mapping[str, int], room: int) -> int:
        one = {**sizes, "slot": 1, "part": sizes["parts"]}
        scratch = [array for array in self._program.arrays.values() if array.role == "scratch"]
        size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in (self._layout(each, one) for each in scratch))
        if (longest := max(math.prod(array.extents(one)) for array in scratch)) > _MOST_ELEMENTS:
            raise ValueError(
                f"One env of {sizes['n']:,} particles is too large for this grid and time step; use fewer."
            )
        return max(1, min(room // size, _MOST_ELEMENTS // longest))

    @own_settings(grad=False)  # What is kept must not be an inference tensor.
    def _make_plan(self, batch: int, n: int, thread_count: int) -> _Plan:
        program, concurrent = self._program, self._target.concurrent
        parts = parts_for(n) if program.divisible and not concurrent else 1
        sizes, (workers, room) = self._sizes(n, parts), _resources(self._device, thread_count)
        slots = min(batch, workers, self._slots_that_fit(sizes, room))
        shared: dict[str, Any] = {**sizes, "batch": batch, "slots": slots}
        integers: dict[str, Any] = {"dtype": torch.int32, "device": _home(self._device)}
        if concurrent:
            crew = min(workers // slots, -(-n // _GPU_WIDTH))
            shared.update(workers=slots * crew, crew=crew, turns=torch.tensor(schedules.turns(program), **integers))
            lines, alone = 2 + crew, False
        else:
            shared.update(workers=min(workers, slots * parts), patience=20_000 + 20 * n // parts)
            # A process with threads to spare may split this program later, and would then compile it twice.
            lines, alone = 1 + parts, shared["workers"] == 1 and (thread_count == 1 or not program.divisible)
        shared["tickets"] = torch.zeros(slots * lines * schedules.LINE, **integers)
        plan = _Plan((batch, n, thread_count), self._kernels[alone], shared, [])
        for name, array in self._program.arrays.items():
            shape, dtype = self._layout(array, {"env": batch, "slot": slots, "part": slots * parts} | sizes)
            if array.role == "scratch":
                plan.shared[name] = _scratch(name, math.prod(shape), dtype, self._device)
            else:
                plan.passed.append((name, array.role, shape, dtype))
        return plan
