"""`SB3VecEnv` against Stable-Baselines3's contract, on the native vector env and on Gymnasium's two."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3 import TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from support import Moments, make, make_vec, own, varying

from plasticine_srl_envs.wrappers import CameraObservation, LatentObservation, SB3VecEnv

pytestmark = pytest.mark.filterwarnings("error:.*Monitor")


class Counter(gym.Env):
    """Counts up from a seeded start, and ends after `length` steps."""

    observation_space, action_space = gym.spaces.Box(0, 1000, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length):
        self.length, self.render_mode = length, "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.start = 0, (options or {}).get("start", int(self.np_random.integers(100)))
        return np.float32([self.start]), {"start": self.start}

    def step(self, action):
        self.steps += 1
        return np.float32([self.start + self.steps]), 1.0, self.steps == self.length, False, {}

    def lengthen(self, by):
        self.length += by
        return self.length

    def render(self):
        return np.full((2, 2, 3), self.length, np.uint8)


COUNTERS = [
    functools.partial(Counter, 2),
    lambda: gym.wrappers.ClipReward(Counter(3), 0, 1),
    functools.partial(Counter, 4),
]


@pytest.fixture(params=[SyncVectorEnv, functools.partial(SyncVectorEnv, copy=False), AsyncVectorEnv])
def separate(request):
    yield (env := SB3VecEnv(request.param(COUNTERS)))
    env.close()


def test_separate_envs_take_seeds_and_options_and_end_as_in_dummy_vec_env(separate):
    def play(env):
        env.seed(5)
        env.set_options([{}, {"start": 500}, {}])
        seen = [env.reset(), list(env.reset_infos)]
        for _ in range(7):
            *arrays, infos = env.step(np.zeros((3, 1)))
            ends = [(info["episode"]["r"], info["terminal_observation"]) for info in infos if "episode" in info]
            seen += [arrays, ends]
        return seen

    dummy = VecMonitor(DummyVecEnv(COUNTERS))
    dummy.reset_infos = dummy.venv.reset_infos
    np.testing.assert_equal(play(separate), play(dummy))


def test_separate_envs_honour_indices(separate):
    separate.reset()
    separate.set_attr("length", 7, 1)
    assert separate.env_method("lengthen", by=10, indices=[2, 1]) == [14, 17]
    assert separate.get_attr("length") == [2, 17, 14]
    assert separate.get_attr("length", -1) == [14]
    assert separate.has_attr("lengthen")
    assert not separate.has_attr("missing")
    with pytest.raises(AttributeError, match="missing"):
        separate.get_attr("missing")
    with pytest.raises(IndexError, match="3 envs"):
        separate.get_attr("length", 3)
    assert separate.env_is_wrapped(gym.RewardWrapper) == [False, True, False]
    assert [image.max() for image in separate.get_images()] == [2, 17, 14]
    assert separate.render().shape == (4, 4, 3)


def test_a_monitor_on_each_env_is_kept():
    env = SB3VecEnv(SyncVectorEnv([lambda: gym.wrappers.ClipReward(Monitor(Counter(2)), 0, 0.5)]))
    env.reset()
    episode = [env.step(np.zeros((1, 1)))[3][0] for _ in range(2)][-1]["episode"]
    assert (episode["r"], episode["l"], set(episode)) == (2, 2, {"r", "l", "t"})


def test_an_async_env_that_would_reset_twice_is_refused():
    envs = AsyncVectorEnv(COUNTERS[:1], shared_memory=False)
    with pytest.raises(ValueError, match="shared_memory"):
        SB3VecEnv(envs)
    envs.close()


def test_one_simulation_resets_each_env_with_its_own_options():
    env, start = SB3VecEnv(make_vec(num_envs=3, max_episode_steps=2)), make().reset()[0]["points"]
    moved = start + np.float32([0, 0.125, 0])
    env.set_options([{}, {"points": moved}, {}])
    assert np.array_equal(env.reset()["points"], [start, moved, start])
    env.set_options({"points": moved})
    assert np.array_equal(env.reset()["points"], [moved] * 3)
    env.step(np.zeros((3, 6)))
    ((observation, _),) = env.env_method("reset", indices=2)
    assert np.array_equal(observation["points"], start)
    lengths = [[info.get("episode", {}).get("l") for info in env.step(np.zeros((3, 6)))[3]] for _ in range(2)]
    assert lengths == [[2, 2, None], [None, None, 2]]


def test_one_simulation_is_read_for_any_env_and_changed_only_for_all():
    envs = Moments.vector(make_vec())
    env = SB3VecEnv(envs)
    assert env.get_attr("task", 1) == [envs.unwrapped.task]
    assert env.get_attr("observation_space") == [envs.single_observation_space] * 2
    assert env.env_is_wrapped(LatentObservation, [1]) == [True]
    assert env.env_is_wrapped(CameraObservation) == [False, False]
    assert env.env_method("fingerprint") == [envs.single.fingerprint()] * 2
    assert env.env_method("render", indices=0) == [None]
    env.set_attr("label", "second", 1)
    assert env.get_attr("label", 1) == ["second"]
    assert not env.has_attr("label")
    env.set_attr("camera", moved := envs.unwrapped.camera.moved(azimuth=9))
    with pytest.raises(ValueError, match="only for all"):
        env.set_attr("camera", moved.moved(azimuth=3), 0)
    with pytest.raises(ValueError, match="only for all"):
        env.env_method("seed_noise", 3, indices=0)
    assert envs.unwrapped.camera.azimuth == 9


def test_each_env_of_a_batch_gets_its_own_state():
    env = SB3VecEnv(own(varying(), 3))
    points = env.reset()["points"]
    states = env.get_attr("state", [2, 0]) + env.get_attr("state", 1)
    assert np.array_equal([state.points for state in states], points[[2, 0, 1], None])


@pytest.mark.parametrize("outer", [lambda env: env, VecMonitor], ids=["alone", "monitored"])
def test_td3_logs_each_episode_once_and_evaluates(outer):
    env = outer(SB3VecEnv(Moments.vector(make_vec(max_episode_steps=3))))
    model = TD3("MlpPolicy", env, buffer_size=20, policy_kwargs={"net_arch": [4]}, seed=0, device="cpu")
    model.set_logger(logger := Logger(None, []))
    logger.dump = lambda step: None  # It would clear the values.
    model.learn(12)
    assert [episode["l"] for episode in model.ep_info_buffer] == [3] * 4
    expected = model.replay_buffer.rewards.sum() / 4
    assert logger.name_to_value["rollout/ep_rew_mean"] == pytest.approx(expected, rel=1e-5)
    assert evaluate_policy(model, env, 2, return_episode_rewards=True)[1] == [3, 3]
