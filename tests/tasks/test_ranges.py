import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from support import SQUEEZE, cube, lump, own, varying

from plasticine_srl_envs.tasks import bodies, files
from plasticine_srl_envs.tasks.names import TEST_EPISODES
from plasticine_srl_envs.tasks.task import Task


def drawn(task, count=50):
    variant = files.load(task).variant(1)
    return [variant.draw(np.random.default_rng(seed)) for seed in range(count)]


def test_draws_fill_their_ranges_and_share_named_ones():
    task = varying(
        draws={"z": "0.6..0.8"},
        bodies={"lump": cube(0.5, "$z", yaw="-10 .. 10")},
        target={"changes": {"lump": {"center": [0.5, 0.043, "$z + -0.1..-0.05"]}}},
    )
    scenes = drawn(task, 200)
    starts = np.array([scene.bodies["lump"].center[2] for scene in scenes])
    moves = np.array([scene.goal_bodies["lump"].center[2] for scene in scenes]) - starts
    assert (starts.min(), starts.max()) == pytest.approx((0.6, 0.8), abs=0.01)
    assert (moves.min(), moves.max()) == pytest.approx((-0.1, -0.05), abs=0.003)
    assert all(scene.goal_bodies["lump"].yaw == scene.bodies["lump"].yaw for scene in scenes)


def test_scenes_compare_by_what_they_say():
    task = varying(bodies={"lump": cube(0.5, 0.7, yaw="-10..10")})
    first, second = drawn(task, 2)
    assert first == drawn(task, 1)[0] != second


def test_a_fixed_tool_may_stand_anywhere_but_in_the_material():
    task = varying()
    task["tools"]["pillar"] |= {"position": ["0.3..0.7", 0, "0.4..0.7"]}
    task = Task(task)
    state = task.reset(40, generator=0)
    pillars = task.tool_states(state.tools)["pillar"].position
    assert pillars[:, 0].std() > 0.05
    gaps = (state.points - pillars[:, None])[..., ::2].norm(dim=-1).amin(1) - 0.1
    assert -0.01 < gaps.min() < 0.03


def test_bodies_never_overlap():
    two = {"a": cube("0.3..0.5", 0.45), "b": cube("0.4..0.6", 0.45)}
    scenes = drawn(lump(bodies=two))
    assert min(abs(scene.bodies["a"].center[0] - scene.bodies["b"].center[0]) for scene in scenes) > 0.065


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bodies": {"lump": cube("0.6..0.4", 0.7)}}, "runs downward"),
        ({"bodies": {"lump": cube("0.4...0.6", 0.7)}}, "is no range"),
        ({"bodies": {"lump": cube("$x", 0.7)}}, "no draw named 'x'"),
        ({"bodies": {"lump": cube("0.19..0.21", 0.2)}}, "cannot work.*tools.pillar overlaps bodies.lump"),
        ({"bodies": {"lump": cube("0.5..1.4", 0.7)}, "cells": "32..64"}, "cells: cannot vary"),
        ({"material": {"yield_stress": "0..50"}}, "which the range of material.yield_stress reaches"),
    ],
)
def test_ranges_that_cannot_work_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        Task(lump(**changes))


@pytest.mark.parametrize(
    "body",
    [
        bodies.Box(center=(0.5, 0.5, 0.5), size=(0.3, 0.1, 0.1)),
        bodies.Cylinder(center=(0.5, 0.5, 0.5), radius=0.1, height=0.15),
        bodies.Rope(center=(0.5, 0.5, 0.5), length=0.4, radius=0.05, bends=(80, -40)),
    ],
    ids=lambda body: type(body).__name__,
)
def test_changed_bodies_keep_their_volume(body):
    changed = type(body)(**body.model_dump() | {"warp": 0.02, "squeeze": 0.7, "yaw": 30, "roll": 20})
    points = changed.sample(200_000, np.random.default_rng(0))
    _, counts = np.unique((points * 100).astype(int), axis=0, return_counts=True)
    assert len(points) / np.median(counts[counts > 0.6 * np.median(counts)]) / 100**3 == pytest.approx(
        body.volume(), rel=0.06
    )


def test_a_seed_is_one_episode_alone_in_a_batch_and_at_any_particle_count():
    single, batch, finer = own(varying()), own(varying(), 3), own(varying(), n_particles=512)
    one, many = single.reset(seed=12)[0], batch.reset(seed=10)[0]
    for key, value in one.items():
        np.testing.assert_array_equal(many[key][2], value)
    assert single.step(SQUEEZE)[1] == batch.step(np.tile(SQUEEZE, (3, 1)))[1][2]
    single.reset(seed=12), finer.reset(seed=12)
    coarse, fine = single.unwrapped.state, finer.unwrapped.state
    assert torch.equal(coarse.goals.keypoints, fine.goals.keypoints)
    assert torch.equal(coarse.material[0, 0], fine.material[0, 0])
    torch.testing.assert_close(coarse.keypoints, fine.keypoints, atol=1e-4, rtol=0)


def test_particles_are_fresh_and_in_a_fresh_order():
    first, second = Task(lump(material={"yield_stress": "30..70"}, n_particles=256)).reset(2, generator=0).points
    assert cdist(first, second).min() > 1e-4
    assert (
        abs(np.corrcoef(first.flatten() - first.mean(0).repeat(256), (second - second.mean(0)).flatten())[0, 1]) < 0.15
    )


def test_no_seed_draws_a_test_episode():
    task = Task(varying())
    tests = task.reset(episode=range(TEST_EPISODES), generator=5)
    assert torch.equal(tests[7].points, task.reset(episode=7).points)
    stresses = torch.cat([tests.material[:, 0, 2], task.reset(TEST_EPISODES, generator=0).material[:, 0, 2]])
    assert len(stresses.unique()) == 2 * TEST_EPISODES
    with pytest.raises(ValueError, match="episode"):
        task.reset(episode=TEST_EPISODES)


@pytest.mark.parametrize("n_particles", [64, 2048])
def test_progress_is_the_part_of_the_way_gone(n_particles):
    task = Task(varying(target={"changes": {"lump": {"center": [0.5, 0.043, 0.5]}}}), n_particles=n_particles)
    start = task.reset(generator=0).repeat(4)
    way = (start.goals.keypoints - start.keypoints).mean(1, keepdim=True)
    parts = torch.tensor([0, 0.5, 1, -1])
    info = task.info(start.replace(points=start.points + parts[:, None, None] * way))
    np.testing.assert_allclose(info["progress"], parts, atol=1e-3)
    assert info["is_success"].tolist() == [False, False, True, False]
