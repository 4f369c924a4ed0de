"""Where the time of each long job goes. Writes its table in docs/performance.md."""

import collections
import signal
import tempfile
import time
from pathlib import Path

from common import publish, table
from speed import make, trained

from plasticine_srl_envs.agents import MBPO, TD3Agent
from plasticine_srl_envs.representation import Training, methods
from plasticine_srl_envs.representation.building import build_method
from plasticine_srl_envs.representation.trainer import Trainer
from plasticine_srl_envs.study.collection import Collection, collect
from plasticine_srl_envs.wrappers import KeypointObservation, LearnedObservation

#: A moment belongs to the innermost frame that is in one of these, or to glue if one of ours comes first.
WORK = {
    "Simulator kernels": ("physics/compiler/runtime.py:_launch",),
    "Networks and Adam": (
        "representation/networks.py",
        "representation/pointwise.py",
        "representation/arithmetic.py",
        "torch/optim/",
        "_engine_run_backward",
        "policies.py:forward",
        "td3/",
    ),
    "Neighbours, matching, regulator": ("pointcloud/chamfer.py", "pointcloud/matching.py", "nonpenetration.py"),
    "Disk": ("h5py/", "storage/files.py"),
}
#: These work for whoever calls them.
SERVANTS = ("threads.py", "on_tensors.py", "terms.py", "tools.py", "rotations.py")


def category(frame):
    while frame:
        place = f"{frame.f_code.co_filename}:{frame.f_code.co_name}"
        for name, marks in WORK.items():
            if any(mark in place for mark in marks):
                return name
        if frame.f_globals.get("__name__", "").startswith("plasticine") and not any(s in place for s in SERVANTS):
            break
        frame = frame.f_back
    return "Glue"


def profile(job):
    """A timer's handler runs only when a native call returns, so a sample counts for all the time since the last."""
    seconds, last = collections.Counter(), time.perf_counter()

    def sample(_, frame):
        nonlocal last
        now = time.perf_counter()
        seconds[category(frame)] += now - last
        last = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, 2e-4)

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 2e-4)
    job()
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return [f"{seconds.total():.1f} s", *(f"{seconds[name] / seconds.total():.0%}" for name in [*WORK, "Glue"])]


if __name__ == "__main__":
    dataset, checkpoint = trained()
    env, settings = LearnedObservation(make(n=8192), checkpoint), Training(init=checkpoint, device="cpu")
    td3, mbpo = TD3Agent(env, seed=0, preset="paper", episodes=6, random_steps=0).learn(1), MBPO(env, seed=0).learn(1)
    on_random = MBPO(KeypointObservation(make("RandomRope", None)), seed=0).learn(1)
    trainer = Trainer(dataset, build_method(dataset, methods.DiffSRL, settings), settings)
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "TD3 with the paper's preset, 5 episodes": lambda: td3.learn(5),
            "MBPO, 3 episodes": lambda: mbpo.learn(3),
            "MBPO on RandomRope, 20 updates": lambda: on_random.learn(20),
            "Collecting 150 windows": lambda: collect("Rope", Path(folder), Collection(windows=150)),
            "A DiffSRL epoch of 100 windows": lambda: [trainer.update() for _ in range(trainer.steps_per_epoch)],
        }
        rows = [(name, *profile(job)) for name, job in jobs.items()]
    publish("performance.md", "glue", table(["Rope, 8,192 particles", "Time", *WORK, "Glue"], rows))
