"""Cloud files as people save them give the clean cloud, or an error that names the file and the cause."""

import io
import random
import struct
import zipfile

import numpy as np
import pytest

from plasticine_srl_envs.pointcloud.files import read_array
from plasticine_srl_envs.support import limits

#: Exact in float32, and with a duplicate, which must stay.
POINTS = np.array([[0.125, 0.25, 0.375], [0.5, 0.625, 0.75], [0.125, 0.25, 0.375], [0.875, 0.0625, 0.3125]])
HOLED = np.insert(POINTS, [1, 3], np.nan, axis=0)


def rows(form="{x} {y} {z}", points=POINTS):
    return "".join(form.format(i=i, x=x, y=y, z=z, v=0.11 + 0.07 * i) + "\n" for i, (x, y, z) in enumerate(points))


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", array if isinstance(array, bytes) else npy(array))
    return file.getvalue()


def ply(encoding, body, n=4, names="xyz", faces=0):
    header = f"ply\nformat {encoding} 1.0\ncomment é\nelement vertex {n}\n"
    header += "".join(f"property float {name}\n" for name in names)
    header += f"element face {faces}\nproperty list uchar int vertex_indices\nend_header\n"
    return header.encode("latin-1") + (body.encode() if isinstance(body, str) else body)


def pcd(encoding, body, width=3, height=2, names="x y z"):
    k = len(names.split())
    header = f"# .PCD\nVERSION .5\nFIELDS {names}\nSIZE{' 4' * k}\nTYPE{' F' * k}\nWIDTH {width}\nHEIGHT {height}\n"
    return f"{header}POINTS {width * height}\nDATA {encoding}\n".encode() + (
        body.encode() if isinstance(body, str) else body
    )


def lzf(data):
    """As runs of literal bytes, which is valid LZF."""
    packed = b"".join(bytes([len(data[i : i + 32]) - 1]) + data[i : i + 32] for i in range(0, len(data), 32))
    return struct.pack("<II", len(packed), len(data)) + packed


CSV = rows("{x},{y},{z}")
HUGE = npy(POINTS).replace(b"(4, 3), }" + b" " * 12, b"(4000000000000, 3), }")
MIXED_FACES = struct.pack("<B3iB4i", 3, 0, 1, 3, 4, 0, 1, 2, 3)

