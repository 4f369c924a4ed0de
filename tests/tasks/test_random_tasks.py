import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from gymnasium.utils import env_checker
from stable_baselines3.common import env_checker as sb3_checker
from support import ROOT, own

from plasticine_srl_envs.agents import MBPO
from plasticine_srl_envs.tasks import files
from plasticine_srl_envs.tasks.names import RANDOM_TASKS, TASKS
from plasticine_srl_envs.tasks.task import Task
from plasticine_srl_envs.wrappers import BlindObservation, CentroidObservation, KeypointObservation

#: Each task has kernels of its own to compile.
EACH = [name if name == "RandomPush" else pytest.param(name, marks=pytest.mark.slow) for name in RANDOM_TASKS]


@pytest.mark.parametrize("name", RANDOM_TASKS)
def test_the_file_passes_the_checks_of_a_users(name):
    copy = files.load(ROOT / "assets" / "tasks" / f"{name.lower()}.yaml")
    assert copy.variant(1).varies
    assert copy.identity == name


@pytest.mark.parametrize("name", EACH)
@pytest.mark.filterwarnings("ignore:.*unconventional shape")
def test_checkers_pass(name):
    env = gym.make(f"Plasticine{name}-v0")
    env_checker.check_env(env.unwrapped, skip_render_check=True)
    sb3_checker.check_env(env)
    sb3_checker.check_env(KeypointObservation(env))
    assert set(env.reset()[0]) == {"points", "tools", "goal", "time"}


@pytest.mark.parametrize("name", EACH)
def test_no_action_and_random_actions_get_nowhere(name):
    task, generator = Task(name), torch.Generator().manual_seed(0)
    state, moves = task.reset(32, generator=0), (torch.arange(32) >= 8)[:, None]
    for _ in range(task.episode_steps):
        state = task.step(state, moves * (2 * torch.rand(32, task.action_size, generator=generator) - 1))
    info = task.info(state)
    assert info["progress"][:8].mean() < 0.2
    assert info["progress"][8:].mean() < 0.2
    assert not info["is_success"].any()


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TASKS if files.load(name).scene(1).target.actions])
def test_the_actions_that_made_a_target_reach_it(name):
    task = Task(name)
    state = task.reset()
    for stroke in task.scene.target.actions:
        for _ in range(stroke.steps):
            state = task.step(state, [stroke.action])
    assert task.info(state)["progress"] > 0.85


def test_position_tells_nothing_of_the_shape_to_make():
    goals = [scene.goal_bodies["lump"] for scene in map(files.load("RandomShape").variant(1).draw, generators(30))]
    assert np.ptp([goal.outline.mean(0) for goal in goals], axis=0)[::2].max() < 0.005
    assert np.ptp([goal.squeeze_yaw for goal in goals]) > 150


def generators(count):
    return map(np.random.default_rng, range(count))


@pytest.mark.slow
def test_a_policy_loads_on_other_ranges_but_not_on_other_tools(tmp_path):
    env = KeypointObservation(gym.make("PlasticineRandomPush-v0"))
    MBPO(env, seed=0, batch=2).learn(1).save(path := tmp_path / "policy.safetensors")
    wider = yaml.safe_load((ROOT / "assets" / "tasks" / "randompush.yaml").read_text())
    wider["bodies"]["lump"]["yaw"] = "-60..60"
    there, here = (MBPO.load(path, each).evaluate(2) for each in (KeypointObservation(own(wider)), env))
    assert (there.returns != here.returns).all()
    wider["tools"]["left"]["radius"] = 0.07
    with pytest.raises(ValueError, match="was trained on RandomPush"):
        MBPO.load(path, KeypointObservation(own(wider)))


@pytest.mark.slow
def test_seeing_the_shape_beats_the_controls():
    def progress(wrapper):
        return MBPO(wrapper(gym.make("PlasticineRandomShape-v0")), seed=0).learn(60).evaluate(30).progress

    assert progress(KeypointObservation) > 0.3 + max(progress(CentroidObservation), progress(BlindObservation))
