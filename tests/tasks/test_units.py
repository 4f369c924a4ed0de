"""Task files in SI units."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from support import Moments, own

from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.study.playing import play_episode
from plasticine_srl_envs.tasks import paths
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import CameraObservation, KeypointObservation


def real(**changes):
    """Real plasticine, the default, in a workspace of 15 cm with z up."""
    return {
        "workspace": {"size": 0.15, "center": [0.4, -0.05, 0.02], "step_duration": 0.003, "time_scale": 1},
        "cells": 24,
        "n_particles": 300,
        "episode_steps": 6,
        "bodies": {"lump": {"shape": "box", "size": [0.06, 0.045, 0.03], "center": [0.4, -0.035, 0.036], "pitch": 2}},
        "tools": {"plate": plate()},
        "target": {"changes": {"lump": {"center": [0.4, -0.02, 0.036]}}},
    } | changes


def plate(**changes):
    return {
        "shape": "box",
        "half_extents": [0.03, 0.012, 0.015],
        "position": [0.415, -0.071, 0.041],
        "quaternion": [0.999, 0, 0, 0.05],
        "upper": [0.46, -0.062, 0.1],
        "action_scale": [0.0015, 0.003, 0.0012, 0.01, 0.02, 0.03],
    } | changes


def test_it_moves_as_the_same_scene_scaled_by_hand():
    speed = 0.003 / 0.0019 / 0.15  # Widths of the cube in its unit of time, for a metre a second.
    stress = speed**2 / 1098
    tool = {
        "shape": "box",
        "half_extents": [0.2, 0.1, 0.08],
        "position": [0.6, 0.14, 0.64],
        "quaternion": [0.999, 0, 0.05, 0],
        "lower": [0, 0, 0.58],
        "action_scale": [0.01, 0.008, 0.02, 0.01, 0.03, 0.02],
    }
    by_hand = {
        **{key: real()[key] for key in ("cells", "n_particles")},
        "material": {"youngs_modulus": 211e3 * stress, "poisson_ratio": 0.44, "yield_stress": 11e3 * stress},
        "gravity": [0, -9.81 * 0.15 * speed**2, 0],
        "bodies": {"lump": {"shape": "box", "size": [0.4, 0.2, 0.3], "center": [0.5, 0.016 / 0.15, 0.4], "pitch": -2}},
        "tools": {"plate": tool},
    }
    metres, cube = own(real(), dtype="float64"), own(by_hand, dtype="float64")
    start = metres.reset()[0]
    cube.reset()
    for _ in range(6):
        seen = metres.step([0.00075, 0.003, -0.0006, 0.01, -0.01, 0.03])[0]
        expected = cube.step([0.5, -0.5, -1, 1, 1, 0.5])[0]
    x, up, back = (expected["points"] - [0.5, 0, 0.5]).T * 0.15
    assert np.abs(seen["points"] - np.stack([x + 0.4, -back - 0.05, up + 0.02], 1)).max() < 1e-6
    assert np.abs(seen["points"] - start["points"]).max() > 0.005
    assert seen["tools"][:3] == pytest.approx([0.415 + 6 * 0.00075, -0.062, 0.041 - 6 * 0.0006], abs=1e-7)
    w, x, up, back = expected["tools"][3:]
    assert seen["tools"][3:] == pytest.approx([w, x, -back, up], abs=1e-6)


def test_the_env_keeps_gymnasiums_contract_and_takes_back_what_it_shows():
    env = own(real())
    check_env(env.unwrapped, skip_render_check=True)
    start, action = env.reset()[0], env.action_space.high
    expected = env.step(action)[0]["points"]
    material = {"youngs_modulus": 211e3, "yield_stress": 11e3}
    _, info = env.reset(options={**start, "material": material, "goal": start["points"]})
    assert np.abs(env.step(action)[0]["points"] - expected).max() < 1e-6
    assert info["iou"] > own(real()).reset()[1]["iou"]


def test_wrappers_show_metres():
    env = own(real(), observe_goal=True)
    plain, seen = env.reset()[0], CameraObservation(env, n_points=50).reset()[0]["points"]
    assert np.linalg.norm(seen[:, None] - plain["points"], axis=2).min(1).max() < 1e-6
    assert seen[:, 2].mean() > plain["points"][:, 2].mean()
    noisy = CameraObservation(env, n_points=50, noise=0.001, redraw=False).reset(seed=0)[0]["points"]
    assert np.std(noisy - CameraObservation(env, n_points=50, redraw=False).reset()[0]["points"]) == pytest.approx(
        0.001, rel=0.2
    )
    centres = KeypointObservation(env).reset()[0][:48].reshape(2, 8, 3).mean(1)
    assert centres == pytest.approx(np.array([[0.4, -0.035, 0.036], [0.4, -0.02, 0.036]]), abs=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings"), [(MBPO, {}), (TrajectoryOptimizer, {"search": 8}), (TD3Agent, {"algorithm": "ppo"})]
)
def test_agents_act_in_metres(kind, settings):
    env = Moments(own(real()))
    agent = kind(env, seed=0, **settings).learn(1)
    assert play_episode(env, agent).total == pytest.approx(agent.evaluate().returns[0], abs=1e-4)
    observation, actions = env.reset()[0], []
    for _ in range(6):  # With no state, it has to recognise the tools' moves.
        actions.append(agent.predict(observation)[0])
        observation = env.step(actions[-1])[0]
    assert all(map(env.action_space.contains, actions))


def test_time_is_scaled_only_as_far_as_inertia_allows():
    def task(step_duration):
        tool = plate(action_scale=[0.003, 0, 0], quaternion=None)
        return Task(
            real(
                workspace={"size": 0.15, "center": [0.4, -0.05, 0.02], "step_duration": step_duration},
                tools={"plate": tool},
            )
        )

    slow, slower = task(0.1), task(1)
    assert 1098 * (slow.units.time_scale * 0.03) ** 2 / 11e3 == pytest.approx(0.02, rel=0.01)
    assert slower.simulator.resolution == slow.simulator.resolution
    assert slower.scene.gravity == pytest.approx(slow.scene.gravity)
    assert task(0.003).units.time_scale == 1


def test_a_path_goes_through_its_file_and_gives_back_its_actions(tmp_path):
    task = Task(real(tools={"=plate": plate(upper=None)}))
    actions, states = np.random.default_rng(0).uniform(-1, 1, (4, 6)), [task.reset()]
    for action in actions:
        states.append(task.step(states[-1], action[None]))
    path = torch.cat([task.observe(state)["tools"] for state in states]).numpy()
    paths.write(tmp_path / "path.csv", task, path)
    text = (tmp_path / "path.csv").read_text()
    assert text.startswith("step,time,'=plate_x,'=plate_y,'=plate_z,'=plate_qw")
    (tmp_path / "excel.csv").write_text("\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"))
    for name in ("path.csv", "excel.csv"):
        assert paths.actions(task, paths.read(tmp_path / name, task)) == pytest.approx(actions, abs=1e-4)
    with pytest.raises(ValueError, match="cannot follow its path at step 1"):
        paths.actions(task, path[[0, 1]] + [[0] * 7, [0.01] + [0] * 6])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"tools": {"plate": plate(position=[0.4, -0.2, 0.05])}},
            r"position: it reaches .* -0.2 m in y.* -0.125 to 0.025",
        ),
        ({"tools": {"plate": plate(half_extents=[30, 12, 15])}}, "within the workspace's 0.15 m, not 30"),
        ({"tools": {"plate": plate(half_extents=[0.03, 0.002, 0.015])}}, "0.004 m thick"),
        ({"material": {"yield_stress": 1e5}}, "yield_stress 100000 allows .* at most 43958"),
        ({"workspace": real()["workspace"] | {"step_duration": 1}}, "Shorten step_duration"),
        ({"workspace": {"size": 0.15, "centre": [0, 0, 0]}}, "did you mean 'center'"),
        ({"workspace": None, "material": {"density": 1000}}, "add a workspace"),
    ],
)
def test_errors_speak_in_the_files_units(changes, message):
    with pytest.raises(ValueError, match=message):
        Task(real(**changes))
