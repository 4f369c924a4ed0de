import abc

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import TD3
from stable_baselines3.common.env_checker import check_env
from support import SMALL, Moments, make, make_vec, quick_if
from torch import nn

from plasticine_srl_envs import wrappers
from plasticine_srl_envs.agents import MBPO
from plasticine_srl_envs.representation import Encoder
from plasticine_srl_envs.wrappers import CameraObservation, LatentObservation, LearnedObservation, SB3VecEnv

LEARNED = ["DiffSRL", "AutoEncoder", "CFM", "E2C", "Forward", "Inverse"]


def runs_everywhere(wrapper, task, **arguments):
    env = wrapper(make(task, max_episode_steps=4), **arguments)
    envs = wrapper.vector(make_vec(task, max_episode_steps=4), **arguments)
    rebuilt, action = gym.make(env.spec), np.full(env.action_space.shape, -0.7, np.float32)
    observations = [(each.reset(), each.step(action)[0])[1] for each in (env, rebuilt)]
    envs.reset()
    assert np.array_equal(*observations)
    assert np.allclose(envs.step(np.stack([action, -action]))[0][0], observations[0], rtol=0, atol=1e-6)
    assert observations[0] in env.observation_space
    assert np.array_equal(observations[0][env.latent_size :], env.unwrapped.state.tools[0].float())

    weights = env.fingerprint(), envs.single.fingerprint()
    for single_or_vector, for_sb3 in ((env, env), (envs, SB3VecEnv(envs))):
        model = TD3(
            "MlpPolicy", for_sb3, buffer_size=20, learning_starts=6, batch_size=4, policy_kwargs={"net_arch": [8]}
        )
        assert model.learn(10)._n_updates > 0
        first, second = MBPO(single_or_vector, seed=0).learn(2).returns
        assert 0 < abs(first - second) < np.inf
    assert weights == (env.fingerprint(), envs.single.fingerprint())


@pytest.mark.parametrize("task", [pytest.param("Rope", marks=pytest.mark.slow), "Chopsticks"])
@pytest.mark.parametrize("name", [quick_if(name == "DiffSRL", name) for name in LEARNED])
def test_learned_wrappers_run_under_both_agents(name, task, checkpoint):
    runs_everywhere(getattr(wrappers, f"{name}Observation"), task, checkpoint=checkpoint(name.lower(), task))


@pytest.mark.parametrize("task", ["Rope", "Chopsticks"])
@pytest.mark.parametrize("wrapper", [Moments, wrappers.DownsampleObservation])
def test_fixed_wrappers_run_under_both_agents(wrapper, task):
    runs_everywhere(wrapper, task)


@pytest.mark.parametrize(("observation", "network"), [("camera", "pointnet"), ("depth", "cnn"), ("tracked", "mlp")])
@pytest.mark.slow
def test_encoders_of_partial_observations_run_under_both_agents(observation, network, checkpoint):
    path = checkpoint("diffsrl", "Chopsticks", observation)
    assert Encoder.load(path).description.network == network
    encoder = Encoder.load(path)
    assert encoder.decode(np.zeros(encoder.description.latent_size)).shape == (SMALL, 3)  # It rebuilds the whole cloud.
    runs_everywhere(wrappers.DiffSRLObservation, "Chopsticks", checkpoint=path)


@pytest.mark.filterwarnings("error")
def test_stable_baselines3s_checker_passes(checkpoint):
    check_env(wrappers.AutoEncoderObservation(make("Chopsticks"), checkpoint()))
    check_env(Moments(CameraObservation(make(), noise=0.01)))


class Projection(LatentObservation):
    def __init__(self, env, width=4, **more):
        super().__init__(env)
        self.net = nn.Sequential(nn.Linear(3, width), nn.Dropout(0.5))
        nn.init.constant_(self.net[0].weight, more.get("fill", 1))
        nn.init.zeros_(self.net[0].bias)

    def encode(self, points):
        return self.net(points).mean(1)


def test_a_subclass_is_frozen_and_rebuilt_with_its_arguments():
    env = Projection(make(dtype="float64"), 7, fill=2)
    weight = env.net[0].weight
    assert (env.net.training, weight.requires_grad, weight.dtype) == (False, False, torch.float64)
    assert env.observation_space.shape == (7 + 21,)
    assert np.array_equal(gym.make(env.spec).reset()[0], env.reset()[0])
    assert np.array_equal(
        Projection.vector(make_vec(vectorization_mode="sync"), 7, fill=2).reset()[0][1],
        Projection(make(), 7, fill=2).reset()[0],
    )


