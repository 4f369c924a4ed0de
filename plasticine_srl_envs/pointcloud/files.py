"""Cloud and target files. Libraries parse them; this checks first the sizes that those would take on trust."""

import csv
import io
import math
import re
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import numpy as np

from ..support import limits
from .arrays import as_tensor

_HEADER_BYTES = 2**16
#: What the libraries raise on a damaged file.
_DAMAGE = (ValueError, LookupError, TypeError, EOFError, RuntimeError, OverflowError)
_DAMAGE_IN_FORMAT = (csv.Error, struct.error, tokenize.TokenError, zipfile.BadZipFile, zlib.error)
_NOT_POINTS = re.compile(r"normal|colou?r|rgb|face|triangle|veloc|intrinsic|rotation", re.IGNORECASE)
_PLY_BYTES = {"char": 1, "short": 2, "int": 4, "float": 4, "double": 8}


def read_array(path: Path) -> np.ndarray:
    """A cloud (n, 3), or the array of a `.npy` or `.npz` file, which may be a grid. Finite, in float64."""
    limits.file(path, "cloud or target file", limits.CLOUD_FILE_BYTES)
    if (read := _READERS.get(path.suffix.lower())) is None:
        raise ValueError(f"{path} is not a kind of file that can be read; save it as one of {', '.join(_READERS)}.")
    if (library := {".ply": "trimesh", ".pcd": "pypcd4"}.get(path.suffix.lower())) and not find_spec(library):
        raise ValueError(f"Reading {path} needs an extra: pip install 'plasticine-srl-envs[scans]'.")
    try:
        array = read(path)
        if not array.size:
            raise ValueError("it has no points.")
    except _DAMAGE + _DAMAGE_IN_FORMAT as error:
        cause = error if isinstance(error, ValueError) else f"it is damaged or cut off ({error!r})."
        raise ValueError(f"{path} cannot be read: {cause}") from None
    return as_tensor(str(path), array).numpy()


def _check_count(points: int) -> int:
    return limits.count("the number of points", points, limits.CLOUD_POINTS)


def _check_unpacked(size: int) -> None:
    if size > limits.CLOUD_FILE_BYTES:
        raise ValueError(f"it unpacks to {size:,} bytes; the limit is {limits.CLOUD_FILE_BYTES:,}.")


def _check_axes(names: list[str]) -> None:
    if any(names.count(axis) != 1 for axis in "xyz"):
        raise ValueError(f"it needs one field each of x, y and z, but has {names!r:.200}.")


def _without_holes(points: np.ndarray) -> np.ndarray:
    """A depth camera writes NaN where it saw nothing."""
    return points[~np.isnan(points).any(axis=1)]


def _npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _array(file)


def _layout(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type that an array's header claims."""
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)
    return shape, dtype


