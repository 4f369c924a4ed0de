"""Wrappers on an env whose observation has a goal and the time."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import SMALL, Moments, make, make_vec

from plasticine_srl_envs import wrappers
from plasticine_srl_envs.wrappers import CameraObservation, DownsampleObservation, LearnedObservation


class WithGoal(gym.ObservationWrapper):
    """The goal is the start, moved by `shift`. It is always the same array."""

    def __init__(self, env, shift=0.05):
        super().__init__(env)
        extra = {"goal": env.observation_space["points"], "time": spaces.Box(0, 1, (1,))}
        self.observation_space = spaces.Dict(dict(env.observation_space) | extra)
        self.goal = np.float32(env.unwrapped.task.start_points + shift)

    def observation(self, observation):
        return observation | {"goal": self.goal, "time": np.float32([0.75])}


def moments(cloud):
    return Moments.encode(Moments(make()), torch.from_numpy(cloud)[None])[0].numpy()


def test_the_observation_is_the_latent_the_goals_latent_the_tools_and_the_time():
    env, plain = Moments(WithGoal(make())), Moments(make())
    assert plain.parts == {"latent": slice(0, 6), "tools": slice(6, 27)}
    assert env.parts == {"latent": slice(0, 6), "goal": slice(6, 12), "tools": slice(12, 33), "time": slice(33, 34)}
    observation, without = env.reset()[0], plain.reset()[0]
    assert observation in env.observation_space
    assert np.array_equal(observation, np.concatenate([without[:6], moments(env.env.goal), without[6:], [0.75]]))


def test_the_controls():
    blind, centroid = wrappers.BlindObservation(WithGoal(make())), wrappers.CentroidObservation(WithGoal(make()))
    raw = blind.env.reset()[0]
    assert np.array_equal(blind.reset()[0], [*raw["tools"], 0.75])
    assert np.array_equal(wrappers.BlindObservation(make()).reset()[0], raw["tools"])
    assert blind.has_gradient()  # Or MBPO would refuse it.
    means = np.concatenate([raw[key].mean(0, np.float64) for key in ("points", "goal")])
    assert np.allclose(centroid.reset()[0][:6], means, rtol=0, atol=3e-7)


def test_a_goal_is_encoded_once_until_it_changes_even_in_place(monkeypatch):
    env, calls = Moments(WithGoal(make())), []
    monkeypatch.setattr(env, "goal_latent", lambda goal: calls.append(1) or env.encode(goal))
    batch = {key: torch.from_numpy(value)[None] for key, value in env.env.reset()[0].items()}
    with torch.inference_mode():
        env.transform(batch)
    env.reset()
    env.step(np.zeros(6))
    batch["points"].requires_grad_()
    env.transform(batch).square().sum().backward()
    assert (len(calls), batch["points"].grad.any()) == (1, True)
    env.env.goal += 0.01
    assert np.array_equal(env.transform(batch).detach()[0, env.parts["goal"]], moments(env.env.goal))
    assert len(calls) == 2


def test_each_env_of_a_batch_has_its_own_goal():
    shifts = (0.02, 0.05)
    envs = Moments.vector(gym.vector.SyncVectorEnv([lambda shift=shift: WithGoal(make(), shift) for shift in shifts]))
    expected = [moments(WithGoal(make(), shift).goal) for shift in shifts]
    assert np.array_equal(envs.reset()[0][:, envs.parts["goal"]], expected)


def test_a_camera_passes_both_on_and_draws_its_points_afresh():
    env = CameraObservation(WithGoal(make()))
    first, second = env.reset(seed=0)[0], env.reset()[0]
    assert first in env.observation_space
    assert (np.array_equal(first["goal"], env.env.goal), first["time"]) == (True, 0.75)
    assert not np.array_equal(first["points"], second["points"])
    assert np.array_equal(env.reset(seed=0)[0]["points"], first["points"])
    thinned = DownsampleObservation(env)  # It takes more points than the goal has.
    goal = thinned.reset()[0][thinned.parts["goal"]].reshape(400, 3)
    assert len(np.unique(goal, axis=0)) == SMALL


@pytest.mark.parametrize(
    ("observation", "cameras"), [("cloud", 0), ("camera", 0), ("depth", 0), ("tracked", 0), ("camera", 2)]
)
@pytest.mark.slow
def test_an_encoder_is_given_its_own_view_of_the_goal_with_no_tool_in_the_way(observation, cameras, checkpoint):
    def wrap(env, **camera):
        env = CameraObservation(env, cameras, 64, **camera) if cameras else env
        return LearnedObservation(env, checkpoint("autoencoder", "Chopsticks", observation))

    env, plain = wrap(WithGoal(make("Chopsticks"), 0), noise=0.01), wrap(make("Chopsticks"))
    goal, hidden = env.reset()[0][env.parts["goal"]], plain.reset()[0][: plain.latent_size]
    clear = plain.reset(options={"tools": [0.05, 0.9, 0.05, 1, 0, 0, 0, 0.06]})[0][: plain.latent_size]
    assert np.array_equal(goal, clear)
    if not cameras:  # A second camera sees behind the tool.
        assert np.array_equal(goal, hidden) == (observation in ("cloud", "tracked"))


def test_a_camera_sees_each_goal_once_until_its_own_env_is_reset():
    envs = wrappers.CameraObservation.vector(make_vec("RandomRope", 3), n_points=40, noise=0.01, goal=True)
    first = envs.reset(seed=0)[0]["goal"]
    assert first.shape == (3, 40, 3)
    assert np.array_equal(envs.step(np.zeros(envs.action_space.shape))[0]["goal"], first)
    later = envs.reset(options={"reset_mask": np.array([False, True, False])})[0]["goal"]
    assert (later == first).all((1, 2)).tolist() == [True, False, True]
    true = envs.unwrapped.state.goals.cloud()
    assert 0.005 < torch.cdist(torch.from_numpy(later), true).amin(-1).mean() < 0.02
    assert np.array_equal(envs.reset(seed=0)[0]["goal"], first)
    with pytest.raises(ValueError, match="needs an env that gives a goal"):
        wrappers.CameraObservation(make(), goal=True)
