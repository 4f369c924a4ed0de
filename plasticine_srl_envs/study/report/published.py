"""The DiffSRL paper's figures, and the setting in which returns can be compared with its authors'."""

import dataclasses

import numpy as np

from ...storage import files
from ...tasks.task import Task
from ..recipes import Env

#: Rollout Chamfer distance and reward MSE, from Table II.
METRICS = {
    "Rope": {
        "diffsrl": (0.027, 0.218),
        "diffsrl-no-non-penetration": (0.039, 0.292),
        "autoencoder": (0.048, 0.236),
        "cfm": (0.037, 0.236),
        "e2c": (0.048, 0.223),
        "inverse": (0.042, 0.276),
        "forward": (0.083, 5.435),
    },
    "Chopsticks": {
        "diffsrl": (0.031, 0.840),
        "diffsrl-no-non-penetration": (0.036, 1.226),
        "autoencoder": (0.044, 1.102),
        "cfm": (0.037, 1.010),
        "e2c": (0.064, 1.244),
        "inverse": (0.048, 1.19),
        "forward": (0.124, 6.599),
    },
}
_METHODS = ("diffsrl", "autoencoder", "cfm", "e2c", "inverse", "forward", "downsample")
#: MBPO's mean return over the last ten of 200 episodes, from the curves in the authors' repository.
RETURNS = {
    "Rope": dict(zip(_METHODS, (94.8, 66.6, 79.1, 71.6, 73.8, 69.4, 47.5), strict=True)),
    "Chopsticks": dict(zip(_METHODS, (100.5, 91.2, 41.4, 80.1, 84.1, 101.0, 55.7), strict=True)),
}
PARTICLES = 8192
#: Returns are means over this many last episodes.
LAST_EPISODES = 10
#: `_footprint` of PlasticineLab's variant 1 targets, which have no licence and so do not ship.
_TARGETS = {"Rope": "580e0619a626665f", "Chopsticks": "1ab6c05622242b06"}


def setting(env: Env) -> Env:
    """The authors' env, apart from the target."""
    return dataclasses.replace(
        env, variant=1, n_particles=PARTICLES, particle_mass=2.0**-14, softness=0.0, contact_loss="hard"
    )


def _footprint(mass: np.ndarray) -> str:
    """Which nodes hold material, whatever type the grid was saved in."""
    return files.digest(np.packbits(mass > 0.1 * mass.max()).tobytes())


def has_their_target(task: Task) -> bool:
    return _footprint(task.target.mass) == _TARGETS.get(task.file.identity)
