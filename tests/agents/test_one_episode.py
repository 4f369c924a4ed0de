"""What an agent trains on is what the env does."""

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from gymnasium.wrappers import ClipAction, FlattenObservation, RecordEpisodeStatistics, RecordVideo, RescaleAction
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecMonitor
from support import Moments, lump, own, varying

from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.envs.single import PlasticineEnv
from plasticine_srl_envs.study.playing import play_episode
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import SB3VecEnv

DESCENDING = [MBPO, TrajectoryOptimizer]


class Lift(Task):
    """Pays for the height of the left ball."""

    def reward(self, state):
        return self.tool_states(state.tools)["left"].position[:, 1]


@pytest.mark.parametrize("kind", DESCENDING)
def test_a_users_reward_is_what_gradients_follow(kind):
    env = Moments(own(Lift(lump(target=None))))
    agent = kind(env, seed=0, learning_rate=0.01 if kind is MBPO else 0.3).learn(8)
    assert agent.returns[0] == pytest.approx(8 * 0.03, abs=0.02)
    assert play_episode(env, agent).total > 0.55  # Rising at full speed earns 0.6.
    with pytest.raises(ValueError, match="neither progress nor success"):
        _ = agent.evaluate().progress


def test_a_users_reward_is_what_td3_stores():
    env = Moments(own(Lift(lump())))
    buffer = TD3Agent(env, seed=0, episodes=1).learn(1).sb3.replay_buffer
    heights = buffer.next_observations[:8, 0, env.parts["tools"]][:, 1]
    assert buffer.rewards[:8, 0] == pytest.approx(5 * np.diff(heights, prepend=0), abs=1e-7)


class Raised(Lift):
    def reset(self, batch=None, **options):
        tools = np.array(self.scene.tool_state)
        tools[1] = 0.5
        return super().reset(batch, tools=tools, **options)


@pytest.mark.parametrize("kind", [*DESCENDING, TD3Agent])
def test_a_users_start_is_where_every_agent_starts(kind):
    env = Moments(own(Raised(lump())))
    agent = kind(env, seed=0).learn(1)
    for total in (agent.returns[0], agent.evaluate().returns[0], play_episode(env, agent).total):
        assert total == pytest.approx(8 * 0.5, abs=0.36)  # That is as far as any actions can move it.


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda self, state: state.points.mean(), r"Odd.reward must give a tensor of shape \(1,\), not \(\)"),
        (lambda self, state: state.points.mean((1, 2)) * torch.nan, "Odd.reward must be finite"),
        (lambda self, state: state.points.mean((1, 2)).detach(), "Odd.reward gives no gradient"),
    ],
)
def test_a_reward_that_cannot_be_followed_is_named(reward, message):
    with pytest.raises(ValueError, match=message):
        MBPO(Moments(own(type("Odd", (Task,), {"reward": reward})(lump())))).learn(1)


@pytest.mark.parametrize("kind", DESCENDING)
@pytest.mark.parametrize("method", ["step", "reset"])
def test_a_subclass_of_the_env_is_refused_by_name_and_td3_obeys_it(kind, method):
    def step(self, action):
        observation, reward, *rest = PlasticineEnv.step(self, action)
        return observation, reward + 100, *rest

    def reset(self, **options):
        return PlasticineEnv.reset(self, **options)

    env = Moments(type("Generous", (PlasticineEnv,), {method: {"step": step, "reset": reset}[method]})(lump()))
    with pytest.raises(ValueError, match=rf"Generous has its own {method}\(\).*Subclass Task"):
        kind(env)
    assert (TD3Agent(env, seed=0, episodes=1).learn(1).returns[0] > 700) == (method == "step")


@pytest.mark.parametrize("task", [lump, varying])
@pytest.mark.parametrize("kind", DESCENDING)
@pytest.mark.slow
def test_recorders_see_the_episodes_that_were_trained_on(kind, task, tmp_path):
    settings = {"batch": 1} if kind is MBPO else {}
    video = RecordVideo(own(task(), render_mode="rgb_array"), tmp_path / "videos", lambda episode: episode == 1)
    statistics = RecordEpisodeStatistics(Moments(video), stats_key="statistics")
    monitor = Monitor(statistics)
    returns = kind(monitor, seed=0, **settings).learn(3).returns
    monitor.close()
    assert returns == kind(Moments(own(task())), seed=0, **settings).learn(3).returns
    assert monitor.get_episode_rewards() == list(statistics.return_queue) == pytest.approx(returns, abs=1e-7)
    assert monitor.get_episode_lengths() == [8] * 3
    (film,) = (tmp_path / "videos").glob("*.mp4")
    assert imageio.imread(film).shape == (9, 32, 32, 3)


def test_recorders_of_a_vector_env_see_every_episode_of_a_batch():
    statistics = gym.wrappers.vector.RecordEpisodeStatistics(Moments.vector(own(varying(), 2)))
    returns = MBPO(statistics, seed=0, batch=4).learn(2).returns
    assert np.reshape(statistics.return_queue, (2, 4)).mean(1) == pytest.approx(returns, abs=1e-15)
    adapted = VecMonitor(SB3VecEnv(Moments.vector(own(varying(), 2))))
    assert MBPO(adapted, seed=0, batch=4).learn(2).returns == returns
    assert adapted.episode_count == 8


@pytest.mark.parametrize("kind", DESCENDING)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: Moments(ClipAction(env)),
        lambda env: RescaleAction(Moments(env), np.float32(0), np.arange(1, 7, dtype=np.float32)),
        lambda env: ClipAction(RescaleAction(Moments(env), np.float32(2), np.float32(4))),
        FlattenObservation,
    ],
    ids=["clip", "rescale", "both", "flatten"],
)
def test_ordinary_wrappers_are_followed(kind, wrap):
    env = wrap(own(lump()))
    agent = kind(env, seed=0).learn(5)
    played = play_episode(env, agent).total
    expected = agent.learn(1).returns[-1] if kind is MBPO else max(agent.returns)
    assert expected != pytest.approx(agent.returns[0], abs=1e-3)
    assert played == pytest.approx(expected, abs=1e-6)


class Fragile(Task):
    """The second env of a batch diverges in its fourth step."""

    def step(self, state, actions):
        doomed = (torch.arange(state.batch) == 1) & (state.steps == 3)
        return super().step(state.replace(strain=state.strain - 2 * doomed[:, None, None]), actions)


def test_an_env_that_diverges_ends_alone():
    sound, fragile = (MBPO(Moments.vector(own(kind(varying()), 3)), seed=0, batch=3) for kind in (Task, Fragile))
    expected = sound.evaluate(3).returns
    with pytest.warns(RuntimeWarning, match="diverged"):
        found = fragile.evaluate(3).returns
    assert (found == expected).tolist() == [True, False, True]
    before = fragile.model.direct.weight.clone()
    with pytest.warns(RuntimeWarning) as warned:
        fragile.learn(1)
    assert ["diverged" in str(each.message) for each in warned] == [True]
    assert 0 < (fragile.model.direct.weight - before).norm() < 1
