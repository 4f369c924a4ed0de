"""Taichi's global state, each case in a process of its own."""

import sys

import pytest
from support import make, python

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.mark.slow
def test_importing_and_constructing_are_silent_and_start_nothing():
    code = """
        import importlib, io, os, pkgutil, socket, sys
        import gymnasium as gym
        import plasticine_srl_envs as package
        assert not {"torch", "taichi"} & set(sys.modules)
        assert os.environ["TI_SKIP_VERSION_CHECK"] == "ON"

        events = []
        sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and events.append(event))
        sys.stdout = io.StringIO()  # As in a notebook, where Taichi has more to say.
        importlib.import_module("plasticine_srl_envs.rendering.rays")
        for name in ("plasticine_srl_envs", "plasticine_srl_envs.wrappers", "plasticine_srl_envs.agents"):
            for module in pkgutil.walk_packages(importlib.import_module(name).__path__, name + "."):
                importlib.import_module(module.name)
        from plasticine_srl_envs.wrappers import CameraObservation, DownsampleObservation
        from taichi.lang import impl
        env = gym.make("PlasticineChopsticks-v0", n_particles=100, render_mode="rgb_array")
        env = DownsampleObservation(CameraObservation(env))
        assert impl.get_runtime().prog is None

        env.reset()
        assert env.render().std() > 5  # With no display.
        assert not events and not sys.stdout.getvalue()
    """
    result = python(code)
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.slow
def test_kernels_are_cached_on_disk_and_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    code = """
        import os, sys
        os.environ["TI_OFFLINE_CACHE_FILE_PATH"] = sys.argv[1]
        import gymnasium as gym
        print(gym.make("plasticine_srl_envs:PlasticineRope-v0", n_particles=100, device="cpu").reset()[1])
    """
    cold = python(code, tmp_path)
    cached = sorted(tmp_path.glob("*.tic"))
    for folder in (tmp_path, cached[0] / "under a file"):
        again = python(code, folder)
        assert (again.stdout, again.stderr) == (cold.stdout, "")
    assert sorted(tmp_path.glob("*.tic")) == cached


@pytest.mark.slow
def test_the_users_own_taichi_is_respected_and_survived():
    python("""
        import gymnasium as gym, numpy as np, plasticine_srl_envs, taichi as ti
        ti.init(arch=ti.cpu, default_fp=ti.f64, default_ip=ti.i64)
        field = ti.field(float, 2)

        @ti.kernel
        def fill():
            for i in field:
                field[i] = ti.exp(ti.Vector([0.1, i])).sum()

        field[0] = 7
        settings = dict(n_particles=100, target=np.full((1, 3), 0.5), render_mode="rgb_array", device="cpu")
        env = gym.make("PlasticinePinch-v0", **settings)
        env.reset()
        first, frame = env.step([0, -1, 0])[0]["points"], env.render()
        assert field[0] == 7
        fill()
        assert abs(field[1] - np.exp(0.1) - np.e) < 1e-14

        ti.init(arch=ti.cpu)
        env.reset()
        assert (env.step([0, -1, 0])[0]["points"] == first).all() and (env.render() == frame).all()
    """)


@linux
@pytest.mark.slow
def test_workers_work_or_say_why_not(checkpoint):
    python(f"""
import gymnasium as gym, numpy as np, pytest, torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv
from plasticine_srl_envs.wrappers import LearnedObservation

ID, SETTINGS = "plasticine_srl_envs:PlasticineChopsticks-v0", dict(n_particles=2000, device="cpu")

def wrap(env):
    return LearnedObservation(env, {str(checkpoint())!r})  # Runs torch in the parent, to find the latent's width.

def forked():
    return gym.make_vec(ID, 2, "async", wrappers=[wrap], **SETTINGS)

if __name__ == "__main__":
    actions = np.full((2, 7), 0.5, np.float32)
    envs = forked()
    envs.reset()
    from_fork = envs.step(actions)[0]
    envs.close()

    env = wrap(gym.make(ID, **SETTINGS))
    env.reset()
    expected = env.step(actions[0])[0]
    assert np.allclose(from_fork, expected, atol=0.05)

    with pytest.raises(RuntimeError, match="spawn"):
        forked().reset()

    envs = make_vec_env(ID, 1, wrapper_class=wrap, env_kwargs=SETTINGS, vec_env_cls=SubprocVecEnv)
    envs.reset()
    assert np.allclose(envs.step(actions[:1])[0], expected, atol=0.05)
    envs.close()
""")


