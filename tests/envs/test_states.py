"""Going on from a state, and tasks with no target."""

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from support import SQUEEZE, Moments, lump, make, own, varying

from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.tasks.state import EpisodeState


def midway(task, **settings):
    """The env after five of its eight steps, and what the last of them gave."""
    env = own(task, **settings)
    env.reset(seed=3)
    observation, *_, info = [env.step(SQUEEZE) for _ in range(5)][-1]
    return env, (observation, info)


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("task", [lump(), varying(), lump(target=None)], ids=["fixed", "varying", "no target"])
def test_another_env_goes_on_from_a_state_bit_for_bit(task, saved, tmp_path):
    (env, last), other = midway(task), own(task)
    state = env.unwrapped.state
    if saved:
        state.save(state := tmp_path / "state.safetensors")
    expected = [env.step(SQUEEZE) for _ in range(3)]
    assert expected[-1][3]
    for _ in range(2):  # Going on does not use the state up.
        assert data_equivalence(other.reset(seed=9, options={"state": state}), last, exact=True)
        assert data_equivalence([other.step(SQUEEZE) for _ in range(3)], expected, exact=True)


def test_a_vector_env_takes_one_state_for_all_or_for_some():
    (env, _), envs = midway(varying()), own(varying(), 3)
    fresh = envs.reset(seed=0)[0]["points"]
    state, mask = env.unwrapped.state, np.array([False, True, False])
    points = envs.reset(options={"state": state, "reset_mask": mask})[0]["points"]
    assert np.array_equal(points, [fresh[0], state.points[0], fresh[2]])
    envs.reset(options={"state": state})
    assert envs.step(np.tile(SQUEEZE, (3, 1)))[1].tolist() == [env.step(SQUEEZE)[1]] * 3


def test_a_loaded_state_is_drawn_as_the_env_drew_it(tmp_path):
    env, _ = midway(varying(), render_mode="rgb_array", camera={"look_at": (0.5, 0, 0.7), "distance": 0.5})
    task, camera = env.unwrapped.task, env.unwrapped.camera
    env.unwrapped.state.save(tmp_path / "state")
    (frame,) = task.render(EpisodeState.load(tmp_path / "state"), camera)
    assert np.array_equal(frame, env.render())
    assert not np.array_equal(frame, task.render(task.reset(generator=3), camera)[0])


def test_a_state_that_does_not_fit_is_refused(tmp_path):
    state = midway(lump())[0].unwrapped.state
    (tmp_path / "cut").write_bytes(b"\x10\0\0")
    for env, options, message in [
        (own(lump(), n_particles=9), {}, "set n_particles=64"),
        (own(lump(), dtype="float64"), {}, "set dtype"),
        (make(n_particles=64), {}, "of the task task-.*, and this is Rope"),
        (own(lump()), {"goal": state.points[0]}, "takes no other beside it"),
        (own(lump()), {"state": state.repeat(2)}, "state has 2 envs, for 1"),
        (own(lump()), {"state": state.replace(strain=state.strain * torch.nan)}, "state.strain must be finite"),
        (own(lump()), {"state": {"points": 1}}, "state must be a State"),
        (own(lump()), {"state": tmp_path / "cut"}, "cut"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.reset(options={"state": state} | options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", [varying(), lump(target=None)], ids=["varying", "no target"])
def test_gymnasiums_checker_passes(task):
    check_env(own(task, render_mode="rgb_array").unwrapped)


def test_with_no_target_the_motion_is_the_same_and_there_is_no_reward_until_a_goal_is_given():
    (env, (observation, info)), (aimed, (expected, _)) = midway(lump(target=None)), midway(lump())
    assert data_equivalence(observation, expected, exact=True)
    assert (info, env.step(SQUEEZE)[1]) == ({}, 0)
    with pytest.raises(ValueError, match="no target"):
        env.unwrapped.task.loss(env.unwrapped.state)
    for kind in (MBPO, TD3Agent, TrajectoryOptimizer):
        with pytest.raises(ValueError, match="no target, so there is no reward to learn from"):
            kind(Moments(env)).learn(1)
    for each in (env, aimed):
        each.reset(options={"goal": expected["points"]})
    assert data_equivalence(env.step(SQUEEZE), aimed.step(SQUEEZE), exact=True)
