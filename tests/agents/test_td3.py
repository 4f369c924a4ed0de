import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import VecNormalize
from support import SQUEEZE, Moments, lump, make, make_vec, own, varying

from plasticine_srl_envs.agents import TD3Agent
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.wrappers import DownsampleObservation, SB3VecEnv


def td3(env):
    return TD3Agent(env, seed=0, episodes=3, random_steps=12)


@pytest.mark.parametrize("vectorised", [False, True])
def test_td3_stacks_frames_sizes_its_buffer_and_resumes(vectorised, tmp_path):
    def build():
        env = (
            DownsampleObservation.vector(make_vec(max_episode_steps=5), 4)
            if vectorised
            else DownsampleObservation(make(max_episode_steps=5), 4)
        )
        return TD3Agent(env, seed=0, episodes=4, random_steps=5)

    agent, envs = build().learn(2), 1 + vectorised
    buffer = agent.sb3.replay_buffer
    assert (buffer.buffer_size, buffer.pos, len(agent.returns)) == (21, 10, 2)
    assert agent.returns[1] == pytest.approx(buffer.rewards[5:10].sum() / envs, rel=1e-6)

    frames, state = buffer.observations[5:10].reshape(5, envs, 2, -1), None
    for step, stacked in enumerate(frames):  # `predict` stacks frames as training did.
        action, state = agent.predict(stacked[:, 1], state)
        assert np.array_equal(action, agent.sb3.predict(buffer.observations[5 + step])[0])
    assert np.array_equal(
        buffer.next_observations[9].reshape(envs, 2, -1)[:, 0], frames[4][:, 1]
    )  # Not across a reset.

    tensors.save(tmp_path / "progress", "progress", agent.progress())
    resumed = build()
    resumed.resume(tensors.load(tmp_path / "progress", "progress"))
    assert tensors.weights_digest(resumed.model) == tensors.weights_digest(agent.model)
    assert resumed.learn(2).returns == agent.learn(2).returns
    assert tensors.weights_digest(resumed.model) == tensors.weights_digest(agent.model)
    assert np.array_equal(resumed.sb3.replay_buffer.observations[:10], buffer.observations[:10])
    assert resumed.sb3.num_timesteps == 20 * envs


def test_it_does_not_go_on_from_where_the_user_left_the_env():
    looked, untouched = (td3(Moments(own(varying()))).learn(1) for _ in range(2))
    looked.env.reset()
    looked.env.step(SQUEEZE)
    assert looked.learn(2).returns == untouched.learn(2).returns


def test_an_actor_alone_predicts_and_refuses_to_learn(tmp_path):
    agent = td3(env := Moments(own(lump()))).learn(2)
    agent.save(tmp_path / "actor", only_actor=True)
    loaded = TD3Agent.load(tmp_path / "actor", env)
    assert loaded.evaluate().returns == agent.evaluate().returns
    with pytest.raises(ValueError, match="saved with its actor alone"):
        loaded.learn(1)


def test_it_learns_from_normalised_rewards_and_is_evaluated_on_the_tasks():
    plain, normalised = (
        td3(wrap(Moments(own(lump())))).learn(1) for wrap in (lambda env: env, gym.wrappers.NormalizeReward)
    )
    raw, scaled = (agent.sb3.replay_buffer.rewards[:8] for agent in (plain, normalised))
    assert (np.abs(scaled) > 2 * np.abs(raw)).all()
    assert normalised.evaluate().returns == plain.evaluate().returns


def test_an_sb3_vec_env_is_the_vector_env_that_it_adapts():
    bare, adapted = (td3(wrap(Moments.vector(own(varying(), 2)))).learn(2) for wrap in (lambda env: env, SB3VecEnv))
    assert adapted.returns == bare.returns
    assert tensors.weights_digest(adapted.model) == tensors.weights_digest(bare.model)
    assert np.array_equal(adapted.evaluate(2).returns, bare.evaluate(2).returns)


def test_it_stores_what_a_vec_normalize_shows():
    env = VecNormalize(SB3VecEnv(Moments.vector(own(lump(), 2))), clip_obs=0.01)
    assert np.abs(td3(env).learn(2).sb3.replay_buffer.observations).max() == np.float32(0.01)
