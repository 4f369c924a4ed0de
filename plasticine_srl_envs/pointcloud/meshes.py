"""Reading a mesh file, and finding which voxels lie inside it."""

import functools
import importlib.util
import io
from pathlib import Path

import numpy as np

from ..support import limits
from .solids import Solid

#: Along its longest side.
_VOXELS = 144
#: Rays along the three axes may disagree about this much of it. A pinhole then passes, and an open side does not.
_MOST_DOUBT = 0.05
#: Of the pairs of a triangle and a ray that are tested at once, and in all.
_PAIRS, _MOST_PAIRS = 500_000, 30_000_000
#: Keeps rays off the edges of a mesh that is drawn on a grid.
_NUDGE = np.array([3.14159e-5, 2.71828e-5, 1.41421e-5])


def read_triangles(path: Path) -> np.ndarray:
    """(n, 3 corners, 3), from an STL or OBJ file."""
    content = limits.file(path, "mesh file", limits.MESH_FILE_BYTES).read_bytes()
    if (kind := path.suffix.lower()) not in (".stl", ".obj"):
        raise ValueError(f"{path} is not a kind of mesh that can be read; save it as .stl or .obj.")
    if not importlib.util.find_spec("trimesh"):
        raise ValueError(f"Reading {path} needs an extra: pip install 'plasticine-srl-envs[scans]'.")
    import trimesh

    if kind == ".stl" and len(content) != 84 + 50 * int.from_bytes(content[80:84], "little"):  # Not binary.
        if not (content.isascii() and b"endsolid" in content[-1000:].lower()):
            raise ValueError(f"{path} is damaged or cut off: it is no whole STL file, binary or text.")
    else:
        content = content if kind == ".stl" else content.decode("utf-8-sig", "replace").encode()
    try:
        mesh = trimesh.load_mesh(io.BytesIO(content), kind[1:], process=False, skip_materials=True)
        triangles = np.array(mesh.triangles, float)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged or cut off ({error!r:.100}).") from None
    if not len(triangles):
        raise ValueError(f"{path} has no faces. For points alone, use the shape 'scan' or 'points'.")
    if not np.isfinite(triangles).all():
        raise ValueError(f"{path} is damaged: a vertex is NaN or infinite.")
    limits.count(f"The number of triangles in {path}", len(triangles), limits.MESH_TRIANGLES)
    return triangles


@functools.lru_cache(8)
def filled(path: Path, digest: str) -> Solid:
    """In the file's own coordinates. `digest` tells one content of it from another."""
    triangles = read_triangles(path)
    low, extents = triangles.min((0, 1)), np.ptp(triangles, axis=(0, 1))
    if extents.min() <= extents.max() / _VOXELS:
        raise ValueError(f"{path} cannot be filled: it is flat, or less than 1/{_VOXELS} as thick as it is long.")
    shape = np.ceil(extents / extents.max() * _VOXELS - 1e-6).astype(int)
    corners = (triangles - low) / (spacing := extents / shape) - 0.5 + _NUDGE
    try:
        votes = np.sum([_inside(corners, shape, axis) for axis in range(3)], 0)
    except ValueError as error:
        raise ValueError(f"{path} cannot be filled: {error}") from None
    if (votes == 3).sum() <= (1 - _MOST_DOUBT) * (votes > 0).sum():
        raise ValueError(f"{path} cannot be filled: its surface is not closed. Close its holes in a mesh editor.")
    return Solid(votes >= 2, low, spacing)


def _inside(corners: np.ndarray, shape: np.ndarray, axis: int) -> np.ndarray:
    """By rays along an axis. Parts that overlap are united, and a ray that leaks out of a hole counts as empty."""
    order = [(axis + 1) % 3, (axis + 2) % 3, axis]
    corners, (rows, columns, depth) = corners[..., order], shape[order]
    first = np.ceil(corners[..., :2].min(1)).astype(int)
    sides = np.floor(corners[..., :2].max(1)).astype(int) - first + 1
    counts = sides.prod(1)
    if (total := counts.sum()) > _MOST_PAIRS:
        raise ValueError("it has too many long or overlapping triangles. Remesh it.")
    turns, crossings = np.zeros((2, rows, columns, depth + 1), np.int16)
    for chunk in np.split(np.arange(len(counts)), counts.cumsum().searchsorted(range(_PAIRS, total, _PAIRS))):
        which = np.repeat(chunk, counts[chunk])
        rank = np.arange(len(which)) - np.repeat(counts[chunk].cumsum() - counts[chunk], counts[chunk])
        rays = first[which] + np.stack(np.divmod(rank, sides[which, 1]), 1)
        u, v = np.moveaxis(corners[which, :, :2] - rays[:, None], 2, 0)
        weights = np.roll(u, -1, 1) * np.roll(v, -2, 1) - np.roll(u, -2, 1) * np.roll(v, -1, 1)
        hit = (weights > 0).all(1) | (weights < 0).all(1)
        areas = weights[hit].sum(1)
        depths = (weights[hit] * corners[which[hit], :, 2]).sum(1) / areas
        at = (*rays[hit].T, np.ceil(depths).astype(int).clip(0, depth))
        np.add.at(turns, at, np.sign(areas).astype(np.int16))
        np.add.at(crossings, at, 1)
    turns, crossings = turns.cumsum(2), crossings.cumsum(2) % 2
    # Where faces are not all turned the same way, only their number tells.
    inside = np.where(turns[..., -1:] == 0, turns != 0, crossings > crossings[..., -1:])
    return inside[..., :-1].transpose(np.argsort(order))
