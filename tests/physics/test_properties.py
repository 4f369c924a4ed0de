import threading

import numpy as np
import pytest
import torch
from support import advance, like, lump, push

from plasticine_srl_envs.physics import on_tensors
from plasticine_srl_envs.physics.compiler import runner
from plasticine_srl_envs.tasks.task import Task


def small(name="Rope", **settings):
    return Task(name, **{"n_particles": 700, "device": "cpu"} | settings)


def state_and_gradient(task, actions):
    actions = actions.clone().requires_grad_()
    state = advance(task, actions)
    loss = task.loss(state)
    loss.total.sum().backward()
    return [*state.detach(), loss.total.detach(), loss.iou, actions.grad.transpose(0, 1)]


@pytest.mark.parametrize("seed", range(3))
def test_mass_and_momentum_are_conserved_away_from_walls_and_tools(seed):
    task = small(dtype="float64")
    points = np.random.default_rng(seed).uniform(0.6, 0.7, (700, 3))
    state = task.reset(points=points)
    state = state.replace(velocities=like(state.velocities, seed), affine=10 * like(state.affine, seed))
    after = advance(task, torch.zeros(3, 1, 6), state)
    gravity = state.points.new_tensor([0, -30 * 3 * 19e-4, 0])
    assert torch.allclose(after.velocities.mean(1), state.velocities.mean(1) + gravity, rtol=0, atol=1e-9)
    assert task.simulator.deposit(after.points[0].numpy())[1].sum() == pytest.approx(700, abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_particle_order_does_not_matter(seed):
    task, order = small(dtype="float64"), np.random.default_rng(seed).permutation(700)
    actions = push(task, 15, seed=seed)
    plain, shuffled = advance(task, actions), advance(task, actions, task.reset(points=task.start_points[order]))
    assert (plain.points[:, order] - shuffled.points).abs().max() < 2e-15
    assert task.loss(plain).total.item() == pytest.approx(task.loss(shuffled).total.item(), abs=1e-13)


def test_results_repeat_bit_for_bit_whatever_the_batch_and_the_threads():
    task, before = small(), torch.get_num_threads()
    actions = push(task, 12, batch=3)
    try:
        torch.set_num_threads(2)
        batched = state_and_gradient(task, actions)
        for env, threads in enumerate([1, 2, 2]):
            torch.set_num_threads(threads)
            single = state_and_gradient(task, actions[:, env, None])
            assert all(torch.equal(one[0], many[env]) for one, many in zip(single, batched, strict=True))
    finally:
        torch.set_num_threads(before)


def test_the_split_that_a_larger_machine_makes_gives_the_same_results(monkeypatch):
    task = small(dtype="float64", n_particles=333)
    expected = state_and_gradient(task, push(task, 12))
    monkeypatch.setattr(runner, "parts_for", lambda n: 7)
    found = state_and_gradient(task, push(task, 12).expand(-1, 2, -1))
    assert not torch.equal(found[1][:1], expected[1])
    assert all(torch.allclose(a[1:], b, rtol=1e-7, atol=1e-9) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize(("batch", "workers"), [(3, 2), (1, 3)], ids=["envs take turns", "an env has a crew"])
@pytest.mark.slow
def test_the_gpu_schedule_gives_the_same_results_on_the_cpu(monkeypatch, batch, workers):
    task, other = (small("Chopsticks", dtype="float64", n_particles=300) for _ in range(2))
    actions = push(task, 2, batch)
    expected = state_and_gradient(task, actions)
    other.simulator.concurrent = True
    monkeypatch.setattr(runner, "_resources", lambda *_: (workers, 2**33))
    found = state_and_gradient(other, actions)
    assert not torch.equal(found[1], expected[1])
    assert all(torch.allclose(a, b, rtol=1e-7, atol=1e-9) for a, b in zip(found, expected, strict=True))


@pytest.mark.parametrize("poison", [float("nan"), float("inf"), -1e30, 1e30])
def test_a_ruined_env_harms_neither_its_neighbours_nor_later_runs(poison):
    task = small()
    actions = push(task, 2, batch=3)
    expected = advance(task, actions)
    for field in ("points", "velocities", "affine", "strain", "tools"):
        start = task.reset(3)
        ruined = getattr(start, field).clone()
        ruined[0, ::3] = poison
        after = advance(task, actions, start.replace(**{field: ruined.requires_grad_()}))
        task.loss(after).total.sum().backward()
        assert torch.equal(after.points[1:], expected.points[1:])
        assert ruined.grad[1:].isfinite().all()
    assert torch.equal(advance(task, actions).points, expected.points)


def test_steps_from_two_threads():
    tasks, results = [small(), small("Chopsticks", n_particles=300)], {}

    def work(task):
        results[task] = state_and_gradient(task, push(task, 10))

    threads = [threading.Thread(target=work, args=[task]) for task in tasks]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for task in tasks:
        assert all(map(torch.equal, results[task], state_and_gradient(task, push(task, 10))))


def test_penetration_is_bounded_at_full_action():
    task = small(n_particles=2000)
    state, deepest = task.reset(), 0
    for _ in range(35):  # The spheres ram the rope into the pillar.
        state = task.step(state, [[0.5, 0, -1, -1, 0, -1]])
        deepest = min(deepest, on_tensors.piece_distances(task.simulator.tools, state.tools, state.points[0]).min())
    assert -1.5 / 64 < deepest < 0.002  # Contact acts on nodes, and a particle is up to 1.5 cells from its own.


@pytest.mark.slow
def test_tools_that_compile_as_one_act_as_if_each_had_its_own_code():
    def results(difference):
        ball, sticks = lump()["tools"]["left"], {"shape": "chopsticks", "length": 0.1, "radius": 0.02, "gap": 0.06}
        sticks |= {"action_scale": [0.01] * 7, "position": [0.5, 0.12, 0.63]}
        tools = {
            "pillar": lump()["tools"]["pillar"],
            "sticks": sticks,
            "more_sticks": sticks | {"position": [0.5, 0.12, 0.77], "radius": 0.02 + difference},
            "left": ball | {"position": [0.43, 0.03, 0.7]},
            "right": ball | {"position": [0.57, 0.03, 0.7], "friction": 0.1, "radius": 0.03 + difference},
        }
        task = Task(lump(tools=tools), dtype="float64")
        return len(task.simulator.tools.groups()), state_and_gradient(task, push(task, 4))

    (few, together), (many, apart) = results(0), results(1e-14)
    assert (few, many) == (3, 5)
    assert (together[-1][0, 0].abs() > 1e-9).sum() > 15
    assert all(torch.allclose(a, b, rtol=1e-7, atol=1e-8) for a, b in zip(together, apart, strict=True))
