"""Datasets of simulated episodes, read from disk a window at a time.

A dataset is a folder with `dataset.json` and an HDF5 file for each *group* of episodes. A group's
episodes are alike (the iterates of one optimisation, say), so it belongs to one split as a whole.
A *window* is a stretch of an episode that begins at a step whose full state is stored.
"""

import contextlib
import functools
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
#: Those that every frame has.
_OF_FRAMES = ("points", "tools", "losses", "keypoints")
#: A dataset of at most this many bytes stays in memory once it is read.
KEPT_BYTES = 600e6


@dataclass(frozen=True)
class Windows:
    """A batch of stretches of `h` steps.

    Attributes:
        points: (batch, h + 1, n, 3).
        tools: (batch, h + 1, k).
        actions: (batch, h, action).
        losses: 10 · density + 10 · sdf against variant 1's target (batch, h + 1).
        start: the full first state, if it was asked for.
        keypoints: (batch, h + 1, 8, 3). Datasets of the first release have none.
    """

    points: Tensor
    tools: Tensor
    actions: Tensor
    losses: Tensor
    start: State | None = None
    keypoints: Tensor | None = None


#: An episode's arrays by name. docs/formats.md lists them.
Episode = Mapping[str, Tensor]


def episodes(
    states: Sequence[State], starts: Sequence[Sequence[int]], constants: bool, **arrays: Tensor
) -> list[Episode]:
    """From a batch's states, from the reset on, and the steps at which each env's windows begin.

    Args:
        constants: whether to keep the material and the friction, as they are not those of the dataset's world.
        **arrays: the actions, losses and keypoints, each (batch, steps, ...), and any seeds (batch, 1).
    """
    whole = {"points": torch.stack([state.points for state in states], 1), **arrays}
    whole = {name: array.float() if array.is_floating_point() else array for name, array in whole.items()}
    whole["tools"] = torch.stack([state.tools for state in states], 1)
    whole |= {name: getattr(states[0], name) for name in CONSTANT if constants}
    return [
        {name: array[env] for name, array in whole.items()}
        | {name: torch.stack([getattr(states[step], name)[env] for step in steps]).float() for name in _HIDDEN}
        | {"starts": torch.tensor(steps)}
        for env, steps in enumerate(starts)
        if len(steps)
    ]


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
            for name, array in episode.items():
                # Checksums, by the frame where frames are large, as they are read by the frame.
                chunks = (1, *array.shape[1:]) if array.ndim > 2 and array[0].numel() > 2048 else tuple(array.shape)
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


def _has(episode: h5py.Group, name: str) -> bool:
    """One that every episode must have counts as there, so that its lack shows as damage."""
    return name not in ("keypoints", *CONSTANT) or name in episode


def read_particles(folder: Path, group: int, particles: np.ndarray) -> list[np.ndarray]:
    """Where some particles are at every step of each of a group's episodes: (steps + 1, particles, 3)."""
    with _opened(folder, group) as file:
        return [file[f"{episode}/points"][()][:, particles] for episode in range(len(file))]


def read_actions(folder: Path, group: int) -> list[tuple[int | None, np.ndarray]]:
    """For each of a group's episodes, the seed that draws its start, if it has one, and its actions."""
    with _opened(folder, group) as file:
        found = [file[str(episode)] for episode in range(len(file))]
        return [(int(each["seed"][0]) if "seed" in each else None, each["actions"][()]) for each in found]


