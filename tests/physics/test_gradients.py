"""Against our own float64 finite differences."""

import pytest
import torch
from support import SQUEEZE, advance, cube, like, lump, push, slope

from plasticine_srl_envs.physics import tools
from plasticine_srl_envs.physics.simulator import Simulator, State
from plasticine_srl_envs.tasks.task import Task

FIELDS = ["points", "velocities", "affine", "strain", "tools"]


def total_loss(task, state, actions):
    loss = 0
    for action in actions:
        state = task.step(state, action)
        loss = loss + task.loss(state).total.sum()
    return loss


def check(function, x, step=1e-6, tolerance=2e-6):
    """Each step is the one at which the differences' rounding and their own error are together least."""
    x = x.detach().clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(x), x)
    assert gradient.norm() > 0
    for direction in (gradient / gradient.norm(), like(x) / like(x).norm()):
        error = abs(slope(function, x, direction, step) - (gradient * direction).sum())
        assert error < tolerance * gradient.norm()


def exact(name, **settings):
    return Task(name, n_particles=300, dtype="float64", device="cpu", **settings)


@pytest.mark.parametrize("form", ["hard", "soft"])
@pytest.mark.parametrize("name", ["Rope", "Chopsticks"])
def test_in_contact_to_actions_and_every_field(name, form):
    task = exact(name, contact_loss=form)
    state, actions = advance(task, push(task, 12)), push(task, 3, seed=1)
    assert task.loss(state, "hard").contact < 1e-4
    check(lambda a: total_loss(task, state, a), actions)
    for field, step in zip(FIELDS, [1e-7, 1e-5, 1e-2, 1e-6, 1e-7], strict=True):
        check(lambda x, f=field: total_loss(task, state.replace(**{f: x}), actions), getattr(state, field), step)


@pytest.mark.parametrize("name", ["Rope", "Chopsticks"])
def test_at_rest_with_zero_action(name):
    """Also zero rotation, and for Rope tools that touch nothing."""
    task = exact(name)
    tools_state = task.reset().tools.clone()
    tools_state[:, 7:8] += 0.002 * (name == "Chopsticks")  # Off the gap's lower limit, where it has a kink.
    state, actions = task.reset(tools=tools_state), torch.zeros(3, 1, task.action_size, dtype=torch.float64)
    # At rest, contact and friction sit on their kinks, and differences are less exact. The chopsticks start in contact.
    check(lambda a: total_loss(task, state, a), actions, *((1e-7, 1e-3) if name == "Chopsticks" else ()))
    check(lambda v: total_loss(task, state.replace(velocities=v), actions), state.velocities, 1e-5, 2e-5)
    check(lambda strain: total_loss(task, state.replace(strain=strain), actions), state.strain, 1e-8, 2e-5)
    check(lambda x: total_loss(task, task.reset(points=x), actions), state.points + 1e-4, 1e-8, 1e-6)


