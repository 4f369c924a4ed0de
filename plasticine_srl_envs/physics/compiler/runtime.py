"""Starting Taichi, and compiling and launching kernels on it.

Taichi starts at the first launch, never at import, so that workers can fork before it. A runtime
that the user started is left as it is, and their later `ti.init` only costs a recompile.

This module and `lanes` reach below Taichi's public interface, for SIMD code and for launches that
cost microseconds. That is why the package pins Taichi's version.
"""

import atexit
import contextlib
import copy
import ctypes
import io
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any

import numpy as np
import taichi as ti
import torch
from taichi._lib import core
from taichi.lang import impl
from taichi.lang.ast import ASTTransformerContext
from taichi.lang.kernel_arguments import decl_ndarray_arg, decl_scalar_arg

from ...support import threads
from ...support.isolation import without_denormals
from .lanes import Tables

#: Integers and contiguous tensors, by name.
Arguments = Mapping[str, int | torch.Tensor]

#: Held around every use of Taichi and of the shared scratch memory.
LOCK = threading.RLock()

# Taichi's own passes take minutes on long straight-line code and add nothing to LLVM's.
_OPTIONS = {
    "advanced_optimization": False,
    "cfg_optimization": False,
    "make_cpu_multithreading_loop": False,
    "cpu_block_dim_adaptive": False,
    "make_thread_local": False,
    "cache_loop_invariant_global_vars": False,
    "fast_math": True,
    "debug": False,
    "check_out_of_bound": False,
}

_forked_after_start = False
#: Taichi aborts if it compiles on another thread than the one that started it. So on the CPU one thread does both.
_COMPILER = futures.ThreadPoolExecutor(1, "plasticine-compiler")


def _after_fork() -> None:
    global _forked_after_start
    _forked_after_start = impl.get_runtime().prog is not None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Wait for other threads' kernels. Refuses in a forked child, where Taichi would hang."""
    if _forked_after_start:
        raise RuntimeError(
            "This process was forked after the simulator had started, and Taichi cannot run in it. Start workers with "
            "'spawn': SubprocVecEnv(..., start_method='spawn') or make_vec(..., vector_kwargs={'context': 'spawn'})."
        )
    with LOCK:
        yield


def _stop() -> None:
    """Taichi writes its cache of kernels only when it is stopped."""
    if not _forked_after_start:
        with LOCK:
            try:
                ti.reset()
            except RuntimeError:  # The cache's folder is not writable. Freeing a runtime that is left so would crash.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(impl.get_runtime().prog))


def _program(device: torch.device) -> Any:
    arch = ti.cuda if device.type == "cuda" else core.host_arch()
    if impl.get_runtime().prog is None:
        try:
            with contextlib.redirect_stdout(io.StringIO()), threads.kept_apart(count := threads.cores()):
                options = {"cpu_max_num_threads": count, "num_compile_threads": 0}  # So the workers are all that start.
                ti.init(arch=arch, enable_fallback=False, log_level=ti.ERROR, **options)
        except BaseException:  # After Ctrl-C it would stay half started.
            ti.reset()
            raise
        atexit.register(_stop)
    program = impl.get_runtime().prog
    if program.config().arch != arch:
        raise RuntimeError(
            f"Taichi already runs on {program.config().arch.name} in this process, so it cannot simulate on "
            f"{device.type}. Use one device in a process, and give any ti.init of your own the same one."
        )
    return program


