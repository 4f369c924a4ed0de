import random
import threading

import numpy as np
import pytest
import torch
from callers import SETTINGS, generators, settings_now

from plasticine_srl_envs.support.isolation import own_settings, seeded


@pytest.mark.parametrize("name", SETTINGS)
def test_settings_are_the_usual_ones_inside_and_the_callers_after_even_an_error(name):
    usual = settings_now()

    @own_settings(grad=True)
    def work():
        with own_settings():
            assert settings_now() == usual
        assert settings_now() == usual
        raise KeyError

    with SETTINGS[name]():
        theirs = settings_now()
        assert theirs != usual
        with pytest.raises(KeyError):
            work()
        assert settings_now() == theirs
    assert settings_now() == usual


@pytest.mark.parametrize("grad", [None, False, True])
def test_inference_mode_stays_only_if_no_grad_mode_is_named(grad):
    with torch.inference_mode(), own_settings(grad):
        assert (torch.ones(1).is_inference(), torch.is_grad_enabled()) == (grad is None, bool(grad))


def test_the_default_device_stays_if_the_work_is_on_it():
    with torch.device("meta"), own_settings(device=torch.device("meta")):
        assert torch.ones(1).is_meta


def test_the_default_type_comes_back_only_when_the_last_thread_leaves():
    entered, may_leave = threading.Event(), threading.Event()

    def first():
        with own_settings():
            entered.set()
            may_leave.wait()

    with SETTINGS["float64"]():
        (thread := threading.Thread(target=first)).start()
        entered.wait()
        with own_settings():
            may_leave.set()
            thread.join()
            assert torch.get_default_dtype() == torch.float32
        assert torch.get_default_dtype() == torch.float64


def draw():
    return random.random(), np.random.rand(), torch.rand(1).item()


def test_seeded_blocks_nest_and_leave_the_generators_as_they_were():
    before = generators()
    with seeded(5):
        with seeded(2**40):
            draw()
        drawn = draw()
    own = torch.Generator().manual_seed(5)
    assert drawn == (random.Random(5).random(), np.random.RandomState(5).rand(), torch.rand(1, generator=own).item())
    assert generators() == before


def test_threads_do_not_draw_each_others_numbers():
    results, gate = [], threading.Barrier(3)

    def work():
        gate.wait()
        with seeded(1):
            results.append(tuple(draw() for _ in range(2000)))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert (len(results), len(set(results))) == (3, 1)
