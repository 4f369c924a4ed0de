"""What makes two runs the same: their settings, and the user's code and objects that they use."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from ..support import imports, sources
from . import files


def of(job: str, settings: Mapping[str, Any], uses: Iterable[object] = ()) -> dict[str, Any]:
    """As plain JSON. The code is that of the classes that the settings name, and of the objects in `uses`."""
    settings = json.loads(json.dumps(settings, default=str))
    classes, objects = [kind for text in _texts(settings) if (kind := imports.loaded(text))], []
    for each in uses:
        if isinstance(each, type):
            classes.append(each)
        elif each is not None and not isinstance(each, str):  # An import path is among the settings.
            classes += map(type, each.modules()) if isinstance(each, nn.Module) else [type(each)]
            objects.append(f"{type(each).__name__} {files.digest(repr(list(_state(each))).encode())}")
    code = {f"the source of {name}": digest for kind in classes for name, digest in sources.of(kind).items()}
    return {"job": job, "settings": settings, "code": code | {"the weights or arguments": objects}}


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in new | old:
            if name != "device":  # A run may go on wherever there is room for it.
                yield from differences(old.get(name), new.get(name), name)
    elif old != new:
        yield f"{key} was {old!r}, now {new!r}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(item)


def _state(thing: object) -> Iterator[Any]:
    """Of a module, all that its constructor left in it. Of anything else, the weights and arrays that it holds."""
    if isinstance(thing, nn.Module):
        for name, module in thing.named_modules():
            own = {key: value for key, value in vars(module).items() if key not in _OF_EVERY_MODULE}
            yield name, type(module).__name__, _plain(own)
        yield _plain(thing.state_dict())
        return
    for name, value in (thing if isinstance(thing, Mapping) else vars(thing)).items():
        for item in (
            value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        ):
            if isinstance(item, nn.Module):
                yield name, _plain(item.state_dict())
            elif isinstance(item, torch.Tensor | np.ndarray):
                yield name, _plain(item)


_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def _plain(value: Any) -> Any:
    """The same in every process and on every device."""
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.shape, files.digest(value.tobytes())
    if isinstance(value, Mapping):
        return [(str(key), _plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return sources.describe(value)
