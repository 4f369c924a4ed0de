"""Arrays and clouds, taken as users have them."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..support import limits


def as_tensor(name: str, value: Any) -> torch.Tensor:
    """Finite floats from a list, an array or a tensor. A float tensor comes back as it is, gradient and all."""
    if isinstance(value, list | tuple) and value and all(isinstance(item, torch.Tensor) for item in value):
        value = torch.stack(list(value))
    if isinstance(value, torch.Tensor):
        tensor = value if value.is_floating_point() else value.double()
    else:
        try:
            tensor = torch.from_numpy(np.asarray(value).astype(np.float64, order="C", casting="same_kind"))
        except (TypeError, ValueError):
            raise ValueError(f"{name} must be an array of real numbers, not {value!r:.60}.") from None
    if not math.isfinite(tensor.sum(dtype=torch.float64).item()):
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    return tensor


def read_array(path: Path) -> np.ndarray:
    """A `.npy` file, or text with a point on each line."""
    limits.file(path, "cloud or target file", limits.CLOUD_FILE_BYTES)
    if path.suffix.lower() not in (".npy", ".csv", ".tsv", ".txt", ".xyz"):
        raise ValueError(f"{path} is not a kind of file that can be read; save it as .npy, .csv, .txt or .xyz.")
    try:
        array = np.load(path, mmap_mode="r") if path.suffix.lower() == ".npy" else _read_text(path)
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    return as_tensor(str(path), array).numpy()


def _read_text(path: Path) -> np.ndarray:
    """Three numbers a line, or as many fields as a header names, with x, y and z among them."""
    rows: list[list[float]] = []
    columns = ["x", "y", "z"]
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").lower().splitlines(), 1):
        # A comment's "#" has a space after it, which tells it from a spreadsheet's "#REF!".
        content, _, comment = f"{line} ".partition("# ")
        if not rows and {"x", "y", "z"} <= set(names := _fields(content if content.strip() else comment)):
            columns = names if content.strip() or len(names) == 3 else columns
        elif fields := _fields(content):
            try:
                row = dict(zip(columns[: len(fields)], fields, strict=True))
                rows.append([float(row[axis]) for axis in "xyz"])
            except (ValueError, KeyError):
                raise ValueError(f"line {number} is {line!r:.60}; write x, y and z, with decimal points.") from None
            limits.count("the number of points", len(rows), limits.CLOUD_POINTS)
    return np.array(rows).reshape(-1, 3)


def _fields(line: str) -> list[str]:
    line = line.replace('"', "").strip().rstrip(",; \t")
    separator = next((mark for mark in ";\t," if mark in line), None)
    return [field.strip() for field in line.split(separator)]


def check_cloud(name: str, points: np.ndarray) -> np.ndarray:
    """`points`, if they are a cloud (n, 3) inside the world."""
    if points.ndim != 2 or points.shape[1] != 3:
        raise ValueError(f"{name} must have shape (n, 3), not {points.shape}.")
    limits.count(f"The number of points in {name}", len(points), limits.CLOUD_POINTS)
    check_inside(name, float(points.min()), float(points.max()))
    return points


def check_inside(name: str, lowest: float, highest: float) -> None:
    if lowest < -1e-6 or highest > 1 + 1e-6:
        raise ValueError(
            f"{name} reaches from {lowest:.4g} to {highest:.4g}, outside the unit cube; move or scale it into 0 to 1."
        )
