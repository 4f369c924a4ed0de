import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from support import Moments, like, make, make_vec, python

from plasticine_srl_envs.agents import MBPO, TrajectoryOptimizer
from plasticine_srl_envs.agents.rollout import roll_out
from plasticine_srl_envs.study.playing import play_episode
from plasticine_srl_envs.wrappers import CameraObservation, LatentObservation, LearnedObservation


def test_trajectory_optimisation_improves_and_its_actions_earn_its_return():
    env = make(n_particles=300)
    optimizer = TrajectoryOptimizer(env, seed=0, learning_rate=0.1)
    assert optimizer.learn(episodes=15) is optimizer
    assert len(optimizer.returns) == 15
    assert max(optimizer.returns) > optimizer.returns[0] + 60
    assert play_episode(env, optimizer).total == pytest.approx(max(optimizer.returns), abs=9e-4)


@pytest.mark.slow
def test_at_softness_zero_a_softer_gradient_guides_episodes_that_are_still_the_envs():
    env = make(n_particles=500, softness=0)
    guided, exact = (TrajectoryOptimizer(env, seed=0, **s).learn(20) for s in ({}, {"guide_softness": 0}))
    assert guided.returns[0] == exact.returns[0]
    assert max(guided.returns) > max(exact.returns) + 30
    assert play_episode(env, guided).total == pytest.approx(max(guided.returns), abs=9e-5)


@pytest.mark.slow
def test_the_subclass_of_the_readme_learns_under_mbpo():
    returns = MBPO(Moments(make(n_particles=300)), seed=0).learn(episodes=25).returns
    assert max(returns[-5:]) > returns[0] + 60


@pytest.mark.slow
def test_the_policys_gradient_through_encoder_and_simulator_agrees_with_finite_differences(checkpoint):
    env = LearnedObservation(make("Chopsticks", dtype="float64", max_episode_steps=6), checkpoint())
    agent = MBPO(env, seed=0).learn(3)
    (chain,), weights = agent.chains, agent.model.network[0].weight

    def objective():
        return roll_out(chain, agent._actor(chain, np.random.default_rng(0)), chain.task.reset()).objective.sum()

    (gradient,), values = torch.autograd.grad(objective(), weights), []
    direction = gradient / gradient.norm() + like(weights) / like(weights).norm()
    with torch.no_grad():
        for step in (1e-7, -2e-7):
            weights += step * direction
            values.append(objective().item())
    assert (gradient * direction).sum().item() == pytest.approx((values[0] - values[1]) / 2e-7, rel=8e-7)


def test_evaluate_policy_gives_the_return_of_its_own_rollout():
    env = Moments(CameraObservation(gym.wrappers.RecordEpisodeStatistics(make()), n_points=50))
    env = Monitor(gym.wrappers.TimeLimit(env, 20))
    agent = MBPO(env, seed=0).learn(6)
    returns, lengths = evaluate_policy(agent, env, n_eval_episodes=2, return_episode_rewards=True)
    assert lengths == [20, 20]
    assert abs(returns[0]) > 1
    assert returns == pytest.approx([agent.learn(1).returns[-1]] * 2, abs=7e-7)


@pytest.mark.slow
def test_a_vector_env_averages_the_gradient():
    def learned(env, **settings):
        return MBPO(env, seed=0, **settings).learn(8).returns

    single, batched = (
        learned(Moments(make(max_episode_steps=15, dtype="float64"))),  # Training magnifies float32's rounding.
        Moments.vector(make_vec(num_envs=3, max_episode_steps=15, dtype="float64")),
    )
    assert learned(batched, action_noise=0) == pytest.approx(single, abs=4e-13)
    noisy = learned(batched)
    assert noisy[0] == pytest.approx(single[0], abs=1e-13)
    assert noisy[-1] != pytest.approx(single[-1], abs=1e-3)

    variants = [lambda v=v: Moments(make(variant=v, max_episode_steps=15, dtype="float64")) for v in (1, 2)]
    agent = MBPO(gym.vector.SyncVectorEnv(variants), seed=0)
    first, second = (play_episode(variant(), agent).total for variant in variants)
    both = agent.learn(8).returns
    assert both[0] == pytest.approx((first + second) / 2, abs=1e-10)
    assert first != pytest.approx(second, abs=1e-3)
    assert both[-1] != pytest.approx(single[-1], abs=1e-3)


