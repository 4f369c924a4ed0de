import itertools

import numpy as np
import pytest
import torch
from support import advance, like, push, slope

from plasticine_srl_envs.physics.on_tensors import piece_distances
from plasticine_srl_envs.physics.simulator import Simulator
from plasticine_srl_envs.physics.tools import Box, Chopsticks, Cylinder, Sphere, Torus
from plasticine_srl_envs.representation.nonpenetration import free
from plasticine_srl_envs.representation.regulator import regulate
from plasticine_srl_envs.tasks.task import Task

UPRIGHT, TILTED = [1, 0, 0, 0], [0.9, 0.3, 0.1, -0.3]
BALL, PILLAR = Sphere(radius=0.03), Cylinder(radius=0.1, half_height=0.2)
SCENES = {
    "sphere on the floor": ([BALL], [0.5, 0.015, 0.5, *UPRIGHT]),
    "sphere, pillar and floor": ([BALL, PILLAR], [0.5, 0.02, 0.5, *UPRIGHT, 0.61, 0, 0.5, *UPRIGHT]),
    "closed chopsticks": ([Chopsticks(length=0.2, radius=0.02, gap=0.06)], [0.5, 0.15, 0.5, *UPRIGHT, 0.06]),
    "overlapping chopsticks": ([Chopsticks(length=0.2, radius=0.02, gap=0.03)], [0.5, 0.15, 0.5, *UPRIGHT, 0.03]),
    "box and ring": (
        [Box(half_extents=(0.02, 0.03, 0.02)), Torus(ring_radius=0.03, radius=0.01)],
        [0.5, 0.02, 0.5, *TILTED, 0.51, 0.03, 0.5, *UPRIGHT],
    ),
}


def among(tools):
    material = {"youngs_modulus": 5000, "poisson_ratio": 0.2, "yield_stress": 50, "floor_friction": 0}
    return Simulator(tools, **material, gravity=(0, 0, 0), softness=0, dtype=torch.float64, device=torch.device("cpu"))


def around(n, seed=0):
    return torch.tensor(np.random.default_rng(seed).uniform([0.46, -0.01, 0.46], [0.54, 0.06, 0.54], (1, n, 3)))


def is_free(tools, state, points):
    inside_walls = ((points >= torch.tensor(0.0025, dtype=points.dtype)) & (points <= 61 / 64)).all(-1)
    return inside_walls & (piece_distances(tools, state, points.double()).amin(-1) >= 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scene", SCENES)
def test_every_point_is_freed_by_the_least_move_and_free_ones_stay(scene, dtype):
    tools, state = SCENES[scene][0], torch.tensor([SCENES[scene][1]], dtype=torch.float64)
    on_axes = torch.tensor([[[0.5, 0.015, 0.5], [0.5, 0.005, 0.5], [0.5, 0.04, 0.5], [0.485, 0.03, 0.5]]])
    points = torch.cat([around(600), on_axes], 1).to(dtype)
    was_free, freed = is_free(tools, state, points), free(points, among(tools), state)
    assert 50 < (~was_free).sum() < 550
    assert is_free(tools, state, freed).all()
    assert torch.equal(freed[was_free], points[was_free])

    axes = np.linspace([0.44, 0.0025, 0.44], [0.56, 0.08, 0.56], 60).T
    lattice = torch.tensor(list(itertools.product(*axes)))
    by_search = torch.cdist(points[~was_free].double(), lattice[is_free(tools, state, lattice)]).amin(1)
    assert ((freed - points)[~was_free].norm(dim=-1) <= by_search + 5e-5).all()


@pytest.mark.parametrize("scene", ["sphere, pillar and floor", "overlapping chopsticks"])
def test_the_gradient_through_freeing_is_exact(scene):
    tools, state = SCENES[scene][0], torch.tensor([SCENES[scene][1]], dtype=torch.float64)
    points = around(200).requires_grad_()

    def weighted(points):
        return (free(points, among(tools), state) * like(points, 1)).sum()

    expected = slope(weighted, points, like(points), 1e-8)
    assert (torch.autograd.grad(weighted(points), points)[0] * like(points)).sum().item() == pytest.approx(
        expected, rel=2e-7
    )


def test_freeing_works_in_inference_mode_and_refuses_the_derivatives_that_it_lacks():
    tools, state = SCENES["sphere on the floor"][0], torch.tensor([SCENES["sphere on the floor"][1]]).double()
    points = around(30)
    with torch.inference_mode():
        inferred = free(points.clone(), among(tools), state.clone())
    assert torch.equal(inferred, free(points, among(tools), state))
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.functional.vhp(lambda p: free(p, among(tools), state).sum(), points, like(points))
    with pytest.raises(NotImplementedError, match="tools' state"):
        free(points, among(tools), state.requires_grad_()).sum().backward()


def test_each_decoded_point_takes_the_state_of_its_match():
    task = Task("Rope", n_particles=500, dtype="float64", device="cpu")
    true = advance(task, push(task, 12))
    decoded = (true.points + 1e-5)[:, np.random.default_rng(0).permutation(500)]
    state, penetration, mismatch = regulate(decoded, true, task.simulator)
    assert (state.points - true.points).norm(dim=-1).median() < 2e-5
    assert state.velocities is true.velocities
    assert mismatch < 2e-5 + penetration

    decoded = decoded - torch.tensor([0, 0.01, 0])
    assert regulate(decoded, true, task.simulator).penetration > 1e-4
    state, penetration, _ = regulate(decoded, true, task.simulator, non_penetration=False, matching=False)
    assert penetration == 0
    assert torch.equal(state.points, decoded.clamp(min=0.0025))
