import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from support import SMALL, make


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Rope", "Chopsticks"])
def test_gymnasiums_checker_passes(name):
    check_env(make(name, render_mode="rgb_array", camera={"width": 32, "height": 32}).unwrapped)


def test_an_episode_is_fifty_steps_and_reset_restores_everything():
    env = make()
    first = env.reset(seed=1)
    losses = {"loss", "density_loss", "sdf_loss", "contact_loss"}
    assert set(first[1]) == losses | {"iou", "incremental_iou", "progress", "is_success"}
    episodes = []
    for _ in range(2):
        episodes.append([env.step(np.array([0.3, 0.2, -1, -0.3, 0, -1], np.float32)) for _ in range(50)])
        assert data_equivalence(env.reset(), first, exact=True)
    assert data_equivalence(*episodes, exact=True)
    assert [step[2:4] for step in episodes[0]] == [(False, False)] * 49 + [(False, True)]
    observation, reward, *_, info = episodes[0][-1]
    assert observation in env.observation_space
    assert reward == first[1]["loss"] - info["loss"]


def test_changing_an_observation_does_not_change_the_env():
    env, other = make(), make()
    env.reset()[0]["points"][:] = 0
    other.reset()
    assert data_equivalence(env.step(np.ones(6)), other.step(np.ones(6)), exact=True)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        lambda x: x.astype(np.float32),
        torch.tensor,
        lambda x: torch.tensor(x).requires_grad_(),
        lambda x: np.stack([x, x], -1)[..., 0],
        lambda x: x[::-1].copy()[::-1],
        lambda x: list(torch.tensor(x)),
    ],
)
def test_clouds_and_actions_are_taken_as_users_have_them(form):
    env, action = make(), np.array([0.5, -1, 0.25, 1, 0, -0.5])
    points = np.random.default_rng(0).uniform(0.6, 0.7, (SMALL, 3)).astype(np.float32).astype(float)
    results = []
    for convert in (np.array, form):
        assert np.array_equal(env.reset(options={"points": convert(points)})[0]["points"], points)
        results.append(env.step(convert(action)))
    assert data_equivalence(*results, exact=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: env.step(np.zeros(5)), r"action must have shape \(6,\), not \(5,\)"),
        (lambda env: env.step(np.zeros((1, 6))), r"action must have shape \(6,\)"),
        (lambda env: env.step(np.full(6, np.nan)), "action must be finite"),
        (lambda env: env.step([0, 0, 0, 0, 0, np.inf]), "action must be finite"),
        (lambda env: env.step("left"), "action must be an array of real numbers"),
        (lambda env: env.step(None), "action must be an array of real numbers"),
        (lambda env: env.reset(options={"points": np.full((9, 3), 0.5)}), "points must have shape.*n_particles"),
        (lambda env: env.reset(options={"points": np.full((SMALL, 3), 5.0)}), "outside the unit cube"),
        (lambda env: env.reset(options={"tools": np.zeros(21)}), "'left' has a zero quaternion"),
        (lambda env: env.reset(options={"ponits": np.zeros(21)}), "did you mean 'points'"),
    ],
)
def test_bad_input_is_named_and_leaves_the_episode_as_it_was(call, message):
    env, undisturbed = make(), make()
    for each in (env, undisturbed):
        each.reset()
        each.step(np.ones(6))
    with pytest.raises(ValueError, match=message):
        call(env)
    assert data_equivalence(env.step(np.ones(6)), undisturbed.step(np.ones(6)), exact=True)


def test_a_diverged_simulation_truncates_and_says_so():
    env = make()
    before, _ = env.reset()
    env.unwrapped.state.strain.fill_(-1)
    with pytest.warns(RuntimeWarning, match="diverged"):
        observation, reward, terminated, truncated, info = env.step(np.zeros(6))
    assert (reward, terminated, truncated, info["diverged"]) == (0, False, True, True)
    assert data_equivalence(observation, before)
    env.reset()
    assert not env.step(np.zeros(6))[3]


def test_copies_go_on_from_where_the_env_was():
    env = make(render_mode="rgb_array")
    env.reset()
    env.step(np.ones(6))
    env.render()
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = env.step(np.ones(6))
    assert all(data_equivalence(other.step(np.ones(6)), expected, exact=True) for other in copies)


def test_nothing_is_drawn_until_it_is_asked_for(monkeypatch):
    monkeypatch.setattr("plasticine_srl_envs.rendering.frames.draw", None)
    env = make(render_mode="rgb_array")
    env.reset()
    env.step(np.zeros(6))
    with pytest.raises(TypeError):
        env.render()


def test_record_video(tmp_path):
    import imageio.v3 as imageio

    env = gym.wrappers.RecordVideo(
        make(render_mode="rgb_array", camera={"width": 64, "height": 48}), tmp_path / "videos"
    )
    env.reset()
    for _ in range(3):
        env.step(np.ones(6))
    env.close()
    assert imageio.imread(next((tmp_path / "videos").glob("*.mp4"))).shape == (4, 48, 64, 3)