READ = {
    "plain.txt": rows().strip(),
    "aligned.txt": rows("  {x:<9}\t{y:<9} {z} ") + "\n  \n",
    "windows.CSV": "\ufeffX,Y,Z\r\n" + rows("{x}, {y}, {z},\r") + ",,\r\n",
    "utf16.tsv": ("x\ty\tz\r\n" + rows("{x}\t{y}\t{z}\r")).encode("utf-16"),
    "latin1.csv": ("x,y,z,température\n" + rows("{x},{y},{z},{v}")).encode("latin-1"),
    "quoted.csv": '"Z (m)","X (m)","Y (m)"\n' + rows('"{z}","{x}","{y}"'),
    "units.txt": "Z [mm] Y [mm] X [mm]\n" + rows("{z} {y} {x}"),
    "units_row.csv": "pos_y,pos_x,pos_z\nm,m,m\n" + rows("{y},{x},{z}"),
    "comments.txt": "# z is up\n# Columns: z y x\n" + rows("{z} {y} {x} # seen") + "# end\n",
    "joined.txt": "# z y x\n" + rows("{z} {y} {x}\n# z y x"),
    "sentence.txt": "# x y z in metres\n" + rows(),
    "cloudcompare.asc": "//X Y Z Nx Ny Nz\n4\n" + rows("{x} {y} {z} 0 1 0"),
    "paraview.csv": '"v","Points:0","Points:1","Points:2"\n' + rows("{v},{x},{y},{z}"),
    "normals_first.txt": "nx ny nz x y z\n" + rows("0 1 0 {x} {y} {z}"),
    "hex_first.csv": "colour,x,y,z\n" + rows("#ff8000,{x},{y},{z}"),
    "normals_after.txt": rows("{x} {y} {z} 0.6 0.8 0 255 0 {i}"),
    "intensity.xyz": rows("{x} {y} {z} {v}"),
    "count.pts": "4\n" + rows("{x} {y} {z} -{i} 255 0 0"),
    "index.csv": ",x,y,z\n" + rows("{i},{x},{y},{z}"),
    "index_last.csv": "z,y,x,\n" + rows("{z},{y},{x},{i}"),
    "index_without_name.txt": '"z" "y" "x"\n' + rows('"{i}" {z} {y} {x}'),
    "index_without_header.csv": rows("{i},{x},{y},{z}"),
    "numbered_columns.csv": "0,1,2\n" + CSV,
    "numbered_with_index.csv": ",0,1,2\n" + rows("{i},{x},{y},{z}"),
    "title.csv": "Scan 3 of 12 in 2024,,\n,,\nx,y,z\n" + CSV,
    "title_alone.csv": "Scan of sample 3\n\n" + CSV,
    "excel.csv": "sep=;\nx;y;z\n" + rows("{x};{y};{z}").replace(".", ","),
    "commas.txt": rows().replace(".", ","),
    "quoted_commas.csv": rows('"{x}","{y}","{z}"').replace(".", ","),
    "remarks.csv": "x,y,z,remarks\n" + rows('{x},{y},{z},"a, b # c"'),
    "holes.xyz": rows(points=HOLED),
    "ascii.ply": ply("ascii", rows("{z} {v} {x}  {y} \r") + "3 0 1 3\n4 0 1 2 3\n", names="zvxy", faces=2),
    "big.PLY": ply("binary_big_endian", HOLED.astype(">f4").tobytes(), 6),
    "mesh.ply": ply("binary_little_endian", POINTS.astype("<f4").tobytes() + MIXED_FACES, faces=2),
    "ascii.pcd": pcd("ascii", rows("{v} {x}\t{y} {z} \r", HOLED), names="_ x y z"),
    "binary.pcd": pcd("binary", HOLED[:, ::-1].astype("<f4").tobytes() + bytes(40), names="z y x"),
    "compressed.pcd": pcd("binary_compressed", lzf(HOLED.T.astype("<f4").tobytes())),
    "fortran.NPY": npy(np.asfortranarray(POINTS, ">f4")),
    "records.npy": npy(np.rec.fromarrays(POINTS.T[::-1], names="Z,Y,X")),
    "one.npz": npz(arr_0=POINTS),
    "several.npz": npz(normals=POINTS[::-1], scan=POINTS, pose=np.eye(4), meta=np.array({})),
    "axes.npz": npz(z=POINTS[:, 2], x=POINTS[:, 0], y=POINTS[:, 1]),
}

