"""Wrappers, encoders and training give the same whatever the caller has set, and leave the caller's generators be."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from callers import SETTINGS, generators
from support import like, make
from torch import nn

from plasticine_srl_envs.pointcloud.chamfer import chamfer
from plasticine_srl_envs.pointcloud.matching import match
from plasticine_srl_envs.representation import Encoder, Training, methods, shipped, train
from plasticine_srl_envs.wrappers import CameraObservation, DiffSRLObservation, LatentObservation


class Still(gym.Wrapper):
    """Repeats the env's first observation, so that only the wrappers above it are tested."""

    def __init__(self, env):
        super().__init__(env)
        self.first = env.reset()[0]

    def reset(self, *, seed=None, options=None):
        return self.first, {}

    def step(self, action):
        return self.first, 0.0, False, False, {}


class Mixed(LatentObservation):
    def __init__(self, env):
        super().__init__(env)
        self.weights = torch.linspace(-1, 1, 3 * 64).view(3, 64)

    def encode(self, points):
        return (points @ self.weights @ torch.linspace(0, 1, 64 * 64).view(64, 64)).mean(1)


@pytest.fixture(scope="module")
def env():
    return Still(make())


@pytest.mark.parametrize("name", SETTINGS)
def test_wrappers_encoders_and_distances(name, env):
    batch = {key: torch.from_numpy(value)[None] for key, value in env.first.items()}
    points, other = batch["points"], batch["points"] + 0.01 * like(batch["points"])

    def results():
        encoder = Encoder.load(shipped.path("Rope", "cfm"))
        found = [encoder(points), encoder.encode(env.first["points"]), chamfer(points, other), match(points, other)]
        built = [DiffSRLObservation(env, bfloat16=False), Mixed(CameraObservation(env, noise=0.01, outliers=0.1))]
        for each in built:
            found += [each.reset(seed=0)[0], each.step(None)[0], each.transform(batch), each.encode(points)]
            assert each.has_gradient()
        return built, found

    expected, before = results()[1], generators()
    with SETTINGS[name]():
        built, found = results()
    assert generators() == before
    for one, usual in zip(found, expected, strict=True):
        assert one.dtype == usual.dtype
        assert np.array_equal(one, usual)
    assert all(each.has_gradient() for each in built)  # So they hold no inference tensor.


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 32), nn.Dropout(0.5), nn.Linear(32, 32))

    def forward(self, points):
        return self.net(points).amax(1) + np.random.rand() * self.training


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    def run(method=methods.Inverse, **settings):
        settings = Training(epochs=1, batch_size=25, **settings)
        return train(dataset, folders.pop(), method, settings, Noisy).read_bytes()

    dataset, folders = data("Chopsticks"), [tmp_path_factory.mktemp("run") for _ in range(20)]
    return run


def test_training(trained):
    before, expected = generators(), trained()
    for name, setting in SETTINGS.items():
        with setting():
            assert trained() == expected, name
    assert generators() == before
    assert trained(seed=1) != expected
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: trained(), range(3))) == [expected] * 3
    assert generators() == before
