"""`predict` and `evaluate`, for every agent."""

import numpy as np
import pytest
from support import SQUEEZE, Moments, lump, own, varying

from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.study.playing import play_episode

AGENTS = {MBPO: {"batch": 1}, TrajectoryOptimizer: {}, TD3Agent: {"episodes": 3, "random_steps": 20}}


@pytest.fixture(scope="module", params=[lump, varying])
def task(request):
    return request.param()


@pytest.fixture(scope="module", params=AGENTS)
def agent(request, task):
    return request.param(Moments(own(task)), seed=0, **AGENTS[request.param]).learn(3)


def test_predict_without_state_acts_as_with_it_even_after_an_unfinished_episode(agent):
    env = agent.env
    expected = play_episode(env, agent).total
    for steps in (8, 3, 8, 8):
        observation, total = env.reset(seed=0)[0], 0
        for _ in range(steps):
            observation, reward, *_ = env.step(agent.predict(observation)[0])
            total += reward
        assert (total == expected) == (steps == 8)


def test_predict_without_state_follows_each_env_of_a_batch(agent, task):
    def played(keeps_state):
        envs, state, rewards = Moments.vector(own(task, 2)), None, []
        observations = envs.reset(seed=0)[0]
        for step in range(7):
            starts = np.array([step == 0, step in (0, 3)])
            if step == 3:
                observations = envs.reset(options={"reset_mask": starts})[0]
            actions, state = agent.predict(observations, *((state, starts) if keeps_state else ()))
            observations, reward, *_ = envs.step(actions)
            rewards.append(reward.tolist())
        return rewards

    assert played(keeps_state=False) == played(keeps_state=True)


def test_an_observation_from_the_middle_of_an_episode_is_not_taken_for_a_start():
    env = Moments(own(lump()))
    agent = MBPO(env, seed=0)
    env.reset()
    observation = [env.step(SQUEEZE) for _ in range(3)][-1][0]
    with pytest.raises(ValueError, match="Pass back the state"):
        agent.predict(observation)


def test_evaluate_plays_the_test_episodes_as_the_env_does(agent):
    count = 3 if agent.chains[0].task.varies else 1
    outcome, played = agent.evaluate(count), [play_episode(agent.env, agent, episode=i) for i in range(count)]
    assert outcome.returns == pytest.approx([each.total for each in played], abs=5e-7)
    assert outcome.progress == pytest.approx(np.mean([each.info["progress"] for each in played]), abs=1e-6)
    assert outcome.success == np.mean([each.info["is_success"] for each in played])
    assert f"Progress {outcome.progress:.2f}, success" in repr(outcome)


def test_evaluate_plays_all_hundred_and_changes_no_training():
    first, second = (MBPO(Moments(own(varying(episode_steps=2))), seed=0, batch=2).learn(1) for _ in range(2))
    assert len(set(first.evaluate().returns)) == 100
    assert first.learn(1).returns == second.learn(1).returns


def test_a_loaded_agent_acts_and_goes_on_as_the_saved_one(agent, task, tmp_path):
    agent.save(tmp_path / "policy")
    loaded = type(agent).load(tmp_path / "policy", Moments(own(task)))
    assert play_episode(loaded.env, loaded).total == play_episode(agent.env, agent).total
    assert loaded.learn(2).returns == agent.learn(2).returns
    swapped = task | {"tools": dict(reversed(task["tools"].items()))}
    with pytest.raises(ValueError, match="was trained on task-"):
        type(agent).load(tmp_path / "policy", Moments(own(swapped)))
