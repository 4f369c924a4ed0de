"""What a study compares: the rows of its table."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ...representation.methods import METHODS, Method
from ...storage import files
from ...support import imports
from ...wrappers import LatentObservation
from ..controls import ToolsOnly, Untrained


@dataclass(frozen=True)
class Entry:
    """An encoder that `method` trains, or else the `frozen` one, which `Observation` takes as its `encoder`.

    Attributes:
        name: of its jobs' folders.
        settings: of `Training`, beyond the study's sizes.
        continues: whether it starts from the autoencoder, and then gets DiffSRL's number of updates.
        metrics, policies: whether it is in the table, and in the learning curves.
    """

    name: str
    title: str
    method: str | None = None
    network: str | None = None
    frozen: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    continues: bool = False
    metrics: bool = True
    policies: bool = True


def diffsrl_with(name: str, title: str, **settings: Any) -> Entry:
    return Entry(f"diffsrl-{name}", f"DiffSRL, {title}", "diffsrl", settings=settings, continues=True, policies=False)


DIFFSRL = Entry("diffsrl", "DiffSRL", "diffsrl", continues=True)
NO_NON_PENETRATION = diffsrl_with("no-non-penetration", "no non-penetration", non_penetration=False)
NO_MATCHING = diffsrl_with("no-matching", "no matching", matching=False)
AUTOENCODER = Entry("autoencoder", "AutoEncoder", "autoencoder")
AS_MANY_UPDATES = Entry(
    "autoencoder-as-many-updates",
    "AutoEncoder, as many updates",
    "autoencoder",
    settings={name: getattr(METHODS["diffsrl"], name) for name in ("batch_size", "learning_rate")},
    continues=True,
    policies=False,
)
#: By the name that `--methods` takes.
BUILT_IN = {
    "diffsrl": (DIFFSRL, NO_NON_PENETRATION),
    "autoencoder": (AUTOENCODER, AS_MANY_UPDATES),
    **{name: (Entry(name, METHODS[name].__name__, name),) for name in ("cfm", "e2c", "inverse", "forward")},
    "downsample": (Entry("downsample", "Downsample", frozen="downsample"),),
    "controls": (
        Entry("untrained", "Control: untrained encoder", frozen=imports.path_of(Untrained), policies=False),
        Entry("tools-only", "Control: tools only", frozen=imports.path_of(ToolsOnly), metrics=False),
    ),
}


def slug(text: str) -> str:
    """Safe as a folder's name anywhere."""
    return re.sub(r"\W+", "-", text.lower()).strip("-")[:60] or "unnamed"


def _users(path: str) -> Entry:
    """Its name has a digest of its source file, so that results of an earlier version are not taken for its own."""
    kind: type = imports.import_class(path, object)
    name = f"{slug(kind.__name__)}-{files.digest(Path(inspect.getfile(kind)).read_bytes())[:8]}"
    path = imports.absolute(path)
    if issubclass(kind, LatentObservation):
        return Entry(name, kind.__name__, frozen=path)
    if issubclass(kind, Method):
        return Entry(name, kind.__name__, path, continues=issubclass(kind, METHODS["diffsrl"]))
    if issubclass(kind, nn.Module):
        return Entry(name, f"{kind.__name__}, by DiffSRL", "diffsrl", network=path)
    raise ValueError(f"'{path}' must name a subclass of LatentObservation, Method or torch.nn.Module.")


def choose(methods: Sequence[str], encoders: Sequence[str]) -> list[Entry]:
    """The user's encoders, by import path, and then the built-in methods that are named."""
    methods = [name.lower() for name in methods]
    if unknown := [name for name in methods if name not in BUILT_IN]:
        raise ValueError(f"Unknown method '{unknown[0]}'; use {', '.join(BUILT_IN)}. Your own go in --encoders.")
    entries = [*map(_users, encoders), *(entry for name in BUILT_IN if name in methods for entry in BUILT_IN[name])]
    if not entries:
        raise ValueError("A study needs at least one of --methods and --encoders.")
    return list({entry.name: entry for entry in entries}.values())
