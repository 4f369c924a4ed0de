"""Trajectory optimisation on every task. Resumable; writes its tables in docs/agents.md.

python benchmarks/optimize_tasks.py TARGETS.npz [TASK ...]

TARGETS.npz holds PlasticineLab's grids, under keys such as "Rope3D-v1". Name tasks to split the work.
"""

import json
import sys

import gymnasium as gym
import numpy as np
from common import HERE, publish, table

from plasticine_srl_envs.agents import TrajectoryOptimizer
from plasticine_srl_envs.storage.files import write_json
from plasticine_srl_envs.study.policies import play_episode
from plasticine_srl_envs.tasks import files
from plasticine_srl_envs.tasks.names import TASKS

#: The best of SAC, TD3 and PPO in PlasticineLab's chart of incremental IoU, read by eye.
BEST_RL = dict(zip(TASKS, (0.38, 0.14, 0.69, 0.13, 0.53, 0.41, 0.06, 0.86, 0.29, 0.08), strict=True))
#: The returns of its own trajectory optimisation after 200 episodes, read by eye.
PUBLISHED = {"Rope": 190, "Chopsticks": 277}
EPISODES = 60
RESULTS = HERE / "results" / "optimize"


def optimize(name, target):
    episodes = 200 if name in PUBLISHED and target is not None else EPISODES
    env = gym.make(f"Plasticine{name}-v0", n_particles=files.load(name).scene(1).reference_particles, target=target)
    optimizer = TrajectoryOptimizer(env, seed=0).learn(episodes)
    return {
        "incremental_iou": play_episode(env, optimizer).incremental_iou,
        "returns": np.round(optimizer.returns, 2).tolist(),
    }


if __name__ == "__main__":
    grids = {key.lower(): key for key in np.load(sys.argv[1])}
    for name in sys.argv[2:] or TASKS:
        for source, target in (("ours", None), ("plasticinelab", np.load(sys.argv[1])[grids[f"{name}3d-v1".lower()]])):
            if not (path := RESULTS / f"{name}-{source}.json".lower()).exists():
                write_json(path, result := optimize(name, target))
                print(name, source, result["incremental_iou"], result["returns"][0], max(result["returns"]), flush=True)
    if not sys.argv[2:]:
        rows = []
        for name in TASKS:
            ours, theirs = (
                json.loads((RESULTS / f"{name}-{s}.json".lower()).read_text()) for s in ("ours", "plasticinelab")
            )
            cells = [
                c
                for r in (ours, theirs)
                for c in (f"{r['returns'][0]:.0f} → {max(r['returns']):.0f}", f"{r['incremental_iou']:.2f}")
            ]
            rows.append((name, *cells, PUBLISHED.get(name, ""), BEST_RL[name]))
        header = [
            "Task",
            "Return, our target",
            "IoU",
            "Return, their target",
            "IoU",
            "Published return",
            "Best published RL IoU",
        ]
        publish("agents.md", "optimize", table(header, rows))
