"""The grid, the time step, and the tools that they can hold."""

import re

import numpy as np
import pytest
import torch
from support import SQUEEZE, advance, lump, own

from plasticine_srl_envs.tasks.task import Task


@pytest.mark.parametrize(("cells", "substeps"), [(32, 10), (64, 19), (128, 38)])
def test_the_time_step_follows_the_cells_and_the_stiffest_material(cells, substeps):
    def resolution(**changes):
        return Task(press(0.1, cells=cells, **changes)).simulator.resolution

    assert (resolution().cells, resolution().substeps) == (cells, substeps)
    assert resolution().dt * substeps == pytest.approx(19e-4, rel=1e-15)
    stiff = {"ball": {"shape": "sphere", "radius": 0.08, "center": [0.5, 0.083, 0.5], "material": STIFF}}
    assert resolution(bodies=stiff) == resolution(material=STIFF)
    assert 1 <= resolution(material=STIFF).stiffest / (4e4 / 0.6) < 1.1


STIFF = {"youngs_modulus": 4e4}


def press(thickness, speed=0.005, **changes):
    plate = {"shape": "box", "half_extents": [0.15, thickness / 2, 0.15], "action_scale": [speed] * 3}
    return {
        "bodies": {"ball": {"shape": "sphere", "radius": 0.08, "center": [0.5, 0.083, 0.5]}},
        "tools": {"plate": plate | {"position": [0.5, 0.165 + thickness / 2, 0.5]}},
    } | changes


@pytest.mark.parametrize("cells", [32, 64, pytest.param(128, marks=pytest.mark.slow)])
def test_at_any_cells_material_falls_as_it_should_and_is_pressed_alike(cells):
    task = Task(press(0.08, cells=cells), n_particles=2000)
    high = task.reset(points=task.start_points + np.array([0.3, 0.4, 0]))
    fall = advance(task, torch.zeros(5, 1, 3), high).velocities.mean(1)[0]
    assert fall.tolist() == pytest.approx([0, -30 * 5 * 19e-4, 0], abs=1e-6)
    pressed = advance(task, torch.tensor([[[0, -1.0, 0]]] * 12))
    assert pressed.points[0, :, 1].max().item() == pytest.approx(0.105, abs=0.7 / cells)


@pytest.mark.slow
@pytest.mark.parametrize("cells", [32, 128])
def test_the_reward_has_a_gradient_on_other_grids(cells):
    target = {"bodies": {"cake": {"shape": "box", "size": [0.18, 0.066, 0.18], "center": [0.5, 0.035, 0.5]}}}
    task = Task(press(0.08, cells=cells, target=target), n_particles=300, dtype="float64")

    def reward(speed):
        return task.reward(advance(task, (speed * torch.tensor([0.1, -1, 0.2])).expand(4, 1, 3))).sum()

    speed = torch.tensor([0.8], dtype=torch.float64, requires_grad=True)
    expected = (reward(speed + 1e-5) - reward(speed - 1e-5)).item() / 2e-5
    assert torch.autograd.grad(reward(speed), speed)[0].item() == pytest.approx(expected, rel=1e-6)


def least_thickness(document, cause):
    with pytest.raises(ValueError, match=rf"tools\.plate: it is 0.01 thick, which is too thin {cause}") as refusal:
        Task(document)
    return float(re.search(r"at least (\S+) thick", str(refusal.value))[1])


@pytest.mark.parametrize(
    ("changes", "cause", "least"),
    [
        ({}, "for 64 cells", 0.04),
        ({"cells": 128}, "for 128 cells", 0.02),
        ({"material": {"yield_stress": 1000}}, "for 64 cells", 0.047),
        ({"speed": 0.2}, "at its speed", 0.053),
    ],
)
def test_a_thin_tool_is_refused_with_the_least_thickness(changes, cause, least):
    assert least_thickness(press(0.01, **changes), cause) == least
    assert Task(press(least, **changes)).action_size == 3
    with pytest.raises(ValueError, match="too thin"):
        Task(press(least - 0.002, **changes))


def test_a_reset_cannot_make_the_material_too_hard_for_a_tool():
    task = Task(press(0.04), n_particles=64)
    assert task.reset(material={"yield_stress": 400}).material[0, 0, -1] == 400
    with pytest.raises(ValueError, match="too thin for 64 cells and a yield_stress above 400"):
        task.reset(material={"yield_stress": [50, 1000]})


def test_no_material_passes_through_the_thinnest_plate():
    task = Task(press(least_thickness(press(0.01), "for 64 cells")), n_particles=4000)
    state = advance(task, torch.tensor([[[0, -1.0, 0]]] * 24))
    x, y, z = state.points[0].T
    under_it = ((x - 0.5).abs() < 0.14) & ((z - 0.5).abs() < 0.14)
    assert under_it.sum() > 3000
    assert y[under_it].max() < state.tools[0, 1]


@pytest.mark.parametrize(
    ("settings", "steps"), [({}, 8), ({"max_episode_steps": 3}, 3), ({"max_episode_steps": 11}, 11)]
)
def test_an_episode_lasts_as_long_as_the_task_or_the_caller_says(settings, steps):
    env = own(lump(), observe_goal=True, **settings)
    env.reset()
    results = [env.step(SQUEEZE) for _ in range(steps)]
    assert [result[3] for result in results] == [False] * (steps - 1) + [True]
    assert (results[0][0]["time"], results[-1][0]["time"]) == (pytest.approx(1 - 1 / steps), 0)
    assert env.spec.max_episode_steps == steps
