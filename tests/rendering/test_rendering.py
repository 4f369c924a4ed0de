import numpy as np
import pytest
import torch
from support import like, make, make_vec, slope

from plasticine_srl_envs.rendering.camera import Camera
from plasticine_srl_envs.wrappers import CameraObservation

ABOVE = Camera(look_at=(0.5, 0, 0.5), azimuth=0, elevation=90, distance=2, width=200, height=160)
FRONT = Camera(look_at=(0.5, 0.1, 0.5), azimuth=0, elevation=0, distance=1, width=128, height=128)


def pixel(camera, point):
    right, down, ahead = camera.axes @ (point - camera.position)
    return int(down / ahead * camera.focal_length + camera.height / 2), int(
        right / ahead * camera.focal_length + camera.width / 2
    )


def test_a_frame_shows_material_tools_target_and_shadow_where_they_are():
    color, depth = (
        (env := make("Rope", 4000, render_mode=mode, camera=ABOVE)).reset() and env.render()
        for mode in ("rgb_array", "depth_array")
    )
    assert (color.shape, color.dtype, depth.shape, depth.dtype) == ((160, 200, 3), np.uint8, (160, 200), np.float32)
    places = {"rope": (0.5, 0.06, 0.73), "ball": (0.22, 0.045, 0.82), "pillar": (0.39, 0.2, 0.5)}
    places |= {"ring": (0.245, 0, 0.5), "floor": (0.85, 0, 0.45), "shadow": (0.52, 0, 0.39)}
    for name, place in places.items():
        assert depth[pixel(ABOVE, place)] == pytest.approx(2 - place[1], abs=0.008), name
    seen = {name: color[pixel(ABOVE, place)].astype(int) for name, place in places.items()}
    assert [seen[name].argmax() for name in ("rope", "ring", "ball")] == [0, 1, 2]
    assert all(np.ptp(seen[name]) > 15 for name in ("rope", "ring", "ball"))
    assert seen["shadow"].mean() < 0.85 * seen["floor"].mean()


def test_the_camera_moves_and_a_vector_env_draws_each_env():
    envs = make_vec(render_mode="rgb_array", camera={"width": 40, "height": 40})
    envs.reset()
    envs.step([[1] * 6, [-1] * 6])
    first, second = envs.render()
    assert not np.array_equal(first, second)
    envs.camera = envs.camera.moved(azimuth=120)
    assert not np.array_equal(envs.render()[0], first)
    with pytest.raises(ValueError, match="camera: width"):
        make(camera={"width": 10**6})


@pytest.mark.parametrize("points", [np.full((128, 3), 0.5), np.random.default_rng(0).random((128, 3))])
def test_degenerate_and_scattered_clouds_are_drawn(points):
    env = make(render_mode="rgb_array", camera={"width": 32, "height": 32})
    env.reset(options={"points": points})
    assert env.render().std() > 5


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
    assert (seen([FRONT], noise=0.002) - seen([FRONT])).std() == pytest.approx(0.002, rel=0.1)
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
    assert (gradient * like(points, 1)).sum().item() == pytest.approx(expected, rel=1e-3)
