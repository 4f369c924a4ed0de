import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from support import SQUEEZE, Moments, lump, make, make_vec, own, varying

from plasticine_srl_envs.agents import TD3Agent, replay, sb3_env, sb3_settings
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.study.playing import play_episode
from plasticine_srl_envs.wrappers import DiffSRLObservation, DownsampleObservation, SB3VecEnv


def td3(env):
    return TD3Agent(env, seed=0, episodes=3, random_steps=12)


@pytest.mark.parametrize("vectorised", [False, True])
def test_the_papers_td3_stacks_frames_sizes_its_buffer_and_resumes(vectorised, tmp_path):
    def build():
        env = (
            DownsampleObservation.vector(make_vec(max_episode_steps=5), 4)
            if vectorised
            else DownsampleObservation(make(max_episode_steps=5), 4)
        )
        return TD3Agent(env, seed=0, preset="paper", episodes=4, random_steps=5)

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
    raw, scaled = (agent.sb3.replay_buffer.rewards[:8].cumsum() for agent in (plain, normalised))
    assert (np.abs(scaled) > 2 * np.abs(raw)).all()
    assert normalised.evaluate().returns == plain.evaluate().returns


def test_an_sb3_vec_env_is_the_vector_env_that_it_adapts():
    bare, adapted = (td3(wrap(Moments.vector(own(varying(), 2)))).learn(2) for wrap in (lambda env: env, SB3VecEnv))
    assert adapted.returns == bare.returns
    assert tensors.weights_digest(adapted.model) == tensors.weights_digest(bare.model)
    assert np.array_equal(adapted.evaluate(2).returns, bare.evaluate(2).returns)


def test_it_stores_what_a_vec_normalize_shows():
    env = VecNormalize(SB3VecEnv(Moments.vector(own(lump(), 2))), clip_obs=0.01)
    assert np.abs(td3(env).learn(2).sb3.replay_buffer.observations[..., :-1]).max() == np.float32(0.01)


@pytest.mark.parametrize("envs", [None, 2])
@pytest.mark.parametrize("algorithm", ["td3", "sac", "ppo"])
def test_a_loaded_agent_goes_on_as_if_it_had_not_stopped(algorithm, envs, tmp_path):
    def make():
        return Moments.vector(own(lump(), envs)) if envs else Moments(own(lump()))

    # Its replay buffer has room for one episode, and has to grow.
    settings = {"algorithm": algorithm, "episodes": 1} | ({} if algorithm == "ppo" else {"random_steps": 4})
    agent = TD3Agent(make(), seed=0, **settings).learn(1)
    assert type(agent.sb3) is {"td3": TD3, "sac": SAC, "ppo": PPO}[algorithm]
    agent.save(tmp_path / "policy")
    loaded, before = TD3Agent.load(tmp_path / "policy", make()), tensors.weights_digest(agent.model)
    assert loaded.learn(2).returns == agent.learn(2).returns
    assert tensors.weights_digest(loaded.model) == tensors.weights_digest(agent.model) != before
    assert loaded.num_timesteps == agent.num_timesteps == agent.sb3.num_timesteps
    if algorithm != "ppo":
        assert (loaded.sb3.replay_buffer.pos, loaded.sb3.replay_buffer.full) == (24, False)


def test_a_replay_buffer_keeps_each_envs_steps_in_order_on_another_number_of_envs():
    saved = TD3Agent(Moments.vector(own(lump(), 3)), seed=0).learn(1).sb3.replay_buffer
    other = TD3Agent(Moments.vector(own(lump(), 2)), seed=0).sb3.replay_buffer
    replay.restore(other, replay.contents(saved))
    assert other.pos == 12
    assert sorted(other.rewards[:12].ravel()) == sorted(saved.rewards[:8].ravel())
    goes_on = other.dones[:11] == 0
    assert np.array_equal(other.next_observations[:11][goes_on], other.observations[1:12][goes_on])


@pytest.mark.parametrize("task", [lump(), varying()], ids=["fixed", "varying"])
def test_sb3_env_has_a_clock_and_the_rewards_change_and_reports_the_envs_return(task):
    plain, env = Moments(own(task)), sb3_env(Moments(own(task)))
    env.seed(3)
    seen, expected = env.reset()[0], plain.reset(seed=3)[0]
    assert np.array_equal(seen, expected if "time" in plain.parts else [*expected, 1])
    rewards = [plain.step(SQUEEZE)[1] for _ in range(8)]
    steps = [env.step(SQUEEZE[None]) for _ in range(9)]
    assert [step[0][0, -1] for step in steps] == pytest.approx([*np.arange(7, 0, -1) / 8, 1, 7 / 8])
    assert [step[1][0] for step in steps[:8]] == pytest.approx(5 * np.diff(rewards, prepend=0), abs=1e-6)
    assert abs(steps[8][1][0]) < abs(rewards[-1])  # Not a change from the episode before.
    last = steps[7][3][0]
    assert (last["terminal_observation"][-1], last["TimeLimit.truncated"]) == (0, False)
    assert last["episode"]["r"] == pytest.approx(sum(rewards), abs=1e-5)


def test_a_stock_model_keeps_its_scale_and_is_evaluated_on_the_envs_return(tmp_path):
    plain = Moments(own(lump()))
    env = sb3_env(plain)
    TD3(env=env, seed=0, **sb3_settings("td3", env, random_steps=4)).learn(8).save(tmp_path / "td3")
    model = TD3.load(tmp_path / "td3", sb3_env(Moments(own(lump(bodies=varying()["bodies"]), observe_goal=False))))
    assert np.array_equal(model.actor.features_extractor.center, env.observation_space.center)
    assert evaluate_policy(model, env, 1)[0] == pytest.approx(play_episode(plain, model).total, abs=1e-5)


def test_the_latents_unit_does_not_change_what_a_policy_sees():
    class Large(Moments):
        def encode(self, points):
            return 300 * super().encode(points) + 50

    first, second = (td3(kind(own(varying()))) for kind in (Moments, Large))
    assert np.allclose(first.evaluate(3).returns, second.evaluate(3).returns, atol=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda env: TD3Agent(env, algorithm="dqn"), "'td3', 'sac' or 'ppo', not 'dqn'"),
        (lambda env: TD3Agent(env, algorithm="sac", preset="paper"), "TD3 alone"),
        (lambda env: TD3Agent(env, algorithm="ppo", random_steps=5), "no random steps"),
        (lambda env: sb3_env(env.unwrapped), "LatentObservation"),
        (lambda env: sb3_settings("td3", env), "what sb3_env"),
        (lambda env: sb3_settings("td3", VecNormalize(sb3_env(env))), "remove VecNormalize"),
        (lambda env: TD3(env=env, **sb3_settings("td3", sb3_env(env))), "what sb3_env"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build(Moments(own(lump())))


@pytest.mark.slow
def test_stock_td3_learns():
    """Random actions return about 1."""
    env = sb3_env(DiffSRLObservation(make(n_particles=512)))
    model = TD3(env=env, seed=0, **sb3_settings("td3", env)).learn(4000)
    assert evaluate_policy(model, env, 1)[0] > 70
