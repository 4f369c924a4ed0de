"""A checkpoint gives back the network that was trained, or says why it cannot."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from plasticine_srl_envs.representation import Encoder, Training, methods, train
from plasticine_srl_envs.representation.building import build_method
from plasticine_srl_envs.representation.networks import PointEncoder
from plasticine_srl_envs.storage import tensors
from plasticine_srl_envs.storage.datasets import Dataset

CLOUD = np.random.default_rng(0).uniform(0.4, 0.6, (128, 3))


class Pooled(nn.Module):
    def __init__(self, how="mean", widths=(8,), activation=nn.ReLU):
        super().__init__()
        self.how, self.widths = how, widths
        self.net = nn.Sequential(nn.Linear(*((3,) + widths)), activation())  # noqa: RUF005  # A list would fail here.

    def forward(self, points):
        return getattr(self.net(points), self.how)(1)


class Fourier(nn.Module):
    """Its frequencies are not among its weights."""

    def __init__(self):
        super().__init__()
        self.frequencies, self.out = torch.randn(3, 8), nn.Linear(8, 8)

    def forward(self, points):
        return self.out((points @ self.frequencies).sin()).mean(1)


@pytest.fixture
def saved(data, tmp_path):
    def save(network, **settings):
        """The path of a new encoder, and its latent."""
        encoder = build_method(dataset, methods.Forward, Training(seed=3, **settings), network).encoder
        encoder.save(tmp_path / "encoder.safetensors")
        return tmp_path, encoder.encode(CLOUD)

    dataset = Dataset(data("Chopsticks"))
    return save


@pytest.mark.parametrize(
    "network",
    [
        "pcn",
        "pointnet",
        partial(PointEncoder, 16),
        Pooled,
        Pooled("amax", (5,)),
        partial(Pooled, "amin", widths=(5,)),
        Fourier,
    ],
)
def test_a_network_reloads_with_its_arguments(network, saved):
    path, latent = saved(network)
    assert np.array_equal(Encoder.load(path).encode(CLOUD), latent)
    assert np.array_equal(Encoder.load(path, network).encode(CLOUD), latent)


def test_a_checkpoint_outlives_a_change_of_defaults_and_refuses_other_arguments(saved, monkeypatch):
    path, latent = saved(Pooled)
    monkeypatch.setattr(Pooled.__init__, "__defaults__", ("amax", (8,), nn.ReLU))
    assert np.array_equal(Encoder.load(path).encode(CLOUD), latent)
    for other in (Pooled("amin"), partial(Pooled, how="amin")):
        with pytest.raises(ValueError, match=r"built with the arguments.*'mean'"):
            Encoder.load(path, other)


@pytest.mark.parametrize("network", [Pooled(activation=nn.Tanh), partial(Pooled, activation=nn.Tanh)])
def test_arguments_that_cannot_be_stored_are_asked_for(network, saved):
    path, latent = saved(network)
    for without in (None, Pooled):
        with pytest.raises(ValueError, match="could not be stored"):
            Encoder.load(path, without)
    assert np.array_equal(Encoder.load(path, network).encode(CLOUD), latent)


def test_a_run_with_other_arguments_is_another_run(data, tmp_path):
    def run(how):
        return train(data("Chopsticks"), tmp_path, "forward", Training(epochs=1), partial(Pooled, how=how))

    assert Encoder.load(run("amax")).network.how == "amax"
    with pytest.raises(FileExistsError, match="other settings"):
        run("amin")


def test_a_wrong_network_is_named(saved):
    for network, message in [
        ("resnet", "Unknown network 'resnet'; use mlp, pointnet, pcn, cnn"),
        ("cnn", "takes the observation 'depth', not 'cloud'"),
        (partial(Pooled, depth=3), "Pooled cannot be built.*depth"),
        (len, "network must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            saved(network)


@pytest.mark.parametrize("observation", ["camera", "depth", "tracked"])
def test_a_partial_view_of_the_first_release_loads_and_is_written_as_it_was(observation, checkpoint, tmp_path):
    path = checkpoint("autoencoder", "Chopsticks", observation)
    content = tensors.load(path, "encoder", ("decoder", "heads"))
    cameras = Encoder.load(checkpoint("autoencoder", "Chopsticks", "camera")).description.sensor
    del content["description"]["construction"]
    content["description"]["sensor"] = cameras | {"kind": observation}
    tensors.save(old := tmp_path / "old.safetensors", "encoder", content)
    encoder = Encoder.load(old)
    seen = encoder.sensor.observe(torch.from_numpy(CLOUD)[None])
    assert np.array_equal(encoder.encode(seen), Encoder.load(path).encode(seen))
    encoder.save(tmp_path / "again.safetensors")
    assert (tmp_path / "again.safetensors").read_bytes() == old.read_bytes()
