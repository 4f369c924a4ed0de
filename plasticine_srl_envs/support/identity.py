"""Text that tells any two values apart, and is the same for equal ones in any process."""

import enum
import hashlib
import os
import re
import types
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LONGEST = 60
#: Each object met so far, by its id, with its text. Holding it keeps the id from being used again.
_Met = dict[int, tuple[Any, str]]


def describe(value: Any) -> str:
    """Short values read as they are written. Of long ones there is the type and a digest."""
    return _text(value, {})


def layout(module: nn.Module) -> str:
    """A digest of all that a module is, except the values that its `state_dict` holds."""
    return _layout(module, {})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _layout(module: nn.Module, met: _Met) -> str:
    saved, usual = {name: getattr(v, "shape", None) for name, v in module.state_dict().items()}, vars(nn.Module())

    def own(part: nn.Module) -> dict[str, Any]:
        return {k: v for k, v in vars(part).items() if k not in usual and k not in getattr(part, "INCIDENTAL", ())}

    parts = [(name, type(part), own(part)) for name, part in module.named_modules()]
    unsaved = {name: buffer for name, buffer in module.named_buffers() if name not in saved}
    met |= {id(part): (part, "...") for part in module.modules() if id(part) not in met}
    return _text([parts, saved, unsaved], met)


def _text(value: Any, met: _Met) -> str:
    if id(value) not in met:
        met[id(value)] = value, "..."  # What it holds may lead back to it.
        try:
            text = _in_full(value, met)
        except Exception:  # Any object may come here, and one that cannot be taken apart may say so in any way.
            text = re.sub(r" at 0x\w+", "", repr(value))
        met[id(value)] = value, text if len(text) <= _LONGEST else f"<{type(value).__name__} {_digest(text.encode())}>"
    return met[id(value)][1]


def _in_full(value: Any, met: _Met) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, int | float | complex | str | bytes | enum.Enum):
        return repr(value)

    def text(item: Any) -> str:
        return _text(item, met)

    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, Set):
        return f"{{{', '.join(sorted(map(text, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{text(key)}: {text(item)}' for key, item in value.items()))}}}"
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        return text((value.float() if value.is_floating_point() else value).numpy())
    if isinstance(value, np.ndarray):  # Floats count as float32, so that an env's type makes no difference.
        array = value.astype(np.float32) if value.dtype.kind == "f" else value
        return text(array.tolist()) if array.dtype.hasobject else f"{list(array.shape)}:{_digest(array.tobytes())}"
    if isinstance(value, nn.Module):
        return _layout(value, met) + text(value.state_dict())
    if isinstance(value, torch.device):
        return "device"  # Where the work is done does not change what it is.
    if isinstance(value, types.CodeType):
        return text([value.co_code, value.co_consts, value.co_names])
    if isinstance(value, types.FunctionType) and "<" in value.__qualname__:  # A lambda or a closure: no name tells it.
        return text([value.__code__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]])
    if isinstance(value, type | types.FunctionType | types.ModuleType):
        return value.__name__  # Without its module, which is `__main__` or not by how a script is run.
    parts = value.__reduce_ex__(2)  # What a copy would be made from.
    return parts if isinstance(parts, str) else text([*parts[:3], *(list(rest or ()) for rest in parts[3:5])])