class Dataset(torch.utils.data.Dataset[dict[str, Tensor]]):
    """A finished dataset. For a `DataLoader`, its items are the windows of one split, as dicts of tensors.

    Args:
        horizon: the steps of an item. By default those of a whole window.

    Attributes:
        description: the task, the world and the settings that it was collected with, and each group's split.
        digest: of the description and of every group's contents.
    """

    def __init__(self, folder: str | os.PathLike[str], split: str = "train", horizon: int | None = None) -> None:
        if split not in SPLITS:
            raise ValueError(f"Unknown split {split!r}; use {', '.join(SPLITS)}.")
        self.folder, self.split = Path(folder).expanduser(), split
        self.description = read_description(self.folder)
        self.task, self.n_particles = self.description["task"], self.description["n_particles"]
        self.horizon = limits.count(
            "horizon", self.description["window_steps"] if horizon is None else horizon, least=0
        )
        #: Whether each episode has its own start and its own particles.
        self.varies = self.description.get("varies", False)
        written = Ledger.read(self.folder) if (self.folder / ledger.NAME).exists() else Ledger(self.folder)
        paths = [_existing(self.folder, group) for group in range(len(self.description["groups"]))]
        digests = [written.intact_digest(name) for name in ("dataset.json", *(path.name for path in paths))]
        self.digest = files.digest(json.dumps(digests).encode())
        size = sum(path.stat().st_size for path in paths)
        #: The memory that it will come to hold.
        self.kept_bytes = size if size <= KEPT_BYTES else 0
        self._kept: dict[tuple[int, str], list[np.ndarray] | None] = {}
        self._steps: dict[tuple[int, int], int] = {}
        self._windows: dict[str, list[tuple[Window, int]]] = {split: [] for split in SPLITS}
        for group, entry in enumerate(self.description["groups"]):
            with _opened(self.folder, group) as file:
                for episode in range(len(file)):
                    steps, starts = len(file[f"{episode}/actions"]), file[f"{episode}/starts"][()].tolist()
                    found = [(Window(group, episode, slot, step), steps - step) for slot, step in enumerate(starts)]
                    self._windows[entry["split"]] += found
                    self._steps[group, episode] = steps

    @functools.cached_property
    def _items(self) -> list[Window]:
        return self.windows(self.split, self.horizon)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        batch = self.read([self._items[index]], self.horizon, torch.zeros((), dtype=torch.float32, device="cpu"), [0])
        return {name: array[0].float() for name, array in vars(batch).items() if array is not None}

    def windows(self, split: str, horizon: int = 1) -> list[Window]:
        """Those of a split that have at least `horizon` steps left."""
        if not (found := [window for window, left in self._windows[split] if left >= horizon]):
            raise ValueError(f"{self.folder} has no {split} window of {horizon} steps; use a shorter horizon.")
        return found

    def offsets(self, windows: Sequence[Window], horizon: int, rng: np.random.Generator) -> list[int]:
        """For `read`, to begin anywhere in each window. Where no two episodes start alike, anywhere in its episode."""
        if not self.varies:
            return rng.integers(0, max(0, self.description["window_steps"] - horizon) + 1, len(windows)).tolist()
        firsts = rng.integers(0, [self._steps[each.group, each.episode] - horizon + 1 for each in windows])
        return (firsts - [each.step for each in windows]).tolist()

    def _parts(self, window: Window, wanted: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Of each array that is wanted and that the window's episode has, the part at an index."""
        if not self.kept_bytes:
            with _opened(self.folder, window.group) as file:
                episode = file[str(window.episode)]
                return {name: episode[name][at] for name, at in wanted.items() if _has(episode, name)}
        parts = {}
        for name, at in wanted.items():
            if (key := (window.group, name)) not in self._kept:
                with _opened(self.folder, window.group) as file:
                    found = _has(file["0"], name)
                    self._kept[key] = [file[f"{index}/{name}"][()] for index in range(len(file))] if found else None
            if arrays := self._kept[key]:
                parts[name] = arrays[window.episode][at]
        return parts

    def read(
        self, windows: Sequence[Window], horizon: int, like: Tensor, offsets: Sequence[int] | None = None
    ) -> Windows:
        """`horizon` steps of each window, on the device and in the type of `like`.

        They come with the full start state, unless `offsets` say how many steps into each window to begin.
        """
        rows = []
        for index, window in enumerate(windows):
            first = window.step + (0 if offsets is None else offsets[index])
            wanted: dict[str, Any] = dict.fromkeys(_OF_FRAMES, slice(first, first + horizon + 1))
            wanted["actions"] = slice(first, first + horizon)
            if offsets is None:
                wanted |= dict.fromkeys(_HIDDEN, window.slot) | dict.fromkeys(CONSTANT, ())
            rows.append(self._parts(window, wanted))
        batch = {name: torch.from_numpy(np.stack([row[name] for row in rows])).to(like.device) for name in rows[0]}
        batch = {name: tensor if name == "tools" else tensor.to(like) for name, tensor in batch.items()}
        hidden = {name: batch.pop(name) for name in (*_HIDDEN, *CONSTANT) if name in batch}
        start = State(points=batch["points"][:, 0], tools=batch["tools"][:, 0], **hidden) if hidden else None
        return Windows(**batch, start=start)
