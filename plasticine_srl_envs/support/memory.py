"""How much memory this process may still take, and refusing work that needs more."""

import bisect
import contextlib
import ctypes
import functools
import platform
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

from .devices import CPU

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_PROCESS = Path("/proc/self")
#: In versions 2 and 1 of control groups: the files of the limit and of the use, and the prefix of the statistics.
_ACCOUNTS = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def require(what: str, name: str, size: int, need: Callable[[int], float], device: torch.device = CPU) -> None:
    """Refuse work that cannot fit, and name the largest size that would.

    Args:
        what: the work, as a sentence begins: "MBPO".
        name, size: the setting that decides its memory, and its value.
        need: the bytes that it would take at a size, beyond what the process holds now. It grows with the size.
        device: whose memory that is.
    """
    if (needed := need(size)) <= (free := available(device)):
        return
    # What is free drifts, so the size that is named leaves a little room.
    fits = bisect.bisect_right(range(1, size), 0.95 * free, key=need)
    advice = f"{name}={fits} would fit" if fits else f"No {name} would fit; free some memory, or lower another size"
    raise ValueError(
        f"{what} with {name}={size} needs about {amount(needed)} of memory, and {amount(free)} are free"
        f"{'' if device.type == 'cpu' else f' on {device}'}. {advice}."
    )


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def available(device: torch.device = CPU) -> int:
    """Bytes: the least of what the machine, the process's control groups and its resource limits leave."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(), *_left_by_limits()]))


def _left_in_groups() -> Iterator[int]:
    for folder in control_groups("memory"):
        for limit, use, prefix in _ACCOUNTS:
            # A file is missing where the group does not count memory, and has "max" where it sets no limit.
            with contextlib.suppress(OSError, ValueError):
                if (most := int((folder / limit).read_text())) < 2**60:
                    yield most - int((folder / use).read_text()) + _cached_files(folder, prefix)


def _cached_files(folder: Path, prefix: str) -> int:
    """They count as used, but the system drops them before it kills anything."""
    with contextlib.suppress(OSError):
        counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        return sum(int(counts.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
    return 0


def _left_by_limits() -> Iterator[int]:
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        for kind, use in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (most := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield most - getattr(process.memory_info(), use)


def control_groups(controller: str) -> tuple[Path, ...]:
    """The folders of the Linux control groups that may limit this process's "memory" or "cpu", innermost first."""
    try:
        return _control_groups(controller, _PROCESS, (_PROCESS / "cgroup").read_text())
    except OSError:
        return ()


@functools.cache
def _control_groups(controller: str, process: Path, memberships: str) -> tuple[Path, ...]:
    lines = [line.split(":", 2) for line in memberships.splitlines()]
    groups = {name: Path(path) for _, names, path in lines for name in names.split(",")}  # Version 2's name is "".
    folders = []
    for mount in map(str.split, (process / "mountinfo").read_text().splitlines()):
        (root, top), kind, options = map(Path, mount[3:5]), mount[mount.index("-") + 1], mount[-1].split(",")
        name = "" if kind == "cgroup2" else controller if kind == "cgroup" and controller in options else None
        if name in groups:
            # A container may have its own group mounted, and know it by the host's name for it.
            inner = groups[name].relative_to(root) if groups[name].is_relative_to(root) else Path()
            folders += [top / path for path in (inner, *inner.parents)]
    return tuple(folders)


def keep_freed() -> None:
    """For processes that run only our jobs. Glibc hands large blocks back to the system, so every update would
    fault its tensors' pages in anew."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 2**30)
        mallopt(_MMAP_THRESHOLD, 2**25)  # The most that it takes.
