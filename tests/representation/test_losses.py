"""Each method's loss on a case small enough to work out by hand, with the networks replaced by fixed functions."""

import math

import pytest
import torch
from torch import nn

from plasticine_srl_envs.physics.simulator import State
from plasticine_srl_envs.representation import Context, Encoder, methods
from plasticine_srl_envs.representation.encoder import Description
from plasticine_srl_envs.storage.datasets import Windows
from plasticine_srl_envs.tasks.task import Task


@pytest.fixture(autouse=True)
def any_coordinates(monkeypatch):
    """Whole numbers are easier to follow than a cloud within the unit cube."""
    monkeypatch.setattr("plasticine_srl_envs.sensors.base.check_in_world", lambda points: None)


def exactly(value):
    return pytest.approx(value, rel=2e-15, abs=0)


class Fixed(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def build(kind, task="Pinch", **settings):
    """The latent is the first point's x and y."""
    sizes = {"latent_size": 2, "n_particles": 1, "center": (0, 0, 0), "scale": 1}
    encoder = Encoder(Description(method="", task="", network="", **sizes), Fixed(lambda points: points[:, 0, :2]))
    simulator = Task(task, n_particles=1, dtype="float64", device="cpu").simulator
    return kind(Context(encoder, simulator, torch.zeros(1, 3), kind.Settings(**settings))).double()


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def batch(points, actions=None, start=None):
    tools = torch.zeros(len(points), len(points[0]), 7)
    return Windows(tensor(points), tools, actions and tensor(actions), None, start)


#: Two items, whose latents go from (1, 0) to (2, 0) and from (0, 2) to (0, 4).
PAIRS = batch([[[[1, 0, 0]], [[2, 0, 0]]], [[[0, 2, 0]], [[0, 4, 0]]]], [[[1, 1, 0]], [[0, 1, 1]]])


def test_autoencoder():
    method = build(methods.AutoEncoder)
    method.decoder = Fixed(lambda z, n: tensor([[[0, 0, 0], [1, 0, 0]]]))
    # From the reconstruction the nearest are 3 and √10 away; from the true points, 3 and 4.
    expected = ((3 + math.sqrt(10)) / 2 + (3 + 4) / 2) / 2
    assert method.loss(batch([[[[0, 3, 0], [5, 0, 0]]]]), 0).item() == exactly(expected)


def test_forward():
    method = build(methods.Forward)
    method.dynamics = Fixed(lambda x: x[:, 2:4])  # Predicts (2, 1) and (0, 3), each one off in y.
    assert method.loss(PAIRS, 0).item() == exactly(2 / 4)


def test_inverse():
    method = build(methods.Inverse)
    method.inverse = Fixed(lambda x: x[:, 1:] / 10)  # Predicts (0, 1, 0) and (0.2, 0, 2).
    assert method.loss(PAIRS, 0).item() == exactly((1 + 0.04 + 1 + 1) / 6)


def test_cfm():
    method = build(methods.CFM)
    method.dynamics = Fixed(lambda x: x[:, 2:4])
    # (2, 1) is 1 from its next latent and 5 from the other's (0, 2), squared; (0, 3) is 1, and 10 from (1, 0).
    expected = (math.log(1 + math.exp(1 - 5)) + math.log(1 + math.exp(1 - 10))) / 2
    assert method.loss(PAIRS, 0).item() == exactly(expected)


def test_e2c(monkeypatch):
    method = build(methods.E2C)
    method.log_variance = Fixed(lambda z: torch.full_like(z, math.log(4)))
    #                                           v     r     o    B's three columns
    method.transition = Fixed(lambda z: tensor([[1, 2, 1, 0, 0, 1, 1, 0, 0, 0, 5, 5]]))
    method.decoder = Fixed(lambda z, n: nn.functional.pad(z, (0, 1))[:, None])
    monkeypatch.setattr(torch, "randn_like", lambda z: tensor([[0, 0.5]]))
    # The mean (1, 0) and the noise give z = (1, 1). A = [[2, 0], [2, 1]] and B a + o = (1, 1), so z' = (3, 4).
    reconstruction = 1 + math.hypot(3 - 2, 4)
    to_prior = 0.5 * (8 + 1 - 2 - 2 * math.log(4))
    # The predicted mean (3, 3) is (1, 3) from the next. A Σ Aᵀ = 4 [[4, 4], [4, 5]], whose determinant is 16 · 4.
    to_next = 0.5 * (9 + 10 / 4 - 2 - math.log(4))
    first = Windows(PAIRS.points[:1], PAIRS.tools[:1], PAIRS.actions[:1], None)
    assert method.loss(first, 0).item() == exactly(reconstruction + 0.005 * (to_prior + 0.25 * to_next))
    method.settings = methods.E2C.Settings(point_noise=2, consistency=3)
    assert method.loss(first, 0).item() == exactly(reconstruction + 2 * (to_prior + 3 * to_next))


def falling(decoded, progress, **settings):
    """One particle in free fall, below a sphere of radius 0.04 at (0.5, 0.35, 0.5)."""
    method = build(methods.DiffSRL, horizon=2, **settings)
    method.decoder = Fixed(lambda z, n: tensor([[decoded]]))
    heights = [0.25 - 30e-8 * k * (k + 1) / 2 for k in (0, 19, 38)]
    start = State.at_rest(tensor([[[0.5, 0.25, 0.5]]]), tensor([[0.5, 0.35, 0.5, 1, 0, 0, 0]]))
    return method.loss(batch([[[[0.5, y, 0.5]] for y in heights]], [[[0, 0, 0]] * 2], start), progress).item()


@pytest.mark.parametrize(("progress", "beta"), [(0, 0.99), (1, 0.99 * 0.9**19)])
def test_diffsrl(progress, beta):
    # Decoded 0.1 to the side, it falls beside the true particle, and stays that far from it.
    assert falling([0.6, 0.25, 0.5], progress) == exactly((1 - beta) * (0.99 + 0.99**2) * 0.1 + beta * 0.1)


def test_diffsrl_with_and_without_non_penetration():
    # Decoded 0.01 deep in the sphere and 0.07 above the truth, it is moved 0.01 down, and is then 0.06 off.
    assert falling([0.5, 0.32, 0.5], 0) == pytest.approx(0.01 * 1.9701 * 0.06 + 0.99 * (0.01 + 0.06), abs=1e-6)
    assert falling([0.5, 0.32, 0.5], 0, non_penetration=False) == exactly((0.01 * 1.9701 + 0.99) * 0.07)
