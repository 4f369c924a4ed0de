import pytest
import torch
from support import like
from torch.autograd import forward_ad

from plasticine_srl_envs.representation.arithmetic import BatchedBfloat16Linear, has_bfloat16
from plasticine_srl_envs.representation.networks import PointDecoder, PointEncoder


def plain_encoder(net, points):
    features = net.local(net.lift(points).relu())
    joined = torch.cat([features, features.amax(1, keepdim=True).expand_as(features)], -1)
    return net.out(net.mix(joined).relu()).amax(1)


def plain_decoder(net, latents):
    coarse = net.coarse(net.trunk(latents)).unflatten(1, (-1, 3))
    joined = torch.cat([coarse, latents[:, None].expand(-1, coarse.shape[1], -1)], -1)
    first = joined @ torch.cat([net.from_point.weight, net.from_latent.weight], 1).T + net.from_latent.bias
    return coarse + net.residual(net.hidden(first.relu()).relu())


def assert_same_with_gradients(fast, plain, inputs, tolerance):
    assert (fast - plain).norm() <= tolerance * plain.norm()
    gradients = (torch.autograd.grad(output, inputs, like(plain)) for output in (fast, plain))
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() <= tolerance * expected.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-14), (torch.float32, 4e-6)])
@pytest.mark.parametrize(("n", "widths"), [(1, [1, 1, 1]), (70, [1, 1, 1]), (1100, [1, 1, 1]), (1100, [0.1, 0.1, 1])])
def test_the_fast_encoder_is_the_plain_one(n, widths, dtype, tolerance):
    torch.manual_seed(0)
    net = PointEncoder(bfloat16=False).to(dtype)
    points = (torch.randn(2, n, 3, dtype=dtype) * torch.tensor(widths)).requires_grad_()
    assert_same_with_gradients(net(points), plain_encoder(net, points), [points, *net.parameters()], tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-14), (torch.float32, 4e-6)])
def test_the_fast_decoder_is_the_plain_one(dtype, tolerance):
    torch.manual_seed(0)
    net = PointDecoder(1024, torch.randn(50, 3), bfloat16=False).to(dtype)
    latents = torch.randn(2, 1024, dtype=dtype, requires_grad=True)
    assert_same_with_gradients(net(latents), plain_decoder(net, latents), [latents, *net.parameters()], tolerance)


def test_the_encoders_other_derivatives_are_right_or_raise():
    torch.manual_seed(0)
    net, points = PointEncoder(8).double().requires_grad_(False), torch.randn(2, 20, 3, dtype=torch.float64)
    direction, functional = like(points), torch.autograd.functional
    for derivative in (functional.jvp, functional.vhp):
        fast = derivative(lambda p: net(p).square().sum(), points, direction)[1]
        plain = derivative(lambda p: plain_encoder(net, p).square().sum(), points, direction)[1]
        assert (fast - plain).norm() < 1e-14 * plain.norm()
    with pytest.raises(RuntimeError):
        functional.hvp(lambda p: net(p).square().sum(), points, direction)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(net, (points,), (direction,))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        net(forward_ad.make_dual(points, direction))


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs a processor with bfloat16")
@pytest.mark.parametrize("n", [1500, 3100])
def test_bfloat16_stays_close_and_gives_one_value_with_or_without_gradients(n):
    torch.manual_seed(0)
    net, points = PointEncoder(), torch.randn(2, n, 3, requires_grad=True)
    fast, plain = net(points), plain_encoder(net, points)
    assert 0 < (fast - plain).norm() < 0.005 * plain.norm()
    gradients = [torch.autograd.grad(output.sum(), net.out.weight)[0].flatten() for output in (fast, plain)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.998
    with torch.no_grad():
        assert torch.equal(net(points), fast)


@pytest.mark.skipif(not has_bfloat16(torch.device("cpu")), reason="needs a processor with bfloat16")
def test_td3s_layers_round_only_a_large_batch():
    torch.manual_seed(0)
    layer, rows = BatchedBfloat16Linear(300, 256), torch.randn(256, 300)
    fast, plain = layer(rows), torch.nn.Linear.forward(layer, rows)
    assert fast.dtype == torch.float32
    assert not torch.equal(fast, plain)
    assert_same_with_gradients(fast, plain, list(layer.parameters()), 0.01)
    assert torch.equal(layer(rows[:8]), torch.nn.Linear.forward(layer, rows[:8]))
