"""Stable-Baselines3's replay buffer, as something that grows, and that is saved without a pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import ReplayBuffer

_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def bytes_a_row(buffer: ReplayBuffer) -> int:
    """A row is a step of every env."""
    return sum(getattr(buffer, name)[0].nbytes for name in _ARRAYS)


def grow(buffer: ReplayBuffer, rows: int) -> None:
    """To at least so many rows. One that has begun to forget stays as it is."""
    if rows > buffer.buffer_size and not buffer.full:
        _replace(buffer, rows, {name: getattr(buffer, name)[: buffer.pos] for name in _ARRAYS})


def _replace(buffer: ReplayBuffer, rows: int, arrays: Mapping[str, np.ndarray]) -> None:
    for name, values in arrays.items():
        old = getattr(buffer, name)
        setattr(buffer, name, new := np.zeros((rows, *old.shape[1:]), old.dtype))
        new[: len(values)] = values
    buffer.buffer_size = rows


def end_episodes(buffer: ReplayBuffer) -> None:
    """Mark those that were cut short, so that no return of several steps runs on into the next."""
    if buffer.size():
        cut = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, cut] = buffer.timeouts[buffer.pos - 1, cut] = 1


def contents(buffer: ReplayBuffer) -> dict[str, Any]:
    arrays = {name: torch.from_numpy(getattr(buffer, name)[: buffer.size()]) for name in _ARRAYS}
    return {"replay": arrays, "position": buffer.pos, "full": buffer.full}


def restore(buffer: ReplayBuffer, saved: Mapping[str, Any]) -> None:
    """From `contents`, which may be of another number of envs."""
    arrays = {name: values.numpy() for name, values in saved["replay"].items()}
    position, full, envs = saved["position"], saved["full"], buffer.n_envs
    if arrays["rewards"].shape[1] != envs:  # Each env's steps stay in order, and are dealt out anew in whole stretches.
        arrays = {name: np.roll(each, -position, 0).swapaxes(0, 1).copy() for name, each in arrays.items()}
        position, full = arrays["rewards"].size // envs, False
        arrays["timeouts"][:, -1:] += 1 - arrays["dones"][:, -1:]
        arrays["dones"][:, -1:] = 1
        flat = {name: each.reshape(-1, *each.shape[2:])[: position * envs] for name, each in arrays.items()}
        arrays = {name: each.reshape(envs, position, *each.shape[1:]).swapaxes(0, 1) for name, each in flat.items()}
    rows = len(arrays["rewards"])
    _replace(buffer, rows if full else max(buffer.buffer_size, rows + 1), arrays)
    buffer.pos, buffer.full = position, full