@contextlib.contextmanager
def _configured(config: Any, options: Mapping[str, Any]) -> Iterator[None]:
    before = {name: copy.deepcopy(getattr(config, name)) for name in options}  # Types come by reference.
    try:
        for name, value in options.items():
            setattr(config, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(config, name, value)


def _position(context: Any, node: Any) -> str:
    """Taichi's own typesets the source of every expression, in case of an error, and that is slow."""
    return f'File "{context.file}", line {node.lineno + context.lineno_offset}:\n'


class Kernel:
    """A kernel over named arrays and integers, compiled at its first launch. Arguments stay set between launches.

    Args:
        body: a `ti.func` that takes a dict of all the arguments.
        arrays: each array's element type. The kernel sees them all as flat.
        integers: the names of the integer arguments.
        simd: keep Taichi's vectors whole, so that they become SIMD registers.
    """

    def __init__(
        self, body: Callable[..., None], arrays: Mapping[str, Any], integers: Sequence[str], simd: bool
    ) -> None:
        arrays = {**arrays, "tables": ti.f32}
        self._body, self._arrays, self._integers, self._simd = body, arrays, integers, simd
        self._places = {name: (index,) for index, name in enumerate([*arrays, *integers])}
        self._program: Any = None
        self._shared: Any = None
        self._addresses: dict[str, int] = {}
        self._device_type = ""

    def _compile_for(self, device: torch.device) -> None:
        def work() -> None:
            with without_denormals():
                program = _program(device)
                impl.get_runtime().started_by_compiler = True  # A later `ti.init` makes a new one.
                self._compile(program)

        runtime = impl.get_runtime()
        if device.type != "cpu" or not (runtime.prog is None or hasattr(runtime, "started_by_compiler")):
            self._compile(_program(device))
            return
        job = _COMPILER.submit(work)
        try:
            job.result()
        finally:
            futures.wait([job])  # After Ctrl-C too, since nothing else may use Taichi meanwhile.

    def _compile(self, program: Any) -> None:
        def declare() -> dict[str, Any]:
            arguments = {
                name: decl_ndarray_arg(element, 1, name, False, core.BoundaryMode.UNSAFE)
                for name, element in self._arrays.items()
            }
            arguments |= {name: decl_scalar_arg(ti.i32, name, 0) for name in self._integers}
            impl.get_runtime().compiling_callable.finalize_params()
            Tables.current = Tables(arguments["tables"])
            return arguments

        body = self._body

        @ti.kernel
        def plasticine():  # type: ignore[no-untyped-def]
            body(declare())

        # A runtime that the user started may have other default types.
        types = {"default_fp": ti.f32, "default_ip": ti.i32}
        options = _OPTIONS | types | {"real_matrix_scalarize": not self._simd}
        with (
            _configured(program.config(), options),
            _configured(impl.get_runtime(), types),
            _configured(ASTTransformerContext, {"get_pos_info": _position}),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", SyntaxWarning)  # About calling plain Python, which `lanes` is for.
            self._kernel = plasticine._primal.compiled_kernels[plasticine._primal.ensure_compiled()]
            self._binary = program.compile_kernel(program.config(), program.get_device_caps(), self._kernel)
        self._program, self._shared = program, None
        self._tables = torch.from_numpy(
            np.concatenate([*(each.values for each in Tables.current.starts), [0]], dtype=np.float32)
        )

    def launch(self, device: torch.device, shared: Arguments, fresh: Arguments) -> None:
        """Run, inside `exclusive`. `shared` is read again only when it is another object than last time."""
        with without_denormals():  # Starting Taichi sets that too, which must not outlast the call.
            if device.index:
                self._launch_on_first_gpu(shared, fresh)
            else:
                self._launch(device, shared, fresh)

    def _launch_on_first_gpu(self, shared: Arguments, fresh: Arguments) -> None:
        """Taichi knows no other, so tensors go there and back."""
        first, given = torch.device("cuda", 0), {**shared, **fresh}
        copies = {name: value if isinstance(value, int) else value.to(first) for name, value in given.items()}
        with torch.cuda.device(first):
            self._launch(first, {}, copies)
        for name, value in given.items():
            if isinstance(value, torch.Tensor) and copies[name] is not value:
                value.data.copy_(copies[name])  # type: ignore[arg-type]

    def _launch(self, device: torch.device, shared: Arguments, fresh: Arguments) -> None:
        if self._program is None or self._program is not impl.get_runtime().prog or device.type != self._device_type:
            self._compile_for(device)
            self._device_type, self._tables = device.type, self._tables.to(device)
        if shared is not self._shared or device.type != "cpu":  # The CUDA launcher writes to its context.
            self._context, self._shared, self._addresses = self._kernel.make_launch_context(), None, {}
            self._set({**shared, "tables": self._tables})
            self._shared = shared
        self._set(fresh)
        if device.type == "cuda":  # Taichi launches on the null stream, which torch's side streams do not wait for.
            torch.cuda.default_stream().wait_stream(torch.cuda.current_stream())
        self._program.launch_kernel(self._binary, self._context)
        if device.type == "cuda":
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())

    def _set(self, arguments: Arguments) -> None:
        for name, value in arguments.items():
            if isinstance(value, int):
                self._context.set_arg_int(self._places[name], value)
            elif self._addresses.get(name) != (address := value.data_ptr()):  # Kernels never ask for its length.
                self._context.set_arg_external_array_with_shape(self._places[name], address, value.nbytes, (1,), 0)
                self._addresses[name] = address
