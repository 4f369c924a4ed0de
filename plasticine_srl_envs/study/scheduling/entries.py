"""What a study compares: the rows of its table."""

import dataclasses
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from ...representation import Encoder, methods, registry
from ...representation.methods import METHODS, Method
from ...storage import files
from ...support import imports, sources
from ...tasks.files import TaskFile
from ...tasks.names import same_task
from ...wrappers import LatentObservation
from ..controls import ToolsOnly, Untrained
from ..scoring import stored


@dataclass(frozen=True)
class Entry:
    """An encoder that `method` trains, or else the `frozen` one, which `Observation` takes as its `encoder`.

    Attributes:
        name: of its jobs' folders.
        settings: of `Training`, beyond the study's sizes.
        continues: whether it starts from the autoencoder, and then gets DiffSRL's number of updates.
        metrics, policies: whether it is in the table, and in the learning curves.
        code: a digest of the user's source and weights that it depends on. A built-in entry has none.
        task: the identity of the only task that it suits, if it is a checkpoint.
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
    task: str = ""

    @property
    def is_users_wrapper(self) -> bool:
        """That may load weights of its own."""
        return bool(self.code and self.frozen and not self.task)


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
#: On a fixed task, by the name that `--methods` takes.
OF_PAPER = {
    "diffsrl": (DIFFSRL, NO_NON_PENETRATION),
    "autoencoder": (AUTOENCODER, AS_MANY_UPDATES),
    **{name: (Entry(name, METHODS[name].__name__, name),) for name in ("cfm", "e2c", "inverse", "forward")},
    "downsample": (Entry("downsample", "Downsample", frozen="downsample"),),
    "controls": (
        Entry("untrained", "Control: untrained encoder", frozen=imports.path_of(Untrained), policies=False),
        Entry("tools-only", "Control: tools only", frozen=imports.path_of(ToolsOnly), metrics=False),
    ),
}
UNTRAINED = Entry("untrained", "untrained")
#: On a task that varies. They have the names of the score's stored rows.
RANKED = {
    **{name: (Entry(name, title, name),) for name, title in stored.METHODS.items()},
    "controls": (
        Entry("privileged", "privileged", frozen="keypoints"),
        Entry("supervised", "supervised", "supervised"),
        UNTRAINED,
        *(Entry(name, name, frozen=name) for name in ("centroid", "blind")),
    ),
}
BUILT_IN = tuple(OF_PAPER | RANKED)


def slug(text: str) -> str:
    """Safe as a folder's name anywhere."""
    return re.sub(r"\W+", "-", text.lower()).strip("-")[:60] or "unnamed"


def users(texts: Sequence[str]) -> list[Entry]:
    """The entries that `--encoders` names."""
    return list({(entry.name, entry.code): entry for entry in map(_user, texts)}.values())


def _user(text: str) -> Entry:
    paired = re.fullmatch(rf"(.+?:\w+|{'|'.join(registry.NETWORKS)})\+(.+)", text, re.IGNORECASE)
    network, rest = paired.groups() if paired and not Encoder.locate(text).exists() else (None, text)
    if (checkpoint := Encoder.locate(rest)).is_file():
        return _of_checkpoint(checkpoint.absolute(), network)
    if network:
        return _of_pair(network, rest)
    if not re.fullmatch(r".+:\w+", text):
        raise ValueError(
            f"--encoders takes a checkpoint, file.py:Class or NETWORK+METHOD, and there is no {checkpoint}. "
            "Built-in methods go in --methods."
        )
    kind: type = imports.import_class(text, object)
    path, own = imports.absolute(text), _identity(kind.__name__, kind)
    if issubclass(kind, LatentObservation):
        return Entry(title=kind.__name__, frozen=path, **own)
    if issubclass(kind, Method):
        return Entry(title=kind.__name__, method=path, continues=issubclass(kind, methods.DiffSRL), **own)
    if issubclass(kind, nn.Module):
        return Entry(title=f"{kind.__name__}, by DiffSRL", method="diffsrl", network=path, **own)
    raise ValueError(f"'{text}' must name a subclass of LatentObservation, Method or torch.nn.Module.")


def _identity(name: str, *kinds: type, weights: str = "") -> dict[str, Any]:
    """The name has a digest, so that the results of an earlier version are not taken for this one's."""
    digests = {module: digest for kind in kinds for module, digest in sources.of(kind).items()}
    code = files.digest((json.dumps(digests) + weights).encode())
    return {"name": f"{slug(name)}-{(weights or digests.get(kinds[0].__module__, code))[:8]}", "code": code}


def _of_checkpoint(path: Path, network: str | None) -> Entry:
    encoder = Encoder.load(path, network)
    title = path.parent.name if path.name == "encoder.safetensors" else path.stem
    own = _identity(title, type(encoder.network), weights=files.file_digest(path))
    network = network and imports.absolute(network)
    return Entry(title=title, frozen=str(path), network=network, task=encoder.description.task, **own)


def _of_pair(network: str, method: str) -> Entry:
    registered = registry.NETWORKS.get(network.lower())
    kinds = registered.kind if registered else imports.import_class(network, nn.Module), methods.find(method)
    title = ", by ".join(kind.__name__ for kind in kinds)
    network, method = (imports.absolute(each) if ":" in each else each.lower() for each in (network, method))
    return Entry(title=title, method=method, network=network, **_identity(title, *kinds))


def choose(names: Sequence[str], own: Sequence[Entry], task: TaskFile) -> list[Entry]:
    """Those that run on a task: of the user's entries, and then of the built-in methods that are named."""
    names = [name.lower() for name in names]
    if unknown := [name for name in names if name not in BUILT_IN]:
        raise ValueError(f"Unknown method '{unknown[0]}'; use {', '.join(BUILT_IN)}. Your own go in --encoders.")
    offered = RANKED if task.variant(1).varies else OF_PAPER
    entries = _told_apart([*own, *(entry for name in offered if name in names for entry in offered[name])])
    return [entry for entry in entries if not entry.task or same_task(entry.task, task.identity)]


def _told_apart(entries: Sequence[Entry]) -> list[Entry]:
    """Two of the user's files may have the same text and import other siblings, or define classes of one name."""
    names, titles = [entry.name for entry in entries], [entry.title for entry in entries]
    distinct = []
    for entry in entries:
        name = entry.name if names.count(entry.name) == 1 else f"{entry.name}-{entry.code[:8]}"
        title = f"{entry.title} ({name[-8:]})" if entry.code and titles.count(entry.title) > 1 else entry.title
        distinct.append(dataclasses.replace(entry, name=name, title=title))
    return distinct
