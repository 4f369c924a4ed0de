import numpy as np
import plain_mpm
import pytest
import torch
from scipy.spatial.transform import Rotation
from support import like

from plasticine_srl_envs.physics import material, on_tensors, tools
from plasticine_srl_envs.physics.resolution import Resolution
from plasticine_srl_envs.physics.simulator import Simulator, State


@pytest.mark.parametrize(("floor_friction", "softness"), [(0.3, 666), (100, 0)])
def test_a_step_agrees_with_the_textbook(floor_friction, softness):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.uniform([0.003, 0.003, 0.86], [0.09, 0.07, 0.95], (400, 3)))  # In a corner, on three walls.
    v, C, F = like(x, 1), 30 * like(x.new_zeros(400, 3, 3), 2), plain_mpm.EYE + 0.01 * like(x.new_zeros(400, 3, 3), 3)
    turn = Rotation.from_rotvec([0.3, -0.2, 0.5])
    action, ball, block = (
        x.new_tensor([-0.9, -0.5, 0.4, 0.3, -1, 0.2, 0.8, -0.6, 0.5]),
        [0.08, 0.05, 0.9],
        [0.03, 0.08, 0.9],
    )
    physics = {"yield_stress": 50, "gravity": (1, -30, 2), "floor_friction": floor_friction, "softness": softness}

    def plain(shape, position, rotation, translation, turn, friction):
        pose = {"position": x.new_tensor(position), "rotation": x.new_tensor(rotation)}
        return pose | {"shape": shape, "translation": translation, "turn": turn, "friction": friction}

    plain_tools = [
        plain(plain_mpm.sphere(0.03), ball, np.eye(3), 0.01 * action[:3], x.new_zeros(3), 0.9),
        plain(plain_mpm.box([0.02, 0.025, 0.03]), block, turn.as_matrix(), 0.01 * action[3:6], 0.1 * action[6:], 0.3),
    ]
    *expected, F_after = plain_mpm.step(x, v, C, F, plain_tools, E=5000, nu=0.2, **physics)

    own_tools = [
        tools.Sphere(radius=0.03, action_scale=[0.01] * 3),
        tools.Box(half_extents=(0.02, 0.025, 0.03), friction=0.3, action_scale=[0.01] * 3 + [0.1] * 3),
    ]
    simulator = Simulator(own_tools, youngs_modulus=5000, poisson_ratio=0.2, dtype=x.dtype, device=x.device, **physics)
    pose = x.new_tensor([*ball, 1, 0, 0, 0, *block, *np.roll(turn.as_quat(), 1)])
    after = simulator.step(State(x, v, C, plain_mpm.strain(F), pose).map(lambda field: field[None]), action[None])
    for own, wanted in zip(after, [*expected, plain_mpm.strain(F_after)], strict=False):
        assert (own[0] - wanted).norm() < 2e-8 * wanted.norm()


@pytest.mark.parametrize("youngs_modulus", [material.SOFTEST, Resolution().stiffest])
@pytest.mark.parametrize("yield_strain", [0.001, material.YIELD_STRAIN_LIMIT])
def test_the_material_agrees_with_an_svd_for_all_that_a_task_file_may_name(youngs_modulus, yield_strain):
    rng, mu, lam = np.random.default_rng(0), youngs_modulus / 2, youngs_modulus / 3
    shear = rng.normal(size=(2000, 3))
    shear -= shear.mean(1, keepdims=True)
    shear *= rng.uniform(0, yield_strain, (2000, 1)) / np.linalg.norm(shear, axis=1, keepdims=True)
    sigma = np.exp(shear) * rng.uniform(0.07, 1.9, (2000, 1)) ** (1 / 3)
    F = torch.tensor(Rotation.random(2000, rng).as_matrix() * sigma[:, None] @ Rotation.random(2000, rng).as_matrix())
    C = 150 * like(F)
    F_after, stress = plain_mpm.material(F, C, mu, lam, 2 * mu * yield_strain)

    def equation(strain, C):
        return material.deform(strain, plain_mpm.DT * C.reshape(3, 3), mu, lam, yield_strain)

    own = on_tensors.apply(equation, plain_mpm.strain(F), C.flatten(1))
    assert (own[:, :6] - plain_mpm.strain(F_after)).abs().max() < 1e-6
    assert (own[:, 6:] - stress.flatten(1)).abs().max() < 1e-6 * youngs_modulus
