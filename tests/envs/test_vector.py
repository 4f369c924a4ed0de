import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from support import Moments, lump, make, make_vec, own, varying

from plasticine_srl_envs.envs.vector import PlasticineVectorEnv
from plasticine_srl_envs.wrappers import KeypointObservation, SB3VecEnv


def same(a, b):
    if isinstance(a, tuple) or (isinstance(a, np.ndarray) and a.dtype == object):
        return all(same(*pair) for pair in zip(a, b, strict=True))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return data_equivalence(a, b, exact=True)


@pytest.mark.parametrize(
    ("task", "wrapper"), [(lump, None), (lump, Moments), (varying, None), (varying, KeypointObservation)]
)
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_it_behaves_exactly_as_sync_vector_env(mode, task, wrapper):
    native = own(task(episode_steps=4), 3, autoreset_mode=mode)
    assert isinstance(native, PlasticineVectorEnv)
    wrap = wrapper or (lambda env: env)
    sync = gym.vector.SyncVectorEnv([lambda: wrap(own(task(episode_steps=4)))] * 3, autoreset_mode=mode)
    native = wrapper.vector(native) if wrapper else native
    assert (native.observation_space, native.action_space) == (sync.observation_space, sync.action_space)
    assert same(native.reset(seed=0), sync.reset(seed=0))
    for step, actions in enumerate(np.random.default_rng(0).uniform(-1, 1, (12, 3, 6)).astype(np.float32)):
        result = native.step(actions)
        assert same(result, sync.step(actions))
        mask = result[3] & (mode is AutoresetMode.DISABLED) | np.array([step == 1, False, step == 3])
        if mask.any():
            assert same(native.reset(options={"reset_mask": mask}), sync.reset(options={"reset_mask": mask}))


def test_bad_actions_and_sizes_are_refused():
    envs = make_vec()
    envs.reset()
    with pytest.raises(ValueError, match=r"actions must have shape \(2, 6\)"):
        envs.step(np.zeros(6))
    with pytest.raises(ValueError, match="reset_mask"):
        envs.reset(options={"reset_mask": [0, 1]})
    with pytest.raises(ValueError, match="seed has 3 entries, for 2 envs"):
        envs.reset(seed=[1, 2, 3])
    with pytest.raises(ValueError, match="num_envs"):
        make_vec(num_envs=10**6)


def test_only_the_env_that_diverged_is_truncated():
    envs = make_vec()
    envs.reset()
    envs.state.strain[1] = -1
    with pytest.warns(RuntimeWarning, match="diverged"):
        observations, _, _, truncated, infos = envs.step(np.zeros((2, 6)))
    assert truncated.tolist() == infos["diverged"].tolist() == [False, True]
    assert observations in envs.observation_space
    assert not envs.step(np.zeros((2, 6)))[3].any()


def test_the_sb3_adapter_behaves_as_dummy_vec_env():
    from stable_baselines3.common.vec_env import DummyVecEnv

    adapted = SB3VecEnv(Moments.vector(make_vec(max_episode_steps=3)))
    dummy = DummyVecEnv([lambda: Moments(make(max_episode_steps=3))] * 2)
    assert np.array_equal(adapted.reset(), dummy.reset())
    for step, actions in enumerate(np.random.default_rng(0).uniform(-1, 1, (7, 2, 6)).astype(np.float32), 1):
        (*arrays, infos), (*expected, expected_infos) = adapted.step(actions), dummy.step(actions)
        assert all(map(np.array_equal, arrays, expected))
        for info, wanted in zip(infos, expected_infos, strict=True):
            assert info.keys() == wanted.keys() | ({"episode"} if step % 3 == 0 else set())
            assert all(np.array_equal(info[key], wanted[key]) for key in wanted)
            assert info["TimeLimit.truncated"] == ("terminal_observation" in info) == (step % 3 == 0)
