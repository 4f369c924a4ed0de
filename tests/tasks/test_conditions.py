"""Start, goal and material are data, and each env of a batch has its own."""

import numpy as np
import pytest
import torch
from support import SQUEEZE, advance, cube, lump, varying

from plasticine_srl_envs.tasks.task import Task


def squeezed(task, state, steps=6):
    return advance(task, torch.from_numpy(SQUEEZE).expand(steps, state.batch, -1), state)


def outcome(task, state):
    """All that an env would report, with a row for each."""
    after = squeezed(task, state)
    return [*after, task.reward(after), *task.observe(after).values(), *task.info(after).values()]


def assert_each_is_as_if_alone(task, batch, singles):
    together = outcome(task, batch)
    for index, single in enumerate(singles):
        assert all(np.array_equal(a[index], b[0]) for a, b in zip(together, outcome(task, single), strict=True))


def test_each_env_draws_its_own_start_goal_and_material():
    task = Task(varying())
    batch = task.reset(3, generator=7)
    for field in (batch.points, batch.goals.points, batch.goals.keypoints, batch.material):
        assert len(field.unique(dim=0)) == 3
    assert_each_is_as_if_alone(task, batch, [task.reset(generator=seed) for seed in (7, 8, 9)])


def test_each_env_takes_its_own_start_goal_and_material():
    task = Task(lump(), observe_goal=True)
    shifts = np.array([[[0, 0, 0.01]], [[0.005, 0, 0]], [[0, 0.01, 0]]])
    points, goals, stresses = task.start_points + shifts, task.start_points + 5 * shifts, [10, 50, 200]
    singles = [
        task.reset(points=start, goal=goal, material={"yield_stress": stress})
        for start, goal, stress in zip(points, goals, stresses, strict=True)
    ]
    batch = task.reset(points=points, goal=goals, material={"yield_stress": stresses})
    assert batch.material[:, 0, 2].tolist() == stresses
    assert len(batch.start_loss.unique()) == 3
    assert_each_is_as_if_alone(task, batch, singles)


def test_a_goal_or_a_material_given_to_reset_acts_as_the_tasks_own():
    goal = Task(lump()).start_points + np.array([0, 0, 0.05])
    built = Task(lump(material={"yield_stress": 20, "youngs_modulus": 3000}, floor_friction=0.25), target=goal)
    given = Task(lump()).reset(goal=goal, material={"yield_stress": 20, "youngs_modulus": 3000, "floor_friction": 0.25})
    assert_each_is_as_if_alone(Task(lump()), built.reset(), [given])


@pytest.mark.slow
def test_a_batch_of_4096_has_as_many_goals():
    task = Task(lump(), n_particles=16)
    goals = task.start_points + np.random.default_rng(0).uniform([-0.3, 0, -0.3], [0.3, 0, 0.1], (4096, 1, 3))
    state = squeezed(task, task.reset(goal=goals), 2)
    rewards = task.reward(state)
    tried = [0, 2047, 4095]
    assert len(state.goals.keypoints.unique(dim=0)) == 4096
    assert len(rewards[tried].unique()) == 3
    for index in tried:
        assert rewards[index] == task.reward(squeezed(task, task.reset(goal=goals[index]), 2))


def test_bodies_of_different_material_each_move_as_their_own_does():
    soft, hard = {"yield_stress": 5, "youngs_modulus": 1000}, {"yield_stress": 300, "poisson_ratio": 0.3}

    def fallen(first, second):
        bodies = {"first": cube(0.5, 0.5, material=first), "second": cube(0.8, 0.5, material=second)}
        task = Task(lump(bodies=bodies), dtype="float64")
        start = task.reset()
        after = advance(task, torch.zeros(5, 1, 6), start.replace(velocities=start.velocities - torch.eye(3)[1]))
        is_first = start.points[0, :, 0] < 0.65
        return after.points[0, is_first], after.points[0, ~is_first]

    mixed, all_soft, all_hard = fallen(soft, hard), fallen(soft, soft), fallen(hard, hard)
    assert torch.equal(mixed[0], all_soft[0])
    assert torch.equal(mixed[1], all_hard[1])
    assert all_soft[0][:, 1].mean() < all_hard[0][:, 1].mean() - 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"material": {"yeild_stress": 5}}, "did you mean 'yield_stress'"),
        ({"material": {"yield_stress": {"lumps": 5}}}, "did you mean 'lump'"),
        ({"material": {"yield_stress": 0}}, "yield_stress must be above zero"),
        ({"material": {"poisson_ratio": 0.5}}, "poisson_ratio must be from 0 to 0.48"),
        ({"material": {"tool_friction": -1}}, "friction must not be negative"),
        ({"material": {"youngs_modulus": 1e5}}, r"too stiff for this task's time step.*substeps=60"),
        ({"batch": 3, "material": {"yield_stress": [5, 6]}}, r"yield_stress must have shape \(\) or \(3,\)"),
        ({"batch": 3, "goal": np.full((2, 5, 3), 0.5)}, "goal has 2 entries, for 3 envs"),
        ({"goal": np.full((5, 3), 500.0)}, "outside the unit cube"),
        ({"episode": 100}, "episode must be from 0 to 99"),
    ],
)
def test_bad_conditions_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Task(lump()).reset(**options)


def test_a_tool_cannot_start_outside_its_bounds():
    document = lump()
    document["tools"]["left"] |= {"lower": [0.3, 0, 0]}
    task = Task(document)
    with pytest.raises(ValueError, match=r"'left' is outside its bounds, lower \[0.3, 0.0, 0.0\]"):
        task.reset(tools=[0.2, *task.scene.tool_state[1:]])
