"""Trajectory optimisation on every task. Resumable; writes its tables in docs/agents.md.

python benchmarks/optimize_tasks.py TARGETS.npz [TASK ...]

TARGETS.npz holds PlasticineLab's grids, under keys such as "Rope3D-v1". Name tasks to split the work.
"""

import json
import sys

import gymnasium as gym
import numpy as np
import torch
from common import HERE, publish, table

from plasticine_srl_envs.agents import TrajectoryOptimizer
from plasticine_srl_envs.agents.chain import unwrap
from plasticine_srl_envs.agents.rollout import roll_out
from plasticine_srl_envs.storage.files import write_json
from plasticine_srl_envs.study.playing import play_episode
from plasticine_srl_envs.tasks import files
from plasticine_srl_envs.tasks.names import TASKS

#: The best of SAC, TD3 and PPO in PlasticineLab's chart of incremental IoU, read by eye.
BEST_RL = dict(zip(TASKS, (0.38, 0.14, 0.69, 0.13, 0.53, 0.41, 0.06, 0.86, 0.29, 0.08), strict=True))
#: The returns of its own trajectory optimisation after 200 episodes, read by eye.
PUBLISHED = {"Rope": 190, "Chopsticks": 277}
COARSE_PARTICLES, STARTS, COARSE_EPISODES, FINE_EPISODES = 1000, 5, 30, 15
RESULTS = HERE / "results" / "optimize"


def make(name, target, n_particles=None):
    n_particles = n_particles or files.load(name).scene(1).reference_particles
    return gym.make(f"Plasticine{name}-v0", n_particles=n_particles, target=target)


def plain(name, target):
    """The optimiser's defaults, for 200 episodes."""
    return TrajectoryOptimizer(make(name, target), seed=0).learn(200)


def with_restarts(name, target):
    """A short run from each of several starts on few particles, a longer one from the best, then the full count."""
    coarse, rng = make(name, target, COARSE_PARTICLES), np.random.default_rng(0)
    plans = rng.uniform(-1, 1, (100, 2, coarse.action_space.shape[0])).repeat(25, 1) * rng.random((100, 1, 1))
    (chain,) = unwrap(coarse)
    scores = roll_out(chain, lambda step, _: torch.tensor(plans[:, step]), chain.task.reset(len(plans))).returns.numpy()
    starts = [{"learning_rate": 0.04}, {"learning_rate": 0.1}]
    starts += [{"learning_rate": 0.1, "actions": plans[index]} for index in np.argsort(scores)[2 - STARTS :]]
    runs = [TrajectoryOptimizer(coarse, seed=0, **start).learn(COARSE_EPISODES) for start in starts]
    best = max(runs, key=lambda run: max(run.returns)).learn(2 * COARSE_EPISODES)
    fine = TrajectoryOptimizer(make(name, target), seed=0, learning_rate=0.02, spread=0, actions=best.actions)
    return fine.learn(FINE_EPISODES)


def result(procedure, name, source, grids):
    path = RESULTS / f"{name}-{source}-{procedure.__name__}.json".lower()
    if not path.exists():
        key = next(key for key in grids if key.lower() == f"{name}3d-v1".lower())
        optimizer = procedure(name, grids[key] if source == "plasticinelab" else None)
        iou = play_episode(optimizer.env, optimizer).info["incremental_iou"]
        write_json(path, {"incremental_iou": round(iou, 4), "returns": np.round(optimizer.returns, 2).tolist()})
        print(path.stem, f"IoU {iou:.2f}, return {max(optimizer.returns):.1f}", flush=True)
    return json.loads(path.read_text())


if __name__ == "__main__":
    grids, names, rows, published = np.load(sys.argv[1]), sys.argv[2:] or TASKS, [], []
    for name in names:
        results = [result(with_restarts, name, source, grids) for source in ("ours", "plasticinelab")]
        cells = [cell for r in results for cell in (f"{max(r['returns']):.1f}", f"{r['incremental_iou']:.2f}")]
        rows.append((name, *cells, BEST_RL[name]))
    for name in (name for name in names if name in PUBLISHED):
        returns = result(plain, name, "plasticinelab", grids)["returns"]
        published.append((name, f"{max(returns):.0f}", f"{np.mean(returns[-10:]):.0f}", PUBLISHED[name]))
    if names is TASKS:
        publish(
            "agents.md", "published", table(["Task", "Best return", "Mean of the last ten", "Published"], published)
        )
        header = ["Task", "Return, our target", "IoU", "Return, their target", "IoU", "Their best RL IoU"]
        publish("agents.md", "optimize", table(header, rows))