@pytest.mark.slow
def test_every_other_tool():
    """Rope and Chopsticks have the sphere, the cylinder and the chopsticks. These are the rest, all in one lump."""
    turning = [0.01] * 3 + [0.1] * 3
    shapes = [
        tools.Capsule(length=0.04, radius=0.02, action_scale=turning),
        tools.Torus(ring_radius=0.03, radius=0.015, action_scale=turning),
        tools.Box(half_extents=(0.02, 0.02, 0.03), action_scale=turning),
        tools.RollingPin(length=0.08, radius=0.02, action_scale=(0.6, 0.06, 0.005)),
    ]
    physics = {"youngs_modulus": 5000, "poisson_ratio": 0.2, "yield_stress": 50, "gravity": (0, -30, 0)}
    like64 = torch.zeros(1, dtype=torch.float64)
    simulator = Simulator(shapes, **physics, floor_friction=1.5, softness=666, dtype=like64.dtype, device=like64.device)
    corners = [(0.44, 0.44), (0.56, 0.44), (0.44, 0.56), (0.56, 0.56)]
    pose = like64.new_tensor([[v for x, z in corners for v in (x, 0.061, z, 0.7, 0.68, 0.1, 0.19)]])
    points = torch.rand(1, 1500, 3, generator=torch.Generator().manual_seed(0)).double()
    state = State.at_rest(points * like64.new_tensor([0.2, 0.05, 0.2]) + like64.new_tensor([0.4, 0.003, 0.4]), pose)
    actions = (0.4 * like(like64.new_zeros(1, 21))).clamp(-0.9, 0.9)

    def moved(state, actions):
        return (simulator.step(simulator.step(state, actions), actions).points * like(state.points)).sum()

    for index, (start, stop) in enumerate([(0, 6), (6, 12), (12, 18), (18, 21)]):
        check(lambda a, i=start, j=stop: moved(state, actions.slice_scatter(a, 1, i, j)), actions[:, start:stop])
        own = slice(7 * index, 7 * index + 7)
        check(
            lambda p, s=own: moved(state.replace(tools=pose.slice_scatter(p, 1, s.start, s.stop)), actions),
            pose[:, own],
            1e-8,
            1e-5,
        )


@pytest.mark.parametrize("seed", range(4))
def test_dot_product_on_random_states(seed):
    """⟨J u, w⟩ = ⟨u, Jᵀ w⟩, over all of the state and the actions at once."""
    task = exact("Rope")
    state = advance(task, push(task, 10 + seed, seed=seed))
    sizes = [1e-4, 0.3, 20, 3e-3, 1e-4]
    inputs = [f + size * like(f, seed) for f, size in zip(state, sizes, strict=True)] + [push(task, 1, seed=seed)[0]]
    u = [size * like(x, seed + 10) for x, size in zip(inputs, [*sizes, 0.1], strict=True)]

    def weighted(t):
        *fields, action = (x + t * direction for x, direction in zip(inputs, u, strict=True))
        after = task.step(state.replace(**dict(zip(FIELDS, fields, strict=True))), action)
        return sum((field * like(field, seed + 20)).sum() / size for field, size in zip(after, sizes, strict=True))

    check(weighted, torch.zeros((), dtype=torch.float64))


def test_backward_twice_and_with_non_contiguous_gradients():
    task = exact("Rope")
    actions = push(task, 12).requires_grad_()
    points = advance(task, actions).points
    weights = like(points.mT).mT
    assert not weights.is_contiguous()
    (first,) = torch.autograd.grad(points, actions, weights, retain_graph=True)
    (second,) = torch.autograd.grad(points, actions, weights.contiguous())
    assert first.norm() > 0
    assert torch.equal(first, second)
    assert actions.grad is None


def squeezed(task, material):
    """A number that depends on how the material has yielded and slid."""
    state = task.reset(material=material)
    actions = torch.from_numpy(SQUEEZE).expand(7, state.batch, -1)
    return (advance(task, actions, state).points * like(state.points)).sum()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("youngs_modulus", [4000, 2500]),
        ("poisson_ratio", [0.2, 0.3]),
        ("yield_stress", [50, 20]),
        ("floor_friction", [0.3, 0.1]),
        ("tool_friction", [0.2, 0.1]),
    ],
)
def test_to_each_envs_material(name, values):
    task, values = exact(lump()), torch.tensor(values, dtype=torch.float64)
    check(lambda factor: squeezed(task, {name: factor * values}), torch.ones_like(values), 1e-5, 5e-6)


def test_to_the_material_of_one_body_and_the_friction_of_one_tool():
    task = exact(lump(bodies={"near": cube(0.5, 0.745), "far": cube(0.5, 0.66)}))
    one = torch.ones((), dtype=torch.float64)
    check(lambda factor: squeezed(task, {"yield_stress": {"far": 20 * factor}}), one, 1e-5)
    check(lambda factor: squeezed(task, {"tool_friction": {"right": 0.1 * factor}}), one, 1e-5)
