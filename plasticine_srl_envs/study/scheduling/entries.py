"""What a study compares: the rows of its table."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ...representation.methods import METHODS, Method
from ...storage import files
from ...support import imports, sources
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
        code: a digest of the user's source that it depends on.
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
    code: str = ""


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
    settings={name: METHODS["diffsrl"].default(name, paper=True) for name in ("batch_size", "learning_rate")},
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
    digests = sources.of(kind)
    code = files.digest(json.dumps(digests).encode())
    name = f"{slug(kind.__name__)}-{digests.get(kind.__module__, code)[:8]}"
    path = imports.absolute(path)
    if issubclass(kind, LatentObservation):
        return Entry(name, kind.__name__, frozen=path, code=code)
    if issubclass(kind, Method):
        return Entry(name, kind.__name__, path, continues=issubclass(kind, METHODS["diffsrl"]), code=code)
    if issubclass(kind, nn.Module):
        return Entry(name, f"{kind.__name__}, by DiffSRL", "diffsrl", network=path, code=code)
    raise ValueError(f"'{path}' must name a subclass of LatentObservation, Method or torch.nn.Module.")


def choose(methods: Sequence[str], encoders: Sequence[str]) -> list[Entry]:
    """The user's encoders, by import path, and then the built-in methods that are named."""
    methods = [name.lower() for name in methods]
    if unknown := [name for name in methods if name not in BUILT_IN]:
        raise ValueError(f"Unknown method '{unknown[0]}'; use {', '.join(BUILT_IN)}. Your own go in --encoders.")
    entries = [*map(_users, encoders), *(entry for name in BUILT_IN if name in methods for entry in BUILT_IN[name])]
    if not entries:
        raise ValueError("A study needs at least one of --methods and --encoders.")
    return _told_apart(list({(entry.name, entry.code): entry for entry in entries}.values()))


def _told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Two of the user's files may have the same text and import other siblings, or define classes of one name."""
    names, titles = [entry.name for entry in entries], [entry.title for entry in entries]
    distinct = []
    for entry in entries:
        name = entry.name if names.count(entry.name) == 1 else f"{entry.name}-{entry.code[:8]}"
        title = f"{entry.title} ({name[-8:]})" if entry.code and titles.count(entry.title) > 1 else entry.title
        distinct.append(dataclasses.replace(entry, name=name, title=title))
    return distinct