@pytest.mark.slow
def test_a_learned_latent_is_standardised_and_ignores_the_order_of_points(checkpoint, data):
    from plasticine_srl_envs.storage.datasets import Dataset

    dataset, encoder = Dataset(data()), Encoder.load(checkpoint("autoencoder", "Rope", network="pcn"))
    clouds = dataset.read(dataset.windows("train")[::3], 0, encoder.mean).points[:, 0].numpy()
    latents = encoder.encode(clouds)
    deviations = latents * 1024**0.5
    assert np.abs(deviations.mean(0)).mean() < 0.4
    assert 0.7 < deviations.std(0).mean() < 1.3
    assert np.allclose(
        encoder.encode(clouds[:, np.random.default_rng(0).permutation(SMALL)]), latents, rtol=0, atol=3e-6
    )


def test_an_encoder_stands_alone_and_takes_any_number_of_points(checkpoint):
    env, encoder = LearnedObservation(make("Chopsticks"), checkpoint().parent), Encoder.load(checkpoint())
    points = env.unwrapped.reset()[0]["points"]
    assert np.array_equal(encoder.encode(points.tolist()), env.reset()[0][:32])
    assert encoder.encode(points[:5]).shape == (32,)
    for bad in (points.T, points[:0], points[0]):
        with pytest.raises(ValueError, match=r"takes shape \(n, 3\)"):
            encoder.encode(bad)


def test_n_points_is_a_seeded_subset(checkpoint):
    def latent(**arguments):
        return LearnedObservation(make("Chopsticks"), checkpoint(), **arguments).reset()[0]

    assert np.array_equal(latent(n_points=20), latent(n_points=20))
    assert not np.allclose(latent(n_points=20), latent(n_points=20, seed=1))
    assert np.allclose(latent(n_points=SMALL), latent(), rtol=0, atol=3e-6)
    with pytest.raises(ValueError, match=f"n_points must be from 1 to {SMALL}"):
        latent(n_points=SMALL + 1)


def test_a_wrong_checkpoint_is_named_and_the_env_stays_usable(checkpoint, tmp_path):
    env, content = make(), checkpoint().read_bytes()
    (tmp_path / "cut.safetensors").write_bytes(content[: len(content) // 2])
    MBPO(Moments(env)).save(tmp_path / "policy.safetensors")
    for path, message in [
        (tmp_path / "gone.safetensors", "no encoder checkpoint at .*gone"),
        (tmp_path / "cut.safetensors", "truncated"),
        (tmp_path / "policy.safetensors", "kind 'policy', where 'encoder' is needed"),
        (checkpoint("cfm", "Rope"), "trained by cfm, and AutoEncoderObservation needs autoencoder"),
        (checkpoint(), "trained on Chopsticks, not on Rope.*any_task=True"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            wrappers.AutoEncoderObservation(env, path)
    assert wrappers.AutoEncoderObservation(env, checkpoint(), any_task=True).reset()[0].shape == (32 + 21,)


def test_a_wrapper_may_be_abstract():
    class Pooled(LatentObservation, abc.ABC):
        @abc.abstractmethod
        def encode(self, points): ...

    class Highest(Pooled):
        def encode(self, points):
            return points.amax(1)

    with pytest.raises(TypeError, match="abstract"):
        Pooled(make())
    assert np.array_equal(Highest(make()).reset()[0][:3], make().reset()[0]["points"].max(0))


@pytest.mark.parametrize("observation", ["cloud", "camera", "depth", "tracked"])
def test_a_cloud_in_other_units_is_refused_at_every_entry(observation, checkpoint):
    env = LearnedObservation(make("Chopsticks"), checkpoint("autoencoder", "Chopsticks", observation))
    raw = env.unwrapped.reset()[0]
    points, tools = (torch.from_numpy(raw[key])[None] for key in ("points", "tools"))
    seen = env.encoder.sensor.observe(points, env.task.simulator.tools, tools)
    for entry in (env.encode, env.encoder, env.encoder.features, env.encoder.encode):
        assert entry(seen + 0.01).shape == (1, env.latent_size)
        with pytest.raises(ValueError, match="outside the world"):
            entry(seen * 1000)
    for wrong in (raw["points"] * 100, raw["points"] - 1):
        with pytest.raises(ValueError, match="outside the world"):
            env.observation(raw | {"points": wrong})


def test_misuse_is_named(checkpoint):
    class Unbatched(LatentObservation):
        def encode(self, points):
            return points.mean((0, 1))

    with pytest.raises(ValueError, match=r"Unbatched.encode must give a tensor \(batch, d\)"):
        Unbatched(make())
    with pytest.raises(TypeError, match=r"Moments\.vector"):
        Moments(make_vec())
    with pytest.raises(TypeError, match="'points' and 'tools'"):
        Moments(Moments(make()))
    with pytest.raises(ValueError, match="needs every particle"):
        LearnedObservation(CameraObservation(make("Chopsticks")), checkpoint("diffsrl", "Chopsticks", "depth"))
    with pytest.raises(ValueError, match=f"needs n_particles={SMALL}"):
        LearnedObservation(make("Chopsticks", 200), checkpoint("diffsrl", "Chopsticks", "tracked"))