@linux
@pytest.mark.slow
def test_many_envs_take_flat_memory_and_compile_nothing_more():
    python("""
        import gc, gymnasium as gym, plasticine_srl_envs
        from plasticine_srl_envs.physics.compiler import runtime

        def cycle(times, reset_every):
            for index in range(times):
                env = gym.make("PlasticineRope-v0", variant=index % 5 + 1, n_particles=100 + index, softness=index)
                if index % reset_every == 0:
                    env.reset()
                    env.step(env.action_space.sample())
                env.close()
            gc.collect()
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        before = cycle(20, 1)
        runtime.Kernel._compile = None
        assert cycle(600, 7) - before < 60e6
    """)


@pytest.mark.slow
def test_ctrl_c_while_taichi_starts_or_kernels_compile_leaves_the_env_working():
    code = """
        import signal, threading, gymnasium as gym, numpy as np, plasticine_srl_envs

        signal.signal(signal.SIGINT, signal.default_int_handler)

        def interrupted(call, function):
            awaited = [function]

            def watch(frame, event, _):
                if frame.f_code.co_name in awaited:
                    awaited.clear()
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

            threading.setprofile_all_threads(watch)
            try:
                call()
            except KeyboardInterrupt:
                return True

        env, action = gym.make("PlasticineRope-v0", n_particles=50), np.ones(6)
        assert interrupted(env.reset, "create_program")
        assert interrupted(env.reset, "build_For")
        env.reset()
        assert interrupted(lambda: env.step(action), "build_For")
        env.reset()
        print(env.step(action)[1])
    """
    env = make(n_particles=50)
    env.reset()
    assert float(python(code).stdout) == env.step([1] * 6)[1]


@linux
@pytest.mark.slow
def test_the_simulators_threads_get_processors_of_their_own_and_a_small_step_wakes_no_others():
    code = """
        import os
        from support import make
        from plasticine_srl_envs.support import threads

        allowed, env = os.sched_getaffinity(0), make(n_particles=1000)
        env.reset()
        threads.rest_torch()
        before = set(os.listdir("/proc/self/task"))
        env.step(env.action_space.sample())
        assert set(after := os.listdir("/proc/self/task")) <= before
        shares = [own for each in after if (own := os.sched_getaffinity(int(each))) != allowed]
        assert sorted(core for own in shares for core in own) == (sorted(allowed) if threads.cores() > 1 else [])
        assert os.sched_getaffinity(0) == allowed
    """
    python(code)


@pytest.mark.slow
def test_a_second_process_finds_every_kernel_in_the_cache(tmp_path):
    code = """
        import os, sys
        os.environ["TI_OFFLINE_CACHE_FILE_PATH"] = sys.argv[1]
        import torch
        from support import lump
        from plasticine_srl_envs.tasks.task import Task

        task = Task(lump())
        task.reward(task.step(task.reset(), torch.zeros(1, 6, requires_grad=True))).backward()
    """
    python(code, tmp_path)
    first = set(tmp_path.iterdir())
    python(code, tmp_path)
    assert len(first) > 4
    assert set(tmp_path.iterdir()) == first


@pytest.mark.slow
def test_any_thread_may_be_the_first_to_need_a_kernel():
    python("""
        import os, threading
        os.environ["TI_OFFLINE_CACHE"] = "0"
        from support import SQUEEZE, lump, own

        env, rewards = own(lump()), []
        env.reset()
        thread = threading.Thread(target=lambda: rewards.append(env.step(SQUEEZE)[1]))
        thread.start()
        thread.join()
        assert rewards
    """)