REFUSED = {
    "cloud.obj": ("v 0 0 0", "not a kind of file"),
    "empty.csv": ("", "no line with three numbers"),
    "binary.txt": (npy(POINTS), "not text"),
    "unknown_header.csv": ("c,b,a\n" + CSV, "line 1 .* header"),
    "unknown_comment.txt": ("# in the order z, then y, then x\n" + rows(), "line 1 .* header"),
    "spaced_name.txt": ("point id x y z\n" + rows("{i} {x} {y} {z} {v}"), "a space"),
    "joined.txt": ("# x y z\n" + rows() + "# z y x\n" + rows("{z} {y} {x}"), "second header"),
    "twice.csv": ("x,y,z,x\n" + rows("{x},{y},{z},{v}"), "twice"),
    "mixed_units.csv": ("x (m),y (mm),z (m)\n" + CSV, "one unit"),
    "too_many_names.csv": ("id,x,y,z,v\n" + rows("{x},{y},{z},{v}"), "5 names for 4 columns"),
    "too_few_names.csv": ("z,y,x\n" + rows("{v},{z},{y},{x}"), "3 names for 4 columns"),
    "colours_first.xyz": (rows("255 0 0 {x} {y} {z}"), "unclear which"),
    "normals_first.xyz": (rows("0.6 0.8 0 {x} {y} {z}"), "unclear which"),
    "time_first.csv": (rows("{v},{x},{y},{z}"), "unclear which"),
    "transposed.xyz": ("\n".join(" ".join(map(str, axis)) for axis in POINTS.T), "unclear which"),
    "all_commas.csv": ("x,y,z\n" + CSV.replace(".", ","), "unclear which"),
    "thousands.tsv": ("1,250\t2,500\t3,750\n", "decimals or thousands"),
    "mixed_decimals.csv": ("0,1;0,2;0,3\n0.1;0,2;0,3\n", "line 2"),
    "damaged_first_row.csv": ("0.1,,0.3\n" + CSV, "line 1"),
    "damaged_under_header.csv": ("x,y,z\n#REF!,0.2,0.3\n" + CSV, "line 2"),
    "damaged_row.csv": (CSV + "\n#REF!,0.2,0.3\n", "line 6"),
    "long_row.csv": (CSV + "0.1,0.2,0.3,4\n", "line 5 .* over 3 fields"),
    "late_long_row.csv": (CSV * 30 + "0.1,0.2,0.3,4,5,6\n", "line 121 .* over 3 fields"),
    "short_row.txt": ("x y z v\n" + rows("{x} {y} {z} {v}") + "0.2 0.3 0.4\n", "line 6 .* fewer"),
    "infinite.csv": (CSV + "inf,0.2,0.3\n", "line 5"),
    "summary.csv": ("id,x,y,z\n" + rows("{i},{x},{y},{z}") + "Mean,0.4,0.3,0.4\n", "line 6 .* summary"),
    "cut.pts": ("5\n" + rows(), "says 5 points"),
    "cut_ascii.ply": (ply("ascii", rows(), 5), "cut off"),
    "face_for_vertex.ply": (ply("ascii", rows() + "3 0 1 2\n" * 2, 5, faces=1), "point 5"),
    "cut.ply": (ply("binary_little_endian", bytes(47)), "cut off"),
    "no_header.ply": (ply("ascii", "")[:40], "no whole PLY header"),
    "flat.ply": (ply("ascii", rows(), names="xyv"), "x, y and z"),
    "huge.ply": (ply("ascii", rows(), 10**12), "number of points"),
    "cut.pcd": (pcd("binary", bytes(60)), "cut off"),
    "cut_ascii.pcd": (pcd("ascii", rows()), "cut off"),
    "understated.pcd": (pcd("ascii", rows(), 3, 1), "more rows"),
    "all_holes.pcd": (pcd("ascii", "nan nan nan\n", 1, 1), "no points"),
    "huge.pcd": (pcd("binary", b"", 10**6, 10**6), "number of points"),
    "bomb.pcd": (pcd("binary_compressed", struct.pack("<II", 1, 2**32 - 1) + b"\0"), "does not match"),
    "cut.npy": (npy(POINTS)[:-8], "read"),
    "pickle.npy": (npy(np.array([{}])), "pickled"),
    "nan.npy": (npy(HOLED), "finite"),
    "huge.npy": (HUGE, "number of points"),
    "huge.npz": (npz(points=HUGE), "number of points"),
    "cut.npz": (npz(points=POINTS)[:-30], "damaged or cut off"),
    "two.npz": (npz(start=POINTS, goal=POINTS), r"start \(4, 3\), goal \(4, 3\)"),
    "only_colours.npz": (npz(scan=np.ones((4, 6)), colors=POINTS), "just one array"),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_array(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("name", READ)
def test_a_file_as_people_save_it(read, name):
    before = random.getstate()
    points = read(name, READ[name])
    assert points.dtype == np.float64
    assert points.tolist() == POINTS.tolist()
    assert random.getstate() == before


@pytest.mark.parametrize("name", REFUSED)
def test_an_unclear_file_is_refused_with_its_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(ValueError, match=f"{name} .*{cause}"):
        read(name, content)


def test_text_keeps_every_digit(read):
    points = np.random.default_rng(0).random((50, 3))
    assert np.array_equal(read("points.txt", rows(points=points)), points)
    assert np.array_equal(read("commas.txt", rows(points=points).replace(".", ",") + "nan nan nan"), points)


def test_a_grid_keeps_its_axes(read):
    grid = np.zeros((64, 64, 64), np.float32)
    grid[1, 2, 3] = 1
    assert np.array_equal(read("grid.npy", npy(grid)), grid)
    assert np.array_equal(read("grid.npz", npz(mass=grid, spacing=np.array(1 / 64))), grid)


def test_the_limits_hold_for_what_a_file_unpacks_to(read, monkeypatch):
    monkeypatch.setattr(limits, "CLOUD_FILE_BYTES", 10_000)
    with pytest.raises(ValueError, match="unpacks to"):
        read("bomb.npz", npz(points=np.zeros((1000, 3))))
    monkeypatch.setattr(limits, "CLOUD_POINTS", 3)
    for name in ("plain.txt", "mesh.ply", "binary.pcd", "fortran.NPY", "axes.npz"):
        with pytest.raises(ValueError, match="number of points must be from 1 to 3"):
            read(name, READ[name])
