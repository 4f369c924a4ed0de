"""Bodies and tools whose shapes come from files: clouds, meshes and scans."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, FieldSerializationInfo, ValidationInfo, field_serializer, field_validator, model_validator
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..physics import tools
from ..physics.resolution import CELLS
from ..physics.terms import Scalar, Table, Tensor, array, clamp, floor, minimum, sqrt, where
from ..physics.units import CUBE, Length, Place, Turn, Units, Vector, units_of
from ..pointcloud import meshes, scans
from ..pointcloud.arrays import check_cloud
from ..pointcloud.files import read_array
from ..pointcloud.solids import Solid
from ..storage.files import file_digest
from ..support import limits
from .bodies import Body, Source, in_ball
from .sections import Section, beside_task_file

_Factor = Annotated[float, Field(gt=0)]
_Up = Literal["y", "z"]


def _digest(path: Path, kind: str, most_bytes: int) -> str:
    try:
        return file_digest(limits.file(path, kind, most_bytes))
    except OSError as error:
        raise ValueError(f"{error} Paths are relative to the task file") from None


def _axes(up: str | None, units: Units) -> np.ndarray:
    """From a file's axes to the task's."""
    return np.eye(3) if up is None else units.axes.T @ Units(z_up=up == "z").axes


@functools.lru_cache(8)
def _cloud(path: Path, digest: str) -> np.ndarray:
    return check_cloud(str(path), read_array(path))


class _Placement(NamedTuple):
    up: str | None
    quaternion: tuple[float, ...]
    scale: float
    offset: Vector
    units: Units

    def of(self, points: np.ndarray) -> np.ndarray:
        """From a file's coordinates to the cube's."""
        turn = Rotation.from_quat(self.quaternion, scalar_first=True).as_matrix() @ _axes(self.up, self.units)
        return self.units.inward(points @ turn.T * self.scale + self.offset)


class _FromFile(Body):
    """The file's points are turned so that `up` is up and then by `quaternion`, scaled, and offset."""

    file: Path
    up: _Up | None = None
    quaternion: Turn = (1.0, 0.0, 0.0, 0.0)
    scale: _Factor = 1.0
    offset: Vector = (0.0, 0.0, 0.0)
    #: If given, the middle of its bounds is then moved here.
    center: Place | None = None
    units: Annotated[Units, Field(repr=False)] = CUBE

    _locate = field_validator("file")(beside_task_file)

    @model_validator(mode="before")
    @classmethod
    def _with_units(cls, fields: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        return {"units": units_of(info)} | fields

    @property
    def _placement(self) -> _Placement:
        return _Placement(self.up, self.quaternion, self.scale, self.offset, self.units)

    def _outermost(self) -> np.ndarray:
        """Points (n, 3) that reach as far as it does, before it is moved to `center`."""
        raise NotImplementedError

    def _uncentred(self, n: int, rng: Source) -> np.ndarray:
        raise NotImplementedError

    @functools.cached_property
    def _box(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._outermost()
        return (points.max(0) + points.min(0)) / 2, np.maximum(np.ptp(points, axis=0), 1e-9) / 2

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.center or self._box[0]), self._box[1]

    def fill(self, n: int, rng: Source) -> np.ndarray:
        return self._uncentred(n, rng) + (self.bounds()[0] - self._box[0])


class Points(_FromFile):
    """A cloud that fills the body."""

    @functools.cached_property
    def cloud(self) -> np.ndarray:
        return self._placement.of(
            _cloud(self.file, _digest(self.file, "cloud or target file", limits.CLOUD_FILE_BYTES))
        )

    def _outermost(self) -> np.ndarray:
        return self.cloud

    def volume(self) -> float:
        return len(np.unique((self.cloud * CELLS).astype(int), axis=0)) / CELLS**3

    def _uncentred(self, n: int, rng: Source) -> np.ndarray:
        cloud = self.cloud
        points = cloud[np.resize(rng.permutation(len(cloud)), n)]
        if n > len(cloud):  # Further points fill the gaps between the file's own.
            spacing = min(float(np.median(KDTree(cloud).query(cloud, [2])[0])), 4 / CELLS)
            points[len(cloud) :] += spacing * in_ball(n - len(cloud), 3, rng)
        return points


class MeshBody(_FromFile):
    """The inside of a closed mesh."""

    @functools.cached_property
    def _solid(self) -> Solid:
        return meshes.filled(self.file, _digest(self.file, "mesh file", limits.MESH_FILE_BYTES))

    def _outermost(self) -> np.ndarray:
        return self._placement.of(self._solid.surface)

    def volume(self) -> float:
        return self._solid.volume * (self.scale / self.units.size) ** 3

    def _uncentred(self, n: int, rng: Source) -> np.ndarray:
        return self._placement.of(self._solid.points(rng.random((n, 3))))


class Crop(Section):
    lower: Place
    upper: Place


class Scan(_FromFile):
    """What lies between a scanned surface and the floor, without the table and stray points."""

    crop: Crop | None = None
    #: Points up to this high above the floor are the table's. By default it is worked out.
    table: Annotated[Length, Field(ge=0)] | None = None

    @functools.cached_property
    def _solid(self) -> Solid:
        digest = _digest(self.file, "cloud or target file", limits.CLOUD_FILE_BYTES)
        box = (self.crop.lower, self.crop.upper) if self.crop else ((0, -1, 0), (1, 1, 1))
        return _scanned(self.file, digest, self._placement, box, self.table)

    def _outermost(self) -> np.ndarray:
        return self._solid.surface

    def volume(self) -> float:
        return self._solid.volume

    def _uncentred(self, n: int, rng: Source) -> np.ndarray:
        return self._solid.points(rng.random((n, 3)))


@functools.lru_cache(8)
def _scanned(path: Path, digest: str, placement: _Placement, box: tuple[Any, Any], table: float | None) -> Solid:
    """Scans that differ only in what is then done to the solid share it, as a task's draws do."""
    points, (low, high) = placement.of(_cloud(path, digest)), np.sort(box, 0)
    try:
        return scans.filled(points[((points >= low) & (points <= high)).all(1)], table)
    except scans.TableOffFloor as error:
        side = "above" if (height := error.args[0]) > 0 else "below"
        raise ValueError(
            f"{path} begins {placement.units.length(abs(height))} {side} the floor, where its table should be. "
            "Set its offset or its up, or give table"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path} cannot be filled: {error}") from None


class Mesh(tools.Tool):
    """A closed mesh, in the tool's own frame. Its distances come from a table."""

    file: Path
    up: _Up | None = None
    scale: _Factor = 1.0
    #: Of the file, so that a changed one is another tool.
    digest: Annotated[str, Field(repr=False)] = ""
    #: From the file's coordinates to the tool's own, row by row.
    matrix: Annotated[tuple[float, ...], Field(repr=False)] = ()

    _locate = field_validator("file")(beside_task_file)

    @field_serializer("file")
    def _by_content(self, path: Path, info: FieldSerializationInfo) -> str:
        """Its place is no part of a task's identity. The context may say where a copy of it is."""
        return (info.context or {}).get(self.digest, "")

    @model_validator(mode="after")
    def _read(self, info: ValidationInfo) -> "Mesh":
        units, digest = units_of(info), _digest(self.file, "mesh file", limits.MESH_FILE_BYTES)
        if self.digest not in ("", digest):
            raise ValueError(f"{self.file} has changed")
        matrix = units.axes @ _axes(self.up, units) * self.scale / units.size
        vars(self).update(digest=digest, matrix=self.matrix or tuple(matrix.ravel().tolist()))
        reach = np.abs(meshes.filled(self.file, digest).surface).max() * self._factor
        if reach > 1:
            raise ValueError(
                f"{self.file} reaches {units.length(reach)} from its origin, further than the world is wide. "
                "Set scale, such as 0.001 for a file in millimetres"
            )
        return self

    @property
    def _factor(self) -> float:
        return float(np.abs(self.matrix).max())

    @property
    def thickness(self) -> float:
        return meshes.filled(self.file, self.digest).thickness * self._factor

    def shape(self, p: Tensor) -> Scalar:
        solid = meshes.filled(self.file, self.digest)
        (values, first, spacing), table = solid.distances, _table(solid)
        inverse = np.reshape(self.matrix, (3, 3)).T / self._factor**2
        nodes = (array(map(array, inverse.tolist())) @ p - array(first.tolist())) / array(spacing.tolist())
        last = array((np.array(values.shape) - 1).tolist())
        inside = clamp(nodes, 0, last)
        corner = minimum(floor(inside), last - 1)
        strides = [values.shape[1] * values.shape[2], values.shape[2], 1]

        def along(axis: int, index: Scalar) -> Scalar:
            if axis == 3:
                return table[index]
            near = along(axis + 1, index)
            return near + (inside[axis] - corner[axis]) * (along(axis + 1, index + strides[axis]) - near)

        distance, beyond = along(0, corner @ array(strides)), (nodes - inside) * array(spacing.tolist())
        # Outside the table it is a lower bound, by which rays and bounding boxes never miss the tool.
        squared, margin = beyond @ beyond, 3 * float(spacing.min())
        outside = sqrt(distance * distance + squared + 2 * margin * sqrt(squared + 1e-30))
        return self._factor * where(squared > 0, outside, distance)


@functools.lru_cache(8)
def _table(solid: Solid) -> Table:
    return Table(solid.distances[0])
