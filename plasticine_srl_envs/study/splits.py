"""How a dataset's episodes are shared among its splits, and keeping what is held out apart from training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ..storage.datasets import SPLITS
from ..support import limits

WINDOWS_IN_EPISODE = 10
EPISODES_IN_GROUP = 5
#: Where a task varies, a new start teaches more than another window of the same one.
WINDOWS_IN_DRAWN_EPISODE = 2
_RANDOM_SHARE = 0.3
#: Two clouds differ if some particle is this far from its place in the other: a sixteenth of a cell of 64.
_APART = 1e-3
#: Clouds are compared by this many particles. If those differ, the clouds do.
_COMPARED = 64


def episodes(windows: int) -> dict[str, int]:
    """Of each split: 10:1:1, and at least a group's worth."""
    count = max(3, -(-limits.count("windows", windows, 5_000_000) // (WINDOWS_IN_EPISODE * EPISODES_IN_GROUP)))
    held_out = max(1, round(count / 12))
    groups = (count - 2 * held_out, held_out, held_out)
    return {split: EPISODES_IN_GROUP * number for split, number in zip(SPLITS, groups, strict=True)}


def plan(windows: int, variants: Sequence[int] = (1,), varies: bool = False) -> list[dict[str, Any]]:
    """Each group's split, source, variant and number of episodes, training's first.

    Every split has random and optimised episodes. Its groups are made smaller, down to two episodes, if that is
    what it takes to have every variant.
    """
    groups, more = [], WINDOWS_IN_EPISODE // WINDOWS_IN_DRAWN_EPISODE if varies else 1
    for split, total in episodes(windows).items():
        count = max(2, total // EPISODES_IN_GROUP, min(len(variants), total // 2))
        random = max(1, round(_RANDOM_SHARE * count))
        # A variant is mostly a goal, so the optimised groups take their turns first.
        sources = ["taught" if varies else "optimised"] * (count - random) + ["random"] * random
        for index, source in enumerate(sources):
            size = more * (total // count + (index < total % count))
            groups.append(
                {"split": split, "source": source, "variant": variants[index % len(variants)], "episodes": size}
            )
    return groups


def compared_particles(n: int) -> np.ndarray:
    return np.unique(np.linspace(0, n - 1, _COMPARED).round().astype(int))


def is_new(clouds: np.ndarray, known: Sequence[np.ndarray]) -> np.ndarray:
    """Which clouds (m, particles, 3) are like no frame of the `known` episodes, each (frames, particles, 3).

    Every episode starts from the same cloud, which then does the same until a tool reaches it.
    """
    new = np.ones(len(clouds), bool)
    for frames in known:
        distances = cdist(clouds.reshape(len(clouds), -1), frames.reshape(len(frames), -1), "chebyshev")
        new &= distances.min(1) > _APART
    return new
