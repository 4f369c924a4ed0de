"""An encoder away from its env: as a plain module, as ONNX, and decoded to a cloud."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from plasticine_srl_envs import cli
from plasticine_srl_envs.pointcloud.chamfer import chamfer, resampling_level
from plasticine_srl_envs.representation import Encoder, exporting, shipped
from plasticine_srl_envs.support import identity
from plasticine_srl_envs.tasks.task import Task

SIZES = [(1, 1), (2, 300), (1, 1024), (3, 1025), (1, 20_000)]


def cloud(batch, n):
    return np.random.default_rng(n).uniform([0.3, 0, 0.5], [0.7, 0.08, 0.6], (batch, n, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("task", "network"), [("RandomRope", None), pytest.param("Rope", "pcn", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_onnx_gives_the_same_latent_for_any_number_of_points(task, network, tmp_path):
    line = ["export", "diffsrl", "--task", task, "--out", str(tmp_path / "a.onnx")]
    cli.main(line + ["--network", network] * bool(network))
    session, encoder = onnxruntime.InferenceSession(tmp_path / "a.onnx"), Encoder.load("diffsrl", network, task)
    encoder.network.use_bfloat16 = False
    for size in SIZES:
        assert session.run(["latent"], {"points": cloud(*size)})[0] == pytest.approx(
            encoder.encode(cloud(*size)), abs=1e-4
        )
    with pytest.raises(SystemExit, match="1"):
        cli.main(line)


def test_the_module_passes_torch_export():
    encoder, free = Encoder.load("diffsrl", task="RandomPush"), torch.export.Dim.DYNAMIC
    program = torch.export.export(encoder.module(), (torch.rand(2, 50, 3),), dynamic_shapes=({0: free, 1: free},))
    for points in (cloud(*size) for size in SIZES[1:]):
        assert program.module()(torch.from_numpy(points)).numpy() == pytest.approx(encoder.encode(points), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("observation", ["depth", "tracked"])
def test_encoders_of_other_views_export_too(observation, checkpoint, tmp_path):
    encoder = Encoder.load(checkpoint("autoencoder", "Chopsticks", observation))
    exporting.export(encoder, tmp_path / "a.onnx")
    seen = encoder.sensor.observe(Task("Chopsticks", n_particles=128).reset().points).numpy()
    found = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"points": seen})[0]
    assert found == pytest.approx(encoder.encode(seen), abs=1e-4)


@pytest.mark.slow
def test_a_network_that_would_give_another_latent_is_not_exported(tmp_path):
    class BySize(nn.Module):
        def forward(self, points):
            return (points.mean(1) if points.shape[1] < 1000 else points.amax(1)).repeat(1, 11)[:, :32]

    encoder = Encoder(Encoder.load("cfm", task="RandomRope").description, BySize())
    with pytest.raises(ValueError, match=r"another latent|cannot export"):
        exporting.export(encoder, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("method", ["diffsrl", "inverse"])
def test_a_latent_decodes_to_its_own_cloud(method):
    encoder, clouds = Encoder.load(method, task="RandomRope"), Task("RandomRope").reset(episode=range(20)).points
    latents = encoder.encode(clouds)
    decoded = torch.from_numpy(encoder.decode(latents))
    assert chamfer(decoded, clouds).mean() < 1.5 * resampling_level(clouds).mean()
    assert chamfer(decoded, clouds).mean() < 0.4 * chamfer(decoded.roll(1, 0), clouds).mean()
    assert encoder.decode(latents[0], n_points=1001).shape == (1001, 3)


def test_an_encoder_is_the_same_wherever_its_file_lies_and_after_decoding(tmp_path):
    moved = Encoder.load(shutil.copy(shipped.path("RandomRope", "cfm"), tmp_path))
    moved.decode(np.zeros(32))
    assert identity.describe(moved) == identity.describe(Encoder.load("cfm", task="RandomRope"))


def test_what_cannot_be_loaded_or_decoded_is_named(tmp_path):
    shutil.copy(shipped.path("RandomRope", "cfm"), path := tmp_path / "encoder.safetensors")
    replaced = Encoder.load(path)
    shutil.copy(shipped.path("RandomRope", "e2c"), path)
    for call, message in [
        (lambda: Encoder.load("diffsrl"), "which task's"),
        (lambda: Encoder.load(path, task="RandomPush"), "trained on RandomRope"),
        (lambda: Encoder.load(path, "pcn"), "is pointnet, not pcn"),
        (lambda: Encoder.load("diffsrl", "pcn", "RandomRope"), "No diffsrl weights of a PCN"),
        (lambda: Encoder.load("diffsrl", "pcn", "Rope").decode(np.zeros(1024)), "has no decoder"),
        (lambda: Encoder.load(path).decode(np.zeros(31)), r"takes shape \(32,\)"),
        (lambda: replaced.decode(np.zeros(32)), "not for these weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
