import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from plasticine_srl_envs.pointcloud.chamfer import chamfer, resampling_level, select
from plasticine_srl_envs.pointcloud.matching import match


def bars(batch, n, seed):
    return torch.tensor(np.random.default_rng(seed).random((batch, n, 3)) * [0.6, 0.06, 0.06])


def test_chamfer_and_its_gradient_agree_with_the_plain_form():
    a, b = bars(3, 200, 0).requires_grad_(), bars(3, 150, 1).requires_grad_()
    distances = (a[:, :, None] - b[:, None]).norm(dim=-1)
    plain, fast = (distances.amin(2).mean(1) + distances.amin(1).mean(1)) / 2, chamfer(a, b)
    assert torch.allclose(fast, plain, rtol=1e-15, atol=0)
    for found, expected in zip(*(torch.autograd.grad(each.sum(), [a, b]) for each in (fast, plain)), strict=True):
        assert torch.allclose(found, expected, rtol=0, atol=1e-17)


def test_chamfer_of_a_cloud_with_itself_has_a_finite_gradient():
    a = bars(1, 50, 0).requires_grad_()
    distance = chamfer(a, a.detach())
    assert distance == 0
    assert torch.autograd.grad(distance, a)[0].isfinite().all()


def test_the_resampling_level_is_the_distance_to_a_fresh_sample():
    a, fresh = bars(1, 8192, 0), bars(1, 8192, 1)
    assert resampling_level(a).item() == pytest.approx(chamfer(a, fresh).item(), rel=0.02)
    assert 10 * resampling_level(a).item() == pytest.approx(0.037, abs=0.001)


@pytest.mark.parametrize("n", [1, 2, 63, 100, 777, 2000])
def test_matching_is_a_permutation_within_five_percent_of_the_optimum(n):
    source, target = bars(2, n, 0), bars(2, n, 1)
    order = match(source, target)
    assert torch.equal(order.sort().values, torch.arange(n).expand(2, n))
    distances = torch.cdist(source[1], target[1])
    best = distances[linear_sum_assignment(distances.square())].mean()
    assert (select(source, order) - target)[1].norm(dim=-1).mean() <= 1.05 * best + 1e-12


def test_matching_undoes_a_shuffle_and_survives_coincident_points():
    cloud = bars(1, 1000, 0)
    shuffled = cloud[:, np.random.default_rng(0).permutation(1000)]
    assert torch.equal(select(shuffled, match(shuffled, cloud)), cloud)
    assert len(match(torch.zeros_like(cloud), cloud).unique()) == 1000
