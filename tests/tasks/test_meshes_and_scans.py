import numpy as np
import pytest
import torch
import trimesh
import yaml
from support import REFERENCE, like, lump, slope

from plasticine_srl_envs import cli
from plasticine_srl_envs.pointcloud import meshes
from plasticine_srl_envs.tasks.task import Task

SCANS = REFERENCE.parent / "scans"
BALL = {"shape": "sphere", "radius": 0.01, "position": [0.06, 0.06, 0.1], "action_scale": [0.001] * 3}


def with_body(body, center=(0, 0, 0)):
    tool = BALL | {"position": np.add(center, BALL["position"])}
    return Task({"workspace": {"size": 0.15, "center": center}, "bodies": {"it": body}, "tools": {"ball": tool}})


def saved(mesh, path):
    mesh.export(path)
    return path


@pytest.mark.parametrize("name", ["ring.stl", "ring.OBJ"])
def test_a_mesh_is_filled_turned_and_placed(name, tmp_path):
    ring = trimesh.creation.torus(30, 10)  # About z, in millimetres.
    body = {"shape": "mesh", "file": saved(ring, tmp_path / name), "scale": 0.001, "center": [0.01, 0, 0.05]}
    task = with_body(body | {"up": "y"})
    points = task.start_points - [0.01, 0, 0.05]
    assert task.scene.volume * 0.15**3 == pytest.approx(ring.volume * 1e-9, rel=0.01)
    assert np.hypot(np.hypot(points[:, 0], points[:, 2]) - 0.03, points[:, 1]).max() < 0.0106
    assert np.abs(points.mean(0)).max() < 0.001


def test_parts_that_overlap_are_united_and_flipped_faces_do_no_harm(tmp_path):
    box = trimesh.creation.box([2, 2, 2])
    both = box + box.copy().apply_translation([1, 0, 0])
    assert meshes.filled(saved(both, tmp_path / "both.stl"), "").volume == pytest.approx(12, rel=0.01)
    box.faces[:3] = box.faces[:3, ::-1]
    assert meshes.filled(saved(box, tmp_path / "flipped.stl"), "").volume == pytest.approx(8, rel=0.01)


def test_what_cannot_be_filled_is_refused_with_the_reason(tmp_path):
    box = trimesh.creation.box([0.02] * 3)
    whole = box.export(file_type="stl")
    contents = {
        "open.stl": (box.submesh([range(10)], repair=False)[0].export(file_type="stl"), "not closed"),
        "sheet.obj": (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "it is flat"),
        "points.obj": (b"v 0 0 0\nv 1 0 0\nv 0 1 0\n", "no faces"),
        "far.obj": (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n", "damaged"),
        "cut.stl": (whole[:-20], "cut off"),
        "claims.stl": (whole[:80] + b"\xff" * 4 + whole[84:], "cut off"),
        "huge.stl": (bytes(33 * 2**20), "the limit for a mesh file"),
        "box.step": (whole, "save it as .stl or .obj"),
    }
    for name, (content, reason) in contents.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}.*{reason}"):
            with_body({"shape": "mesh", "file": tmp_path / name, "center": [0, 0, 0.05]})


def scan_of_a_ring(path, lift=0.0):
    """From above: a ring 2 cm high, its table, stray points, and a cup that stands beside it."""
    rng = np.random.default_rng(0)
    x, y = rng.uniform(-0.07, 0.07, (2, 9000))
    z = 0.02 * (abs(np.hypot(x, y) - 0.027) < 0.013) + 0.03 * (np.hypot(x - 0.055, y - 0.055) < 0.014)
    z[:60] = rng.uniform(0, 0.1, 60)
    np.save(path, np.stack([x, y, z + lift], 1) + rng.normal(0, 0.0002, (len(x), 3)))
    return path


def test_a_scan_is_cropped_cleared_and_filled(tmp_path):
    crop = {"lower": [-0.042, -0.042, -1], "upper": [0.042, 0.042, 1]}
    task = with_body({"shape": "scan", "file": scan_of_a_ring(tmp_path / "ring.npy"), "crop": crop})
    x, y, z = task.start_points.T
    assert task.scene.volume * 0.15**3 == pytest.approx(np.pi * (0.04**2 - 0.014**2) * 0.02, rel=0.06)
    assert abs(np.hypot(x, y) - 0.027).max() < 0.015
    assert (z.mean(), z.max()) == pytest.approx((0.01, 0.02), abs=0.0012)


