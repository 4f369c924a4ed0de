"""Datasets of simulated episodes, read from disk a window at a time.

A dataset is a folder with `dataset.json` and an HDF5 file for each *group* of episodes. A group's
episodes are alike (the iterates of one optimisation, say), so it belongs to one split as a whole.
A *window* is a stretch of an episode that begins at a step whose full state is stored.
"""

import contextlib
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import torch
from torch import Tensor

from ..physics.state import CONSTANT, OF_PARTICLES, State
from ..support import limits
from . import files, ledger
from .ledger import Ledger

SPLITS = ("train", "validation", "test")
#: The fields of a state that are stored only where a window starts.
_HIDDEN = tuple(name for name in OF_PARTICLES if name != "points")


@dataclass(frozen=True)
class Windows:
    """A batch of stretches of `h` steps.

    Attributes:
        points: (batch, h + 1, n, 3).
        tools: (batch, h + 1, k).
        actions: (batch, h, action).
        losses: 10 · density + 10 · sdf against variant 1's target (batch, h + 1).
        start: the full first state, if it was asked for.
    """

    points: Tensor
    tools: Tensor
    actions: Tensor
    losses: Tensor
    start: State | None = None


class Episode(NamedTuple):
    """`states` are batches of one, from the reset on; `starts` are the steps at which windows begin.

    `constants` has the material and the friction, unless they are those of the dataset's world.
    """

    states: Sequence[State]
    actions: Tensor
    losses: Tensor
    starts: Sequence[int]
    constants: Mapping[str, Tensor] = {}


class Window(NamedTuple):
    group: int
    episode: int
    #: Which of the episode's stored states it begins with, and at what step.
    slot: int
    step: int


def group_path(folder: Path, group: int) -> Path:
    return folder / f"group-{group:05}.h5"


def write_description(folder: Path, description: Mapping[str, Any]) -> None:
    files.write_json(folder / "dataset.json", files.header("dataset", description))


def write_group(folder: Path, group: int, episodes: Sequence[Episode]) -> None:
    buffer = io.BytesIO()  # HDF5 does not survive a full disk, so it writes to memory.
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        for index, episode in enumerate(episodes):
            chosen = [episode.states[step] for step in episode.starts]
            arrays = {
                "points": torch.cat([state.points for state in episode.states]).float(),
                "tools": torch.cat([state.tools for state in episode.states]),
                "actions": episode.actions.float(),
                "losses": episode.losses.float(),
                "starts": torch.tensor(episode.starts),
                **{name: torch.cat([getattr(state, name) for state in chosen]).float() for name in _HIDDEN},
                **episode.constants,
            }
            for name, array in arrays.items():
                # Checksums, by the frame where frames are large, as they are read by the frame.
                chunks = (1, *array.shape[1:]) if array.ndim > 2 else tuple(array.shape)
                file.create_dataset(f"{index}/{name}", data=array.cpu().numpy(), chunks=chunks, fletcher32=True)
    files.write_bytes(group_path(folder, group), buffer.getbuffer())


def read_description(folder: Path) -> dict[str, Any]:
    path = limits.file(folder / "dataset.json", "dataset")
    keys = {"task": str, "n_particles": int, "world": dict, "window_steps": int, "groups": list}
    description = files.read_header(path, "dataset", path.read_bytes(), **keys)
    if not all(isinstance(group, dict) and group.get("split") in SPLITS for group in description["groups"]):
        raise files.damaged(path, "dataset")
    return description


def _existing(folder: Path, group: int) -> Path:
    if not (path := group_path(folder, group)).exists():
        raise FileNotFoundError(f"{path} is missing; run the same `plasticine collect` again to finish the dataset.")
    return path


@contextlib.contextmanager
def _opened(folder: Path, group: int) -> Iterator[h5py.File]:
    """Damage may show only when something is read, and as any of several errors."""
    path = _existing(folder, group)
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, IndexError):
        raise ValueError(f"{path} is damaged; delete it and run the same `plasticine collect` again.") from None


def read_particles(folder: Path, group: int, particles: np.ndarray) -> list[np.ndarray]:
    """Where some particles are at every step of each of a group's episodes: (steps + 1, particles, 3)."""
    with _opened(folder, group) as file:
        return [file[f"{episode}/points"][()][:, particles] for episode in range(len(file))]


class Dataset:
    """A finished dataset.

    Attributes:
        description: the task, the world and the settings that it was collected with, and each group's split.
        digest: of the description and of every group's contents.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self.description = read_description(self.folder)
        self.task, self.n_particles = self.description["task"], self.description["n_particles"]
        written = Ledger.read(self.folder) if (self.folder / ledger.NAME).exists() else Ledger(self.folder)
        paths = [_existing(self.folder, group) for group in range(len(self.description["groups"]))]
        digests = [written.intact_digest(name) for name in ("dataset.json", *(path.name for path in paths))]
        self.digest = files.digest(json.dumps(digests).encode())
        self._windows: dict[str, list[tuple[Window, int]]] = {split: [] for split in SPLITS}
        for group, entry in enumerate(self.description["groups"]):
            with _opened(self.folder, group) as file:
                for episode in range(len(file)):
                    steps, starts = len(file[f"{episode}/actions"]), file[f"{episode}/starts"][()].tolist()
                    found = [(Window(group, episode, slot, step), steps - step) for slot, step in enumerate(starts)]
                    self._windows[entry["split"]] += found

    def windows(self, split: str, horizon: int = 1) -> list[Window]:
        """Those of a split that have at least `horizon` steps left."""
        if not (found := [window for window, left in self._windows[split] if left >= horizon]):
            raise ValueError(f"{self.folder} has no {split} window of {horizon} steps; use a shorter horizon.")
        return found

    def read(
        self, windows: Sequence[Window], horizon: int, like: Tensor, offsets: Sequence[int] | None = None
    ) -> Windows:
        """`horizon` steps of each window, on the device and in the type of `like`.

        They come with the full start state, unless `offsets` say how many steps into each window to begin.
        """
        rows = []
        for index, window in enumerate(windows):
            first = window.step + (0 if offsets is None else offsets[index])
            with _opened(self.folder, window.group) as file:
                episode = file[str(window.episode)]
                row = {name: episode[name][first : first + horizon + 1] for name in ("points", "tools", "losses")}
                row["actions"] = episode["actions"][first : first + horizon]
                if offsets is None:
                    row |= {name: episode[name][window.slot] for name in _HIDDEN}
                    row |= {name: episode[name][()] for name in CONSTANT if name in episode}
                rows.append(row)
        batch = {name: torch.from_numpy(np.stack([row[name] for row in rows])).to(like.device) for name in rows[0]}
        batch = {name: tensor if name == "tools" else tensor.to(like) for name, tensor in batch.items()}
        hidden = {name: batch.pop(name) for name in (*_HIDDEN, *CONSTANT) if name in batch}
        start = State(points=batch["points"][:, 0], tools=batch["tools"][:, 0], **hidden) if hidden else None
        return Windows(**batch, start=start)
