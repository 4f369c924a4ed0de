"""DiffSRL's regulator, which makes a decoded cloud into a state that can be simulated, and rollouts from it."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..physics.simulator import Simulator, State
from ..pointcloud.chamfer import chamfer, select
from ..pointcloud.matching import match
from .nonpenetration import free


class Regulated(NamedTuple):
    """`penetration` is the mean distance that points were moved, `mismatch` that to their matches; each (batch,)."""

    state: State
    penetration: Tensor
    mismatch: Tensor


def regulate(
    decoded: Tensor, true: State, simulator: Simulator, non_penetration: bool = True, matching: bool = True
) -> Regulated:
    """Free the decoded points (batch, n, 3), then give each the velocity and deformation of its true match.

    Without `non_penetration` points are only kept within the walls, at no loss. Without `matching`
    each takes the state of the true point of its own index, and the mismatch is the Chamfer distance.
    """
    if non_penetration:
        points = free(decoded, simulator, true.tools)
        penetration = (points - decoded).norm(dim=-1).mean(-1)
    else:
        points, penetration = decoded.clamp(*simulator.resolution.bounds), decoded.new_zeros(len(decoded))
    if matching:
        points = select(points, match(points, true.points))
    mismatch = (points - true.points).norm(dim=-1).mean(-1) if matching else chamfer(points, true.points)
    return Regulated(true.replace(points=points), penetration, mismatch)


def roll_out(simulator: Simulator, state: State, actions: Tensor) -> tuple[Tensor, Tensor]:
    """The clouds (batch, h, n, 3) after each of the actions (batch, h, action), and which rollouts stayed finite."""
    clouds = []
    for action in actions.unbind(1):
        state = simulator.step(state, action)
        clouds.append(state.points)
    rollout = torch.stack(clouds, 1)
    return rollout, rollout.sum((1, 2, 3)).isfinite()


def step_distances(rollout: Tensor, true: Tensor, sound: Tensor) -> Tensor:
    """The Chamfer distance at each step (batch, h); zero for a rollout that is not `sound`."""
    rollout = rollout.where(sound[:, None, None, None], true)
    return chamfer(rollout.flatten(0, 1), true.flatten(0, 1)).view(true.shape[:2])