def test_a_scan_whose_table_is_not_the_floor_is_refused(tmp_path):
    body = {"shape": "scan", "file": scan_of_a_ring(tmp_path / "ring.npy", 0.03)}
    with pytest.raises(ValueError, match=r"begins 0\.029\d m above the floor"):
        with_body(body)
    with pytest.raises(ValueError, match="not level"):
        with_body(body | {"offset": [0, 0, -0.02], "quaternion": [1, 0.07, 0, 0]})
    with pytest.raises(ValueError, match="check their units"):
        with_body(body | {"scale": 1000})


@pytest.mark.skipif(not SCANS.exists(), reason="RoboCook's scans are not here")
@pytest.mark.parametrize("name", ["B0", "C0", "O0"])
def test_real_blocks_have_their_volume(name):
    task = with_body({"shape": "scan", "file": SCANS / "dough" / f"{name}.ply"}, (0.41, -0.06, 0))
    assert task.scene.volume * 15**3 == pytest.approx(100, rel=0.15)


def gripping(finger):
    hand = {"shape": "gripper", "fingers": [finger], "gap": 0.17, "least_gap": 0.1, "position": [0.5, 0.04, 0.7]}
    return lump(tools={"hand": hand | {"action_scale": [0.01] * 6 + [0.02]}})


@pytest.fixture
def ball(tmp_path):
    return {"shape": "mesh", "file": str(saved(trimesh.creation.icosphere(4, 0.04), tmp_path / "ball.stl"))}


def test_a_mesh_has_the_distances_of_its_shape(ball):
    placed = Task(lump(tools={"it": ball | {"position": [0.5] * 3, "action_scale": [0.01] * 3}})).scene.tools["it"]
    offsets = np.random.default_rng(0).normal(size=(2000, 3)) * np.geomspace(0.01, 1, 2000)[:, None]
    found, true = placed.distances(0.5 + offsets)[:, 0], np.linalg.norm(offsets, axis=1) - 0.04
    assert np.abs(found - true)[np.abs(true) < 0.003].max() < 3e-4
    assert (found - true)[true > 0].max() < 3e-4
    assert (found > 0.5 * true)[true > 0.003].all()


@pytest.mark.slow
def test_a_gripper_pushes_as_its_two_fingers_would_and_has_gradients(ball):
    sphere = {"shape": "sphere", "radius": 0.04}
    apart = {
        name: sphere | {"position": [x, 0.04, 0.7], "action_scale": [0.01] * 3}
        for name, x in (("a", 0.415), ("b", 0.585))
    }

    def end(task, action):
        state = task.reset()
        for _ in range(3):
            state = task.step(state, action[None])
        return state

    of_spheres, of_meshes = (Task(gripping(finger), dtype="float64") for finger in (sphere, ball))
    action = torch.tensor([0.1, 0.05, 0.2, 0, 0, 0, 0.8], dtype=torch.float64)
    expected = end(
        Task(lump(tools=apart), dtype="float64"), action.new_tensor([0.9, 0.05, 0.2, -0.7, 0.05, 0.2])
    ).points
    moved = (expected - of_spheres.reset().points).norm(dim=2).mean()
    assert moved > 0.003
    assert (end(of_spheres, action).points - expected).abs().max() < 1e-9
    assert (end(of_meshes, action).points - expected).norm(dim=2).mean() < 0.1 * moved
    assert end(of_spheres, 2 * action).tools[0, 7] == pytest.approx(0.11)

    def loss(action):
        return end(of_meshes, action).points.square().sum()

    loss(action.requires_grad_()).backward()
    assert action.grad @ like(action) == pytest.approx(slope(loss, action, like(action), 1e-7), rel=1e-3)
    assert of_meshes.render(of_meshes.reset()).std() > 10


@pytest.mark.slow
def test_a_dataset_keeps_its_tools_mesh(ball, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(gripping(ball) | {"episode_steps": 20}))
    cli.main(["collect", "task.yaml", "--windows", "150", "--iterations", "5", "--out", "data"])
    (tmp_path / "ball.stl").unlink()
    (tmp_path / "data").rename("moved")
    cli.main(["train", "moved", "--epochs", "1", "--pretraining-epochs", "1", "--out", "encoder"])
    assert (tmp_path / "encoder" / "encoder.safetensors").exists()
