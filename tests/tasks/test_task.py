import numpy as np
import plain_mpm
import pytest
import torch
from support import advance, push

from plasticine_srl_envs.tasks import files
from plasticine_srl_envs.tasks.names import TASKS
from plasticine_srl_envs.tasks.task import Task


@pytest.mark.parametrize("name", TASKS)
def test_each_task_has_five_different_goals_that_the_start_does_not_meet(name):
    assert len({repr(scene.target) for scene in files.load(name).scenes}) == 5
    task = Task(name, variant=3, n_particles=4000, device="cpu")
    for variant in task.file.variants:
        variant.check()
    assert task.target.mass.sum() == pytest.approx(task.scene.reference_particles * 2**-14)
    assert task.loss(task.reset()).iou < 0.97 * task.goals.own_iou


def test_the_loss_is_its_definition():
    task = Task("Rope", n_particles=500, dtype="float64", device="cpu")
    state = advance(task, push(task, 30))
    mass, wanted = plain_mpm.grid_mass(state.points[0]).numpy() * task.particle_mass, task.target.mass
    nodes = np.argwhere(mass > 0)
    distance = np.linalg.norm(nodes[:, None] - np.argwhere(wanted > 1e-4), axis=-1).min(1) / 64
    gaps = [((state.points[0] - state.tools[0, i : i + 3]).norm(dim=1) - 0.03).clamp(min=0) for i in (0, 7)]
    a, b = mass / mass.max(), wanted / wanted.max()
    hard, soft = task.loss(state), task.loss(state, "soft")
    assert hard.density.item() == pytest.approx(np.abs(mass - wanted).sum())
    assert hard.sdf.item() == pytest.approx(mass[mass > 0] @ distance)
    assert hard.iou.item() == pytest.approx((a * b).sum() / (a + b - a * b).sum())
    assert hard.contact.item() == pytest.approx(sum(gap.min() ** 2 for gap in gaps).item())
    assert soft.contact.item() == pytest.approx(sum(np.average(g, weights=1 / (1 + 1e4 * g**2)) ** 2 for g in gaps))
    assert hard.total.item() == pytest.approx((10 * hard.density + 10 * hard.sdf + hard.contact).item())


def test_the_loss_has_one_scale_at_any_particle_count():
    few, many = (Task("Rope", n_particles=n, device="cpu") for n in (500, 10_000))
    assert many.particle_mass == 2**-14
    assert few.loss(few.reset()).total.item() == pytest.approx(many.loss(many.reset()).total.item(), rel=0.01)


def test_a_grid_target_is_used_as_given_and_a_cloud_is_scaled(tmp_path):
    cloud = np.random.default_rng(0).uniform(0.3, 0.4, (50, 3))
    grid = plain_mpm.grid_mass(torch.tensor(cloud)).numpy() * 0.1 - 1e-9
    np.save(tmp_path / "grid.npy", grid)
    np.savetxt(tmp_path / "cloud.csv", cloud, delimiter=",", header="x,y,z", comments="")
    for target in (grid, tmp_path / "grid.npy", torch.tensor(grid)):
        assert np.array_equal(Task("Rope", n_particles=10, target=target).target.mass, grid)
    for target in (cloud, cloud.tolist(), str(tmp_path / "cloud.csv")):
        assert np.allclose(Task("Rope", n_particles=10, target=target).target.mass, grid * 2000 * 2**-14, atol=1e-8)


def test_every_position_that_enters_is_raised_off_the_floor():
    task = Task("Rope", n_particles=2000, device="cpu")
    state = task.reset(points=task.start_points - [0, 0.0025, 0])
    assert state.points.min() == pytest.approx(0.0025)
    assert advance(task, torch.zeros(50, 1, 6), state).velocities.abs().max() < 3e-4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"variant": 6}, "variant of Rope must be from 1 to 5, not 6"),
        ({"variant": "two"}, "variant of Rope must be a whole number"),
        ({"n_particles": 0}, "n_particles must be from 1 to 1,000,000"),
        ({"n_particles": 10**10}, "n_particles must be from 1 to 1,000,000"),
        ({"softness": float("nan")}, "softness"),
        ({"particle_mass": 0}, "particle_mass"),
        ({"contact_loss": "firm"}, "contact_loss"),
        ({"dtype": "float16"}, "dtype"),
        ({"device": "mps"}, "device"),
        ({"target": np.zeros((64, 64, 64))}, "empty"),
        ({"target": np.zeros((32, 32, 32))}, r"grid \(64, 64, 64\) or a cloud"),
        ({"target": np.full((5, 3), 2.0)}, "outside the unit cube"),
        ({"target": np.full((5, 3), np.nan)}, "finite"),
    ],
)
def test_a_bad_argument_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        Task("Rope", **settings)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_never_falls_back_in_silence():
    with pytest.raises(ValueError, match="no CUDA device"):
        Task("Rope", device="cuda")


def test_a_batch_past_the_limit_a_misspelt_loss_and_a_misshapen_state_are_refused():
    task = Task("Rope", device="cpu")
    with pytest.raises(ValueError, match=r"batch.*from 1 to 3,906"):
        task.reset(batch=10**6)
    state = task.reset()
    with pytest.raises(ValueError, match="contact_loss must be 'hard' or 'soft', not 'Hard'"):
        task.loss(state, "Hard")
    with pytest.raises(ValueError, match=r"state\.velocities has shape"):
        task.step(state.replace(points=state.points[:, :10]), torch.zeros(1, 6))
