import json

import numpy as np
import pytest
import torch
from support import like, make, slope

from plasticine_srl_envs import sensors
from plasticine_srl_envs.rendering.camera import Camera
from plasticine_srl_envs.sensors import AllPoints, CameraPoints, DepthImages, TrackedPoints
from plasticine_srl_envs.wrappers import CameraObservation

FRONT = Camera(look_at=(0.5, 0.1, 0.5), azimuth=0, elevation=0, distance=1, width=128, height=128)
VIEW = {"cameras": (FRONT,), "volume": 1e-3}
#: A sheet of 20 by 20 particles that faces the camera, which sees them all.
SHEET = torch.cartesian_prod(torch.linspace(0.3, 0.7, 20), torch.linspace(0, 0.3, 20), torch.tensor([0.6]))[None]


@pytest.mark.parametrize(
    "sensor",
    [AllPoints(), TrackedPoints(n_points=9, subset_seed=2), DepthImages(**VIEW), CameraPoints(n_points=9, **VIEW)],
    ids=lambda sensor: sensor.kind,
)
def test_each_sensor_gives_its_shape_and_is_built_again_from_its_record(sensor):
    again = sensors.build(json.loads(json.dumps(sensor.record())))
    assert sensor.observe(SHEET).shape == (1, *sensor.shape(400))
    assert type(again) is type(sensor)
    assert torch.equal(again.observe(SHEET), sensor.observe(SHEET))
    with pytest.raises(ValueError, match="outside the world"):
        sensor.check(sensor.observe(SHEET) * 1000)


def test_a_record_of_the_first_release_gives_the_view_that_it_gave():
    record = {"cameras": [FRONT.model_dump()], "n_points": 5, "volume": 1e-3}  # Every kind had all of these.
    first = SHEET[:, np.random.default_rng(0).permutation(400)[:5]]
    assert torch.equal(sensors.build({"kind": "tracked"} | record).observe(SHEET), first)
    assert torch.equal(sensors.build({"kind": "camera"} | record).observe(SHEET), first)
    assert sensors.build({"kind": "depth"} | record).observe(SHEET).unique().tolist() == pytest.approx(
        [0, 0.9], abs=2e-7
    )
    with pytest.raises(ValueError, match="Unknown observation 'lidar'"):
        sensors.build({"kind": "lidar"})


def test_each_frame_and_env_draws_its_own_points_and_a_seed_repeats_them():
    sensor = CameraPoints(n_points=100, redraw=True, **VIEW)

    def frames(seed):
        sensor.seed(seed)
        return torch.cat([sensor.observe(SHEET.expand(2, -1, -1)) for _ in range(20)])

    clouds = frames(0)
    assert len(clouds.unique(dim=0)) == 40
    assert all(len(cloud.unique(dim=0)) == 100 for cloud in clouds)
    assert torch.equal(clouds.flatten(0, 1).unique(dim=0), SHEET[0].unique(dim=0))
    assert torch.equal(frames(0), clouds)
    assert not torch.equal(frames(1), clouds)


@pytest.mark.parametrize("fraction", [0.25, 1])
def test_outliers_are_that_fraction_and_lie_anywhere(fraction):
    sensor, points = CameraPoints(n_points=2000, outliers=fraction, **VIEW), SHEET.clone().requires_grad_()
    sensor.seed(0)
    (cloud,) = sensor.observe(points)
    stray = cloud[cloud[:, 2] != 0.6].detach()
    assert len(stray) == 2000 * fraction
    assert len((2 * stray).floor().unique(dim=0)) == 8  # In every eighth of the cube, and nowhere else.
    assert torch.autograd.grad(cloud[:, 0].sum(), points)[0].sum() == 2000 - len(stray)


def test_the_wrapper_redraws_when_asked_or_with_outliers_and_reset_seeds_it():
    def frames(**arguments):
        env = CameraObservation(make("Pinch"), n_points=20, **arguments)
        return np.stack([env.reset(seed=seed)[0]["points"] for seed in (3, None)])

    assert np.array_equal(*frames())
    for arguments in ({"redraw": True}, {"outliers": 0.1}):
        assert not np.array_equal(*frames(**arguments))
        assert np.array_equal(frames(**arguments), frames(**arguments))
    for bad in (-0.1, 5, float("nan")):
        with pytest.raises(ValueError, match="outliers must be"):
            frames(outliers=bad)


def seen(cameras, tools=None, **arguments):
    env = CameraObservation(make("Pinch", 6000), cameras, **arguments)
    observation, _ = env.reset(seed=0, options=tools and {"tools": tools})
    assert observation in env.observation_space
    return observation["points"]


def test_a_camera_sees_the_near_face_of_a_cube_and_two_see_both():
    one = seen([FRONT])
    assert np.percentile(one[:, 2], 20) > 0.58
    assert ((one[:, 2] < 0.55) & (np.abs(one[:, 0] - 0.5) < 0.08) & (np.abs(one[:, 1] - 0.1) < 0.08)).mean() < 0.005
    assert np.histogram2d(one[:, 0], one[:, 1], 5, [[0.4, 0.6], [0, 0.2]])[0].min() > 0
    two = seen([FRONT, FRONT.moved(azimuth=180)])
    assert 0.35 < (two[:, 2] < 0.42).mean() < 0.55


def test_a_tool_hides_what_is_behind_it():
    def behind(points):
        return (np.hypot(points[:, 0] - 0.5, points[:, 1] - 0.1) < 0.04).sum()

    assert behind(seen([FRONT])) > 30
    assert behind(seen([FRONT], tools=[0.5, 0.1, 0.8, 1, 0, 0, 0])) == 0


def test_noise_is_seeded_and_a_blind_camera_gives_where_it_looks():
    assert np.array_equal(seen([FRONT], noise=0.002), seen([FRONT], noise=0.002))
    assert (seen([FRONT], noise=0.002) - seen([FRONT])).std() == pytest.approx(0.002, rel=0.03)
    assert (seen([FRONT.moved(look_at=(0.5, 1, 0.5))]) == [0.5, 1, 0.5]).all()


def test_gradients_pass_through_a_camera_and_a_batch_equals_its_items():
    env = CameraObservation(make(n_particles=500, dtype="float64"), 2, n_points=100)
    state = env.task.reset(2)
    points = (state.points + 0.002 * like(state.points)).requires_grad_()

    def view(points):
        return env.transform({"points": points, "tools": state.tools[: len(points)]})["points"]

    assert torch.equal(view(points)[1:], view(points[1:]))
    (gradient,) = torch.autograd.grad(view(points).square().sum(), points)
    expected = slope(lambda p: view(p).square().sum(), points, like(points, 1), 1e-11)
    assert (gradient * like(points, 1)).sum().item() == pytest.approx(expected, rel=4e-5)
