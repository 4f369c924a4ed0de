"""Sizes past which input is refused, rather than left to exhaust the machine."""

import math
import numbers
import operator
from pathlib import Path

PARTICLES = 1_000_000
BATCH = 4096
PARTICLES_IN_BATCH = 32_000_000
CLOUD_POINTS = 2_000_000
CLOUD_FILE_BYTES = 128 * 2**20
MESH_FILE_BYTES, MESH_TRIANGLES = 32 * 2**20, 500_000
TASK_FILE_BYTES = 256 * 2**10
IMAGE_SIDE = 4096
SEEDS = 100
EPISODE_STEPS = 100_000


def count(name: str, value: object, most: int | None = None, least: int = 1) -> int:
    """`value` as a whole number within bounds, or an error that names it."""
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise ValueError(f"{name} must be a whole number, not {value!r}.") from None
    if number < least or (most is not None and number > most):
        bounds = f"at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise ValueError(f"{name} must be {bounds}, not {number:,}.")
    return number


def number(name: str, value: object, positive: bool) -> float:
    """`value` as a finite float that is not negative and, if `positive`, not zero."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf) or (positive and value == 0):
        raise ValueError(f"{name} must be a number {'above' if positive else 'of at least'} zero, not {value!r}.")
    return float(value)


def batch(name: str, value: object, n_particles: int) -> int:
    return count(f"{name}, at {n_particles:,} particles each,", value, min(BATCH, PARTICLES_IN_BATCH // n_particles))


def file(path: Path, kind: str, most_bytes: int | None = None) -> Path:
    """`path`, if it is a file of at most that size."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no {kind} at {path}.")
    if most_bytes is not None and (size := path.stat().st_size) > most_bytes:
        raise ValueError(f"{path} has {size:,} bytes; the limit for a {kind} is {most_bytes:,}.")
    return path