def test_a_latent_of_shape_alone_reaches_the_policy():
    env = type("Spread", (LatentObservation,), {"encode": staticmethod(lambda points: points.std(1))})(make())
    assert 1 < MBPO(env).model.scale[0] < 100


def test_the_policy_starts_alike_whatever_the_latents_width():
    def tremor(width):
        env = type("Blank", (LatentObservation,), {"encode": staticmethod(lambda p: 0 * p[:, 0, :1].repeat(1, width))})
        policy = MBPO(env(make()), seed=0).model
        start = policy.center.expand(50, -1)
        return policy(start, start, torch.arange(50)).std(0).mean().item()

    assert [tremor(1), tremor(8000)] == pytest.approx([tremor(1024)] * 2, rel=0.25)


class Scaled(Moments):
    def observation(self, observation):
        return 2 * super().observation(observation)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: gym.wrappers.NormalizeObservation(Moments(make())), "NormalizeObservation"),
        (lambda: gym.wrappers.FrameStackObservation(Moments(make()), 2), "FrameStackObservation"),
        (lambda: Moments(gym.wrappers.TransformReward(make(), abs)), "TransformReward"),
        (lambda: Moments(gym.wrappers.TransformAction(make(), abs, None)), "TransformAction"),
        (lambda: gym.wrappers.vector.NormalizeReward(Moments.vector(make_vec())), "NormalizeReward"),
        (lambda: Scaled(make()), r"Scaled overrides observation\(\)"),
        (make, "wrap the env in a LatentObservation"),
        (lambda: gym.make("CartPole-v1"), "CartPoleEnv is not a Plasticine env"),
    ],
)
def test_mbpo_refuses_by_name_what_it_cannot_follow(build, message):
    with pytest.raises(ValueError, match=message):
        MBPO(build())


@pytest.mark.parametrize("encode", [lambda p: p.mean(1).detach(), lambda p: torch.tensor(p.numpy().mean(1))])
def test_an_encode_without_a_gradient_is_refused_unless_allowed(encode):
    env = type("Opaque", (LatentObservation,), {"encode": staticmethod(encode)})(make(max_episode_steps=10))
    with pytest.raises(ValueError, match=r"Opaque\.encode gives no gradient"):
        MBPO(env)
    first, second = MBPO(env, seed=0, require_gradient=False).learn(2).returns
    assert first != second


@pytest.mark.slow
def test_a_saved_policy_acts_the_same_in_a_new_process_and_refuses_another_encoder(checkpoint, tmp_path):
    def wrapped(method):
        return LearnedObservation(make("Chopsticks", max_episode_steps=5), checkpoint(method))

    env, path = wrapped("autoencoder"), tmp_path / "policy.safetensors"
    agent = MBPO(env, seed=0).learn(2)
    agent.save(path)
    code = """
        import sys, support
        from plasticine_srl_envs.agents import MBPO
        from plasticine_srl_envs.wrappers import AutoEncoderObservation
        env = AutoEncoderObservation(support.make("Chopsticks"), sys.argv[2])
        print(MBPO.load(sys.argv[1], env).predict(env.reset()[0])[0].tolist())
    """
    action = agent.predict(env.reset()[0])[0]
    assert np.allclose(np.fromstring(python(code, path, checkpoint()).stdout[1:-2], sep=","), action, atol=1e-5)
    assert np.array_equal(MBPO.load(path).predict(env.reset()[0])[0], action)
    assert MBPO.load(path, env).learn(2).returns == agent.learn(2).returns
    with pytest.raises(ValueError, match=r"trained on Chopsticks > autoencoder.*this env is Chopsticks > cfm"):
        MBPO.load(path, wrapped("cfm"))