def _array(file: IO[bytes]) -> np.ndarray:
    shape, dtype = _layout(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code; save an array of numbers.")
    _check_count(math.ceil(math.prod(shape) / (1 if dtype.names else 3)))
    _check_unpacked(math.prod(shape) * dtype.itemsize)
    file.seek(0)
    array = np.lib.format.read_array(file, allow_pickle=False)
    if not dtype.names:
        return array
    _check_axes(names := [name.lower() for name in dtype.names])
    return np.stack([array[dtype.names[names.index(axis)]] for axis in "xyz"], axis=-1)


def _npz(path: Path) -> np.ndarray:
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:  # So that damage is never an OSError.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
            raise ValueError("it is compressed in a way that cannot be bounded; save it with NumPy.")
        _check_unpacked(sum(member.file_size for member in archive.infolist()))
        members = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
        limits.count("the number of arrays", len(members), 1000)
        layouts = {name: _layout(archive.open(member)) for name, member in members.items()}
        arrays = [_array(archive.open(members[name])) for name in _chosen(layouts)]
    _check_count(math.ceil(sum(array.size for array in arrays) / 3))
    return arrays[0] if len(arrays) == 1 else np.stack(arrays, axis=-1)


def _chosen(layouts: dict[str, tuple[tuple[int, ...], np.dtype]]) -> list[str]:
    """The one array that can be the cloud or the grid, or else the three that are x, y and z."""
    choices = [
        [name]
        for name, (shape, dtype) in layouts.items()
        if (dtype.names or shape[1:] == (3,) or (len(shape) == 3 and len(set(shape)) == 1 and shape[0] > 3))
        and not _NOT_POINTS.search(name)
    ]
    if len(axes := sorted((name for name in layouts if name.lower() in ("x", "y", "z")), key=str.lower)) == 3:
        choices += [axes] if all(len(layouts[name][0]) == 1 for name in axes) else []
    if "points" in layouts and len(choices) < 2:  # Even in a wrong shape, which the caller then names.
        return ["points"]
    if len(choices) != 1:
        found = ", ".join(f"{name} {shape}" for name, (shape, _) in layouts.items())
        raise ValueError(f"it needs just one array that is a cloud (n, 3) or a grid, but has {found:.300}.")
    return choices[0]


def _split(path: Path, last_line: bytes) -> tuple[list[list[str]], bytes]:
    """The words of each line of the header, and what follows it."""
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    if not (end := re.search(rb"(?m)^[ \t]*" + last_line + rb"[ \t\r]*\n", content[:_HEADER_BYTES])):
        raise ValueError(f"it has no whole {path.suffix[1:].upper()} header.")
    lines = [line.decode("latin-1").split() for line in content[: end.end()].splitlines()]
    return [words for words in lines if words], content[end.end() :]


def _rows(body: bytes, points: int, fields: int, others: int = 0) -> bytes:
    """The first rows of a body of text, with single spaces, if it has as many rows and fields as its header says."""
    # The split stops early, so that a header that understates costs no more than the limit.
    lines = body.strip().split(b"\n", 2 * (points + min(others, 2 * limits.CLOUD_POINTS)))
    lines = [line for line in lines if line.strip()]
    if len(lines) < points + min(others, 2 * limits.CLOUD_POINTS) or len(lines) > points + others:
        than = "fewer rows, so it may be cut off" if len(lines) < points + others else "more rows"
        raise ValueError(f"its header promises {points + others:,} rows, but it has {than}.")
    rows = [b" ".join(line.split(None, fields)) for line in lines[:points]]
    for number, row in enumerate(rows, 1):
        if row.count(b" ") != fields - 1:
            raise ValueError(f"point {number} is {row.decode('latin-1')!r:.60}, but the header has {fields} fields.")
    return b"\n".join(rows)


def _ply(path: Path) -> np.ndarray:
    """trimesh is given the vertices alone, since it fails on faces of mixed sizes and splits textured vertices."""
    from trimesh.exchange.ply import load_ply

    lines, body = _split(path, b"end_header")
    lines = [[word.lower() for word in words] for words in lines if words[0] in ("format", "element", "property")]
    starts = [index for index, words in enumerate(lines) if words[0] == "element" and int(words[2])]
    if not starts or lines[starts[0]][1] != "vertex":
        raise ValueError("its first element must be its vertices, and there must be some.")
    points = _check_count(int(lines[starts[0]][2]))
    end = next((index for index in range(starts[0] + 1, len(lines)) if lines[index][0] == "element"), len(lines))
    properties = lines[starts[0] + 1 : end]
    _check_axes([words[-1] for words in properties])
    if any(words[1] == "list" for words in properties):
        raise ValueError("its vertices have a list among their properties; save it without.")
    others = sum(int(lines[index][2]) for index in starts[1:])
    if lines[0][1] == "ascii":
        body = _rows(body, points, len(properties), others)
    else:
        size = points * sum(_ply_bytes(words[1]) for words in properties)
        if len(body) < size + others or (len(body) > size and not others):
            raise ValueError(f"its header does not match its {len(body):,} bytes of data; it may be cut off.")
        body = body[:size]
    header = "\n".join(["ply", *(" ".join(words) for words in [lines[0], *lines[starts[0] : end]]), "end_header\n"])
    return _without_holes(load_ply(io.BytesIO(header.encode() + body), skip_materials=True)["vertices"])


def _ply_bytes(kind: str) -> int:
    bits = re.search(r"\d+", kind)
    return int(bits[0]) // 8 if bits else _PLY_BYTES[kind.removeprefix("u")]


def _pcd(path: Path) -> np.ndarray:
    from pypcd4 import PointCloud

    lines, body = _split(path, rb"DATA +\w+")
    header = {words[0]: words[1:] for words in lines}
    if missing := [key for key in ("FIELDS", "SIZE", "TYPE", "WIDTH") if not header.get(key)]:
        raise ValueError(f"its header has no {missing[0]}.")
    _check_axes(names := [name.lower() for name in header["FIELDS"]])
    counts = [int(count) for count in header.get("COUNT", ["1"] * len(names))]
    if not len(names) == len(counts) == len(header["SIZE"]) == len(header["TYPE"]):
        raise ValueError("its FIELDS, SIZE, TYPE and COUNT differ in length.")
    fields = limits.count("the number of values in a point", sum(map(abs, counts)), 4096)
    points = _check_count(int(header["WIDTH"][0]) * int(header.get("HEIGHT", ["1"])[0]))
    if _check_count(int(header.get("POINTS", [str(points)])[0])) != points:
        raise ValueError(f"it has POINTS {header['POINTS'][0]}, but WIDTH times HEIGHT is {points}.")
    _check_unpacked(size := points * sum(int(each) * count for each, count in zip(header["SIZE"], counts, strict=True)))
    if (encoding := header["DATA"][0]) == "ascii":
        body = _rows(body, points, fields)
    else:
        packed, unpacked = (size, size) if encoding == "binary" else struct.unpack_from("<II", body)
        # The Point Cloud Library pads its files with zeros.
        if unpacked != size or len(body) < packed or (encoding == "binary" and body[size:].strip(b"\0\r\n")):
            raise ValueError(f"its header does not match its {len(body):,} bytes of data; it may be cut off.")
    # pypcd4 refuses versions before 0.7, which differ in nothing that is read here, and it would name
    # padding fields from the caller's random generator.
    names = [name if name in ("x", "y", "z") else f"field{index}" for index, name in enumerate(names)]
    plain = {"FIELDS": names, "SIZE": header["SIZE"], "TYPE": header["TYPE"], "COUNT": map(str, counts)}
    text = "".join(f"{key} {' '.join(words)}\n" for key, words in plain.items())
    text += f"WIDTH {points}\nPOINTS {points}\nDATA {encoding}\n"
    cloud = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(text.encode() + body)))
    return _without_holes(cloud.numpy(("x", "y", "z")))


def _table(path: Path) -> np.ndarray:
    from .tables import read_table  # pandas is slow to import.

    return read_table(path)


_READERS: dict[str, Callable[[Path], np.ndarray]] = {".npy": _npy, ".npz": _npz, ".ply": _ply, ".pcd": _pcd}
_READERS |= dict.fromkeys((".csv", ".tsv", ".txt", ".xyz", ".xyzn", ".xyzrgb", ".asc", ".pts"), _table)
SUFFIXES = tuple(_READERS)
