"""Times each interface, and writes the tables of docs/performance.md. Run it on a quiet machine.

python benchmarks/speed.py [SECTION ...] [--genesis PYTHON]
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import timeit

import gymnasium as gym
import numpy as np
import torch
from common import (
    HERE,
    milliseconds,
    output_of,
    processor,
    publish,
    step_times,
    table,
    with_gradient,
    working_actions,
    yardstick,
)
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from plasticine_srl_envs.pointcloud.chamfer import chamfer, select
from plasticine_srl_envs.pointcloud.matching import match
from plasticine_srl_envs.representation import Encoder, Training, methods, train
from plasticine_srl_envs.representation.building import build_method
from plasticine_srl_envs.representation.trainer import Trainer
from plasticine_srl_envs.storage.datasets import Dataset
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.study.recipes import Simulation
from plasticine_srl_envs.support import threads
from plasticine_srl_envs.tasks.names import RANDOM_TASKS, TASKS
from plasticine_srl_envs.wrappers import (
    CameraObservation,
    DiffSRLObservation,
    KeypointObservation,
    LearnedObservation,
    SB3VecEnv,
)

WORK = HERE.parent / "build" / "benchmarks"


def make(name="Rope", n=10_000, envs=None, **settings):
    settings |= {"n_particles": n, "device": "cpu"}
    return (
        gym.make_vec(f"Plasticine{name}-v0", envs, **settings) if envs else gym.make(f"Plasticine{name}-v0", **settings)
    )


def in_turns(measure, subjects, rounds):
    """Each subject's median. They take turns, so that a drift in the machine's speed does not favour one."""
    return np.median([[measure(subject) for subject in subjects] for _ in range(rounds)], 0)


def peak_megabytes(statement):
    code = f"from speed import *; {statement}; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    env = os.environ | {"PYTHONPATH": str(HERE), "TI_OFFLINE_CACHE": "0"}  # Compiling takes memory too.
    return int(output_of(sys.executable, "-c", code, env=env)) / 1024


def simulator(timed, genesis):
    def peer(mode):
        return min(float(output_of(genesis, HERE / "genesis_rope.py", mode, str(n))) for n in {1, threads.cores()})

    forward, backward = (peer(mode) if genesis else None for mode in ("forward", "backward"))
    rope, chopsticks = make(), make("Chopsticks")
    single, task = step_times(rope, episodes=30), rope.unwrapped.task
    rows = [
        ("`env.step`, with reward and observation", single.mean(), forward),
        ("The same, in the last ten steps", single[-10:].mean(), None),
        ("The same, Chopsticks", step_times(chopsticks, episodes=30).mean(), None),
        ("`make_vec` of 8, per env", step_times(make(envs=8), episodes=2).mean(), None),
        ("`SB3VecEnv` of 8, per env", step_times(SB3VecEnv(make(envs=8)), task, 2).mean(), None),
        ("Step, loss and backward, per step", milliseconds(lambda: with_gradient(task), 3) / 50, backward),
        ("The same, Chopsticks", milliseconds(lambda: with_gradient(chopsticks.unwrapped.task), 3) / 50, None),
    ]
    cells = [
        (name, timed(ms), *((timed(other), f"{other / ms:.0f}×") if other else ("", ""))) for name, ms, other in rows
    ]
    extra = peak_megabytes("with_gradient(make().unwrapped.task)") - peak_megabytes("step_times(make(), episodes=1)")
    cells.append(("Memory for gradients over 50 steps, compiling included", f"{extra:.0f} MB", "", ""))
    return table(["Rope, 10,000 particles", "Ours", "Genesis 1.4.5", "Ratio"], cells)


def random(_, __):
    rows = []
    for name in RANDOM_TASKS:
        env, envs = make(name, None), make(name, None, 64)
        task, steps = envs.task, envs.task.episode_steps
        times = [
            step_times(env).mean(),
            step_times(KeypointObservation(env)).mean(),
            step_times(envs, episodes=2).mean(),
            milliseconds(functools.partial(with_gradient, task, task.reset(64, generator=0)), 2) / steps / 64,
            milliseconds(env.reset, 50),
        ]
        rows.append((name, *(f"{ms:.2f} ms" for ms in times)))
    return table(
        ["256 particles", "`env.step`", "With keypoints", "Each env of 64", "The same, with backward", "`reset`"], rows
    )


def start(_, __):
    ball = {"shape": "sphere", "radius": 0.03, "action_scale": [0.01] * 3}
    lump = {"lump": {"shape": "sphere", "radius": 0.1, "center": [0.5, 0.1, 0.5]}}

    def many(growth):
        tools = {
            f"t{i}": ball | {"radius": 0.03 + growth * i, "position": [0.1 + 0.05 * i, 0.1, 0.2]} for i in range(16)
        }
        return {"bodies": lump, "tools": tools, "target": {"bodies": lump}}

    step = "import gymnasium as gym; env = gym.make('plasticine_srl_envs:Plasticine-v0', task={!r}); env.reset(); "
    step += "env.step(env.action_space.sample())"
    gradient = "import torch; from plasticine_srl_envs.tasks.task import Task; task = Task({!r}); "
    gradient += "task.reward(task.step(task.reset(), torch.zeros(1, task.action_size).requires_grad_())).backward()"
    tasks = {
        "Rope": "Rope",
        "RandomShape": "RandomShape",
        "16 tools that are alike": many(0),
        "16 that differ": many(1e-4),
    }

    def cold_and_warm(code):
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"TI_OFFLINE_CACHE_FILE_PATH": cache}
            run = functools.partial(subprocess.run, [sys.executable, "-c", code], env=env, check=True)
            return "{:.1f} s / {:.1f} s".format(*timeit.repeat(run, repeat=2, number=1))

    rows = [(name, *(cold_and_warm(code.format(task)) for code in (step, gradient))) for name, task in tasks.items()]
    return table(["A whole process, with a cold / warm cache", "One step", "One step and its gradient"], rows)


def scaling(timed, _):
    sizes, rows = (
        [
            (1000, 0),
            (3000, 0),
            (10_000, 0),
            (30_000, 0),
            (100_000, 0),
            (500, 64),
            (10_000, 3),
            (10_000, 16),
            (10_000, 64),
        ],
        [],
    )
    for n, envs in sizes:
        ms = step_times(make(n=n, envs=envs), episodes=max(1, 50_000 // n // max(envs, 1))).mean()
        memory = peak_megabytes(f"step_times(make(n={n}, envs={envs}), episodes=1, steps=3)")
        rows.append((f"{n:,}", envs or 1, timed(ms), f"{ms / n * 1e6:.0f} ns", f"{memory:.0f} MB"))
    return table(["Particles", "Envs", "Step, per env", "Per particle", "Peak memory of the process"], rows)


def tasks(timed, _):
    rows, envs = [], [make(name, 8192, render_mode="rgb_array") for name in TASKS]
    times = in_turns(lambda env: step_times(env, episodes=1).mean(), envs, 5)
    for name, env, ms in zip(TASKS, envs, times, strict=True):
        rope, camera = times[0], CameraObservation(env)
        env.reset()
        observation = [env.step(action)[0] for action in working_actions(env.unwrapped.task)[:25]][-1]
        cloud = milliseconds(functools.partial(camera.observation, observation))
        rows.append((name, timed(ms), f"{ms / rope:.2f}", timed(milliseconds(env.render)), f"{cloud:.1f} ms"))
    return table(["8,192 particles", "Step", "Against Rope", "512×512 frame", "Camera cloud"], rows)


@functools.cache
def trained():
    """A small dataset at the full particle count, and an autoencoder on it. Training changes the number of winners."""
    data = collect("Rope", WORK / "data", Collection(windows=200, iterations=5), Simulation(device="cpu"))
    return Dataset(data), train(data, WORK / "autoencoder", "autoencoder", Training(epochs=10, device="cpu"), "pcn")


def plain_encoder(net, points):
    features = net.local(net.lift(points).relu())
    return net.out(net.mix(torch.cat([features, features.amax(1, True).expand_as(features)], -1)).relu()).amax(1)


def networks(timed, _):
    dataset, checkpoint = trained()
    encoder, exact, learning = (Encoder.load(checkpoint) for _ in range(3))
    exact.network.use_bfloat16 = False
    learning.requires_grad_()
    clouds = dataset.read(dataset.windows("test")[::5], 0, encoder.mean).points[:, 0]
    cloud, error = clouds[-1:], (encoder(clouds) - exact(clouds)).square().sum(1).mean().sqrt()
    calls = [
        lambda: plain_encoder(encoder.network, cloud),
        lambda: encoder(cloud),
        lambda: exact(cloud),
        lambda: encoder(cloud.clone().requires_grad_()).sum().backward(),
        lambda: learning(cloud).sum().backward(),
    ]
    plain, fast, in_float32, to_points, to_weights = in_turns(milliseconds, calls, 7)

    fresh = torch.tensor(np.random.default_rng(0).random((2, 1, 8192, 3)) * [0.6, 0.06, 0.06])
    distances = cdist(fresh[0, 0], fresh[1, 0])
    excess = (select(fresh[0], match(*fresh)) - fresh[1]).norm(dim=-1).mean() / distances[
        linear_sum_assignment(distances**2)
    ].mean() - 1

    def window(kind, **settings):
        settings = Training(init=checkpoint, device="cpu", **settings)
        trainer = Trainer(dataset, build_method(dataset, kind, settings), settings)
        return timed(milliseconds(trainer.update, 3) / trainer.batch_size)

    vector = LearnedObservation.vector(make(n=8192, envs=8), checkpoint)
    rows = [
        ("Plain PyTorch PCN", timed(plain), ""),
        (
            "Encoder",
            timed(fast),
            f"{plain / fast:.1f}× the plain one; bfloat16 moves the latent by {error:.3f} deviations (RMS)",
        ),
        ("Encoder, `bfloat16=False`", timed(in_float32), f"{plain / in_float32:.1f}× the plain one"),
        ("Encoder, with backward to the points", timed(to_points), f"{to_points / fast:.2f}× encoding alone"),
        ("Encoder, with backward to the weights", timed(to_weights), f"{to_weights / fast:.2f}× encoding alone"),
        ("Chamfer distance", timed(milliseconds(lambda: chamfer(*fresh))), ""),
        ("Matching", timed(milliseconds(lambda: match(*fresh))), f"mean distance {excess:.1%} above the optimum"),
        ("Training an autoencoder, per cloud", window(methods.AutoEncoder), "reading and Adam included"),
        ("Training DiffSRL, per window", window(methods.DiffSRL), "reading and Adam included"),
        ("The same, in batches of one", window(methods.DiffSRL, batch_size=1), ""),
        ("Wrapped `env.step`", timed(step_times(LearnedObservation(make(n=8192), checkpoint), episodes=1).mean()), ""),
        ("Wrapped `make_vec` of 8, per env", timed(step_times(vector, episodes=1, steps=10).mean()), ""),
    ]
    return table(["8,192 points", "Time", ""], rows)


def wrapped(timed, _):
    rows = []
    for name, n, envs in [
        ("Rope", 8192, None),
        ("Rope", 8192, 8),
        ("RandomRope", 256, None),
        ("RandomRope", 256, 64),
    ]:
        bare = make(name, n, envs=envs)
        both = bare, (DiffSRLObservation.vector if envs else DiffSRLObservation)(bare)
        plain, encoded = in_turns(
            lambda env, envs=envs: step_times(env, episodes=1, steps=10 if envs else 25).mean(), both, 5
        )
        rows.append((name, f"{n:,}", envs or 1, timed(plain), timed(encoded), f"{encoded / plain:.2f}"))
    return table(["Task", "Particles", "Envs", "Bare step, per env", "With `DiffSRLObservation`", "Ratio"], rows)


def workers(timed, _):
    count = threads.cores()
    envs = gym.make_vec(
        "plasticine_srl_envs:PlasticineRope-v0", count, "async", {"context": "spawn"}, n_particles=10_000
    )
    rows = [(f'`make_vec(..., "async")` of {count}', timed(step_times(envs, make().unwrapped.task).mean()))]
    envs.close()
    code = [sys.executable, "-c", "from speed import *; print(step_times(make(), episodes=20).mean())"]
    jobs = [subprocess.Popen(code, stdout=subprocess.PIPE, cwd=HERE) for _ in range(count)]
    rows.append(
        (
            f"{count} separate programs, each using every core",
            timed(np.mean([float(job.communicate()[0]) for job in jobs]) / count),
        )
    )
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    rows.append(("One env on one core", timed(step_times(make()).mean())))
    torch.set_num_threads(before)
    return table(["Rope, 10,000 particles", "Time for each env step done"], rows)


if __name__ == "__main__":
    sections = {
        section.__name__: section for section in (simulator, random, scaling, start, workers, tasks, wrapped, networks)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(sections))
    parser.add_argument("--genesis", metavar="PYTHON", help="the Python of an environment that has Genesis")
    arguments = parser.parse_args()
    for section in arguments.sections or sections:
        y = yardstick()
        text = sections[section](lambda ms, y=y: f"{ms:.3g} ms = {ms / y:.2g} Y", arguments.genesis)
        publish("performance.md", section, f"{text}\n\n{processor()}; Y = {y:.0f} ms.")
