import numpy as np
import pytest
import torch
import yaml
from support import ROOT, lump

from plasticine_srl_envs import Recording, cli, fit
from plasticine_srl_envs.sensors import CameraPoints, views
from plasticine_srl_envs.storage import runs
from plasticine_srl_envs.study.fitting import surfaces
from plasticine_srl_envs.tasks import paths
from plasticine_srl_envs.tasks.task import Task


def test_heights_are_distances_from_the_surface():
    rng = np.random.default_rng(0)
    particles, level = rng.uniform(0, 0.2, (20_000, 3)), rng.uniform(0.05, 0.15, (500, 3))
    for height in (-0.003, 0, 0.005):
        level[:, 1] = 0.2 + height
        assert np.median(surfaces.heights(level, particles, 0.2**3)) == pytest.approx(height, abs=0.001)
    assert len(surfaces.outer(level, particles, 0.2**3)) == 500
    outer = surfaces.outer(particles[:2000], particles, 0.2**3)
    assert np.median(np.abs(outer - 0.1).max(1)) > 0.088


def write(folder, guess, recorded):
    """A task file with a guess, and a recording of PlasticineLab as one noisy camera sees it."""
    rope = yaml.safe_load((ROOT / "assets" / "tasks" / "rope.yaml").read_text())
    (folder / "rope.yaml").write_text(yaml.safe_dump(rope | {"n_particles": 2000, "material": guess}, sort_keys=False))
    task = Task(folder / "rope.yaml")
    camera = CameraPoints(cameras=views(task.scene.camera, 1), volume=task.scene.volume, n_points=800, noise=0.002)
    camera.seed(0)
    paths.write(folder / "seen" / "path.csv", task, recorded["tool_state"])
    for step, points in zip(recorded["steps"], recorded["x"], strict=True):
        np.savetxt(folder / "seen" / f"cloud {step:03}.xyz", camera.observe(torch.tensor(points)[None])[0])


@pytest.mark.slow
def test_it_finds_the_yield_stress_of_plasticinelabs_rope(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"yield_stress": 150}, np.load(ROOT / "tests" / "recordings" / "rope_v1_soft666_n2000.npz"))
    cli.main(["fit", "rope.yaml", "seen", "--out", "fit"])
    found = runs.results(tmp_path / "fit")["values"]
    assert found["yield_stress"]["low"] < 50 < found["yield_stress"]["high"] < 62
    assert not found["poisson_ratio"]["determined"]
    assert "do not determine" in capsys.readouterr().out
    assert Task("fit/task.yaml").scene.material.yield_stress == pytest.approx(found["yield_stress"]["value"], rel=1e-4)


def test_nothing_is_determined_if_nothing_touches_the_material(tmp_path):
    (tmp_path / "lump.yaml").write_text(yaml.safe_dump(lump(gravity=[0, 0, 0], n_particles=200), sort_keys=False))
    task = Task(tmp_path / "lump.yaml")
    still = Recording(np.tile(task.start_tools, (3, 1)), {2: task.start_points})
    assert fit(tmp_path / "lump.yaml", still, tmp_path / "out").undetermined == [
        "youngs_modulus",
        "poisson_ratio",
        "yield_stress",
    ]
    assert (tmp_path / "out" / "fit.png").exists()


@pytest.mark.parametrize(
    ("clouds", "message"),
    [({0: 1}, "from after the start"), ({3: 1}, "must be from 0 to 2, not 3"), ({1: 1000}, "check its units")],
)
def test_a_recording_that_cannot_serve_is_refused(clouds, message):
    task = Task("Rope")
    recording = Recording(
        np.tile(task.start_tools, (3, 1)), {step: k * task.start_points for step, k in clouds.items()}
    )
    with pytest.raises(ValueError, match=message):
        fit("Rope", recording)
