import numpy as np
import pytest
from support import make, make_vec

from plasticine_srl_envs.rendering import frames
from plasticine_srl_envs.rendering.camera import Camera

ABOVE = Camera(look_at=(0.5, 0, 0.5), azimuth=0, elevation=90, distance=2, width=200, height=160)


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
        assert depth[pixel(ABOVE, place)] == pytest.approx(2 - place[1], abs=0.001), name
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


def test_a_frame_from_a_coarse_lattice_looks_like_one_with_a_ray_for_every_pixel(monkeypatch):
    env = make("Rope", 4000, render_mode="rgb_array", camera={"width": 509, "height": 510})
    env.reset()
    blended = env.render()
    monkeypatch.setattr(frames, "_DETAIL", 0)
    errors = np.abs(blended.astype(int) - env.render()).max(-1)
    assert 0 < errors.mean() < 0.1
    assert (errors > 8).mean() < 1e-3
