"""Envs, gradients and agents give the same whatever the caller has set, and leave the caller's process as it was."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from callers import SETTINGS, generators, settings_now
from gymnasium.utils.env_checker import data_equivalence
from support import SQUEEZE, Moments, advance, lump, own, varying

from plasticine_srl_envs.agents import MBPO, TD3Agent, TrajectoryOptimizer
from plasticine_srl_envs.tasks.task import Task

ACTIONS = torch.from_numpy(np.tile(SQUEEZE, (4, 1, 1)))
AGENTS = {MBPO: {"batch": 2}, TrajectoryOptimizer: {}, TD3Agent: {"episodes": 2, "random_steps": 6}}


def reward(task, actions):
    return task.reward(advance(task, actions, task.reset(generator=0))).sum()


def gradient(task):
    actions = ACTIONS.clone().requires_grad_()
    return torch.autograd.grad(reward(task, actions), actions)[0]


@pytest.mark.parametrize("name", SETTINGS)
def test_an_env_and_the_gradients_of_its_task_afterwards(name):
    def played(task):
        env = own(task, render_mode="rgb_array")
        return env.unwrapped.task, [env.reset(seed=0), *(env.step(SQUEEZE) for _ in range(4)), env.render()]

    for document in (lump(), varying()):
        usual_task, expected = played(document)
        with SETTINGS[name]():
            before = settings_now(), generators()
            task, found = played(document)
            assert (settings_now(), generators()) == before
        assert data_equivalence(found, expected, exact=True)
        assert gradient(task).any()
        assert torch.equal(gradient(task), gradient(usual_task))


@pytest.mark.parametrize("name", [name for name in SETTINGS if name not in ("no_grad", "inference")])
def test_a_gradient(name):
    task = Task(varying())
    expected = gradient(task)
    with SETTINGS[name]():
        found = gradient(task)
    assert torch.equal(found, expected)


def learned(kind):
    env = Moments(own(varying(episode_steps=4)))
    agent = kind(env, seed=0, **AGENTS[kind]).learn(2)
    return agent.returns, agent.predict(env.reset(seed=0)[0])[0].tolist(), agent.evaluate(2).returns.tolist()


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.slow
def test_an_agent(kind):
    before, expected = generators(), learned(kind)
    for name, setting in SETTINGS.items():
        with setting():
            assert learned(kind) == expected, name
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(learned, [kind] * 2)) == [expected] * 2
    assert generators() == before


@pytest.mark.parametrize("flushes", [False, True])
def test_denormal_numbers_are_treated_as_the_caller_had_them(flushes):
    flushes &= torch.set_flush_denormal(flushes)
    try:
        gradient(Task(lump()))
        assert (sys.float_info.min / 2 == 0) == flushes
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize("derivative", ["jvp", "hvp", "vhp"])
def test_a_derivative_that_cannot_be_given_raises(derivative):
    task = Task(lump())
    for function in (lambda actions: reward(task, actions), lambda actions: advance(task, actions).points.sum()):
        with pytest.raises(RuntimeError, match="differentiated only once"):
            getattr(torch.autograd.functional, derivative)(function, ACTIONS, torch.ones_like(ACTIONS))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_forward_mode_raises(mode):
    with mode(), torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        reward(Task(lump()), torch.autograd.forward_ad.make_dual(ACTIONS, torch.ones_like(ACTIONS)))


def test_a_gpu_is_taken_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert own(lump()).unwrapped.task.device.type == own(lump(), 2).task.device.type == "cpu"
