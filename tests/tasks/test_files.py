import re

import numpy as np
import pytest
import torch
import yaml
from support import ROOT, advance, make

from plasticine_srl_envs.physics.resolution import Resolution
from plasticine_srl_envs.physics.terms import absolute
from plasticine_srl_envs.physics.tools import Size, Tool
from plasticine_srl_envs.tasks import files
from plasticine_srl_envs.tasks.task import Task

CLEAN = """\
material: {youngs_modulus: 5000.0, yield_stress: 50.0}
reference_particles: 10000
bodies:
  lump: {shape: box, size: [0.1, 0.1, 0.1], center: [0.5, 0.05, 0.5]}
tools:
  finger:
    shape: sphere
    radius: 0.04
    position: [0.5, 0.15, 0.5]
    quaternion: [1.0, 0.0, 0.0, 0.0]
    action_scale: [0.01, 0.01, 0.01]
target:
  bodies:
    flat: {shape: box, size: [0.14, 0.05, 0.14], center: [0.5, 0.025, 0.5]}
"""


def content(task):
    return task.identity, [scene.model_dump() for scene in task.scenes]


@pytest.fixture
def write(tmp_path):
    def write(text, name="press.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("5000.0", "5e3").replace("10000", "1e4").replace("0.04", "4E-2"),
        re.sub(r"\.0\b", "", CLEAN),
        re.sub(r"\b0\.", ".", CLEAN),
        CLEAN.replace("50.0", "050").replace("0.04", "'0.04'"),
        CLEAN.upper(),
        CLEAN.replace("[1.0, 0.0", "[2.0, 0.0"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n"),
        "---\n# Größe\nversion: 1\n" + CLEAN,
    ],
)
def test_a_file_as_people_type_it_gives_the_same_scene(write, typed):
    clean = files.load(write(CLEAN))
    other = files.load(write(typed))
    assert content(other) == content(clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("radius:", "raduis:", "tools.finger: unknown key 'raduis'; did you mean 'radius'"),
        ("position:", "postion:", "tools.finger: unknown key 'postion'; did you mean 'position'"),
        ("material:", "materail:", "unknown key 'materail'; did you mean 'material'"),
        ("sphere", "spere", "tools.finger: unknown shape 'spere'; did you mean 'sphere'"),
        ("radius: 0.04", "radius: 0.04\n    Radius: 0.05", "line 9: the key 'radius' is repeated; keep one"),
        ("center: [0.5, 0.05", "center: [0.98, 0.05", "bodies.lump: .* outside the unit cube; move or scale"),
        ("[1.0, 0.0", "[0, 0.0", r"tools.finger.quaternion: .*zero quaternion.* \[1, 0, 0, 0\]"),
        ("5000.0", "5e7", r"youngs_modulus 5e\+07 is too stiff for the shortest time step; .* at most \d+"),
        ("material:", "substeps: 5\nmaterial:", "substeps: 5 are too few .*; use 19 or more"),
        ("radius: 0.04", "<<: 3", "line 7: << merges only 'name: value' entries"),
        ("50.0}", "1e9}", r"material: yield_stress .* at most \d+"),
        ("0.04", "0,04", "tools.finger.radius: .*number.*'0,04'"),
        ("0.04", "yes", "tools.finger.radius: .*number"),
        ("0.04", ".nan", "tools.finger.radius"),
        ("    radius: 0.04\n", "", "tools.finger.radius: is missing"),
        ("[0.5, 0.15, 0.5]", "[0.5, 0.15]", "tools.finger.position: has too few values"),
        ("[0.01, 0.01, 0.01]", "[0.01]", "action_scale has 1 values; give this tool 0 or 3 or 6"),
        ("    action_scale: [0.01, 0.01, 0.01]\n", "", "no tool can move"),
        ("  lump:", "  -", "bodies: must be 'name: value' entries"),
        ("  lump:", "\tlump:", "line 4: .*indent with spaces"),
        ("material:", "version: 2\nmaterial:", "version: this release reads version 1, not 2"),
        ("box, size: [0.1, 0.1, 0.1], center: [0.5, 0.05, 0.5]", "points, file: gone.npy", "bodies.lump: .*gone.npy"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(write, old, new, message):
    with pytest.raises(ValueError, match=rf"press\.yaml: .*{message}"):
        files.load(write(CLEAN.replace(old, new, 1)))


def test_merge_keys_fill_in_what_an_entry_does_not_say(write):
    first = CLEAN.replace("finger:", "finger: &finger")
    other = "  thumb: {<<: [{radius: 0.05}, *finger], position: [0.3, 0.15, 0.5]}\ntarget:"
    finger, thumb = files.load(write(first.replace("target:", other))).scenes[0].tools.values()
    assert thumb.tool == finger.tool.model_copy(update={"radius": 0.05})
    assert (finger.position, thumb.position) == ((0.5, 0.15, 0.5), (0.3, 0.15, 0.5))


def test_a_dict_gives_the_task_of_the_file_that_says_the_same(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    written, document = files.load(f"~/{write(CLEAN).name}"), yaml.safe_load(CLEAN) | {"name": "press"}
    document["bodies"]["lump"] |= {"size": np.full(3, 0.1), "center": (0.5, np.float64(0.05), 0.5)}
    given = files.load(document)
    assert content(given) == content(written)
    with pytest.raises(ValueError, match="task: unknown key 'materail'"):
        files.load(document | {"materail": {}})
    with pytest.raises(ValueError, match=r"task: .* is not a number, a string, a list or a dict"):
        files.load(document | {"material": object()})


def test_nothing_in_a_file_is_evaluated(write, tmp_path):
    marker = tmp_path / "made"
    for value in (f"!!python/object/apply:os.mkdir ['{marker}']", f"__import__('os').mkdir('{marker}')", "0.02 * 2"):
        with pytest.raises(ValueError, match=r"tools\.finger\.radius"):
            files.load(write(CLEAN.replace("0.04", value)))
    assert not marker.exists()


def test_oversized_files_are_refused(write, tmp_path):
    with pytest.raises(ValueError, match="limit for a task file"):
        files.load(write(CLEAN + "#" * 300_000))
    doubling = "k0: &k0 [1, 1]\n" + "".join(f"k{i}: &k{i} [*k{i - 1}, *k{i - 1}]\n" for i in range(1, 60))
    with pytest.raises(ValueError, match="number of values"):
        files.load(write(doubling))
    with (tmp_path / "huge.npy").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(ValueError, match="limit for a cloud or target file"):
        Task("Rope", target=tmp_path / "huge.npy")


@pytest.mark.parametrize("n", [100, 700])
def test_a_body_from_a_cloud_file_and_a_copy_that_stands_alone(write, tmp_path, n):
    np.save(tmp_path / "scan.npy", np.random.default_rng(0).uniform(-50, 50, (300, 3)))
    body = "points, file: scan.npy, scale: 1e-3, offset: [0.5, 0.06, 0.5]"
    path = write(CLEAN.replace("box, size: [0.1, 0.1, 0.1], center: [0.5, 0.05, 0.5]", body))
    task = Task(path, n_particles=n)
    assert len(np.unique(task.start_points, axis=0)) == n
    assert np.abs(task.start_points - [0.5, 0.06, 0.5]).max() == pytest.approx(0.055, abs=0.01)
    (folder := tmp_path / "copy").mkdir()
    copied = files.copy(task.file, folder)
    (tmp_path / "scan.npy").unlink()
    assert np.array_equal(Task(copied, n_particles=n).start_points, task.start_points)
    assert files.load(copied).identity == task.file.identity


def test_the_identity_follows_the_physics_and_not_the_target(write):
    changes = [("", ""), ("0.14", "0.15"), ("0.04", "0.05"), ("50.0}", "60.0}"), ("[0.1, 0.1", "[0.2, 0.1")]
    same, other_target, *others = (files.load(write(CLEAN.replace(*change))).identity for change in changes)
    assert same == other_target
    assert len({same, *others}) == 4


def test_a_new_tool_shape_is_one_small_class(write):
    class Octahedron(Tool):
        radius: Size

        def shape(self, p):
            return (absolute(p).sum() - self.radius) / 3**0.5

    env = make("", 500, task=write(CLEAN.replace("sphere", "Octahedron")), render_mode="rgb_array")
    env.reset()
    assert (env.render()[..., 2] > env.render()[..., 0] + 60.0).sum() > 100  # It is drawn, in the tools' blue.
    task = env.unwrapped.task
    pressed, left = (advance(task, torch.tensor([[[0.0, down, 0]]] * 8)).points for down in (-1, 0))
    assert (pressed - left).norm(dim=-1).max() > 0.02


@pytest.mark.parametrize("poisson_ratio", [0, 0.2, 0.48])
def test_the_stiffest_material_of_a_time_step_is_stable_even_as_lone_particles(write, poisson_ratio):
    stiffest = (
        f"youngs_modulus: {int(Resolution().stiffest * (1 - 2 * poisson_ratio))}, poisson_ratio: {poisson_ratio},"
    )
    text = (ROOT / "assets" / "tasks" / "rope.yaml").read_text().replace("material: {", "material: {" + stiffest + " ")
    task = Task(write(text), n_particles=30, device="cpu")
    assert task.simulator.resolution == Resolution()
    assert advance(task, torch.tensor([[[0.4, -0.2, -1, -1, 0, -1]]] * 40)).velocities.abs().max() < 20
