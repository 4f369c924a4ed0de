"""Nested dicts of tensors and plain values, as safetensors. Nothing is pickled, so loading runs no code."""

import errno
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from ..support import limits
from . import files


def save(path: str | os.PathLike[str], kind: str, content: Mapping[str, Any]) -> None:
    """Tensors are stored under their dotted keys, and the rest as JSON in the header."""
    tensors: dict[str, torch.Tensor] = {}

    def pack(value: Any, key: str) -> Any:
        if isinstance(value, torch.Tensor):
            tensors[key] = value.detach().cpu().contiguous()
            return {"tensor": key}
        if isinstance(value, Mapping):
            return {name: pack(item, f"{key}.{name}".removeprefix(".")) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [pack(item, f"{key}.{index}") for index, item in enumerate(value)]
        return value

    packed = pack(content, "")
    packed["checksums"] = {key: _checksum(tensor) for key, tensor in tensors.items()}
    metadata = {"plasticine": json.dumps(files.header(kind, packed))}
    # Tied weights share memory, which safetensors refuses.
    first = {tensor.untyped_storage().data_ptr(): key for key, tensor in tensors.items()}
    tensors |= {key: tensor.clone() for key, tensor in tensors.items() if key not in first.values()}
    with files.replacing(Path(path)) as draft:
        draft.touch()
        usual = draft.stat().st_mode
        try:
            save_file(tensors, draft, metadata)
            draft.chmod(usual)  # Safetensors makes its files private, whatever the umask.
        except SafetensorError as error:
            raise OSError(errno.EIO, f"Writing failed ({error})", os.fspath(path)) from None


def _checksum(tensor: torch.Tensor) -> int:
    flat = tensor.as_strided([tensor.numel()], [1])  # One of a single element is contiguous at any stride.
    return zlib.crc32(flat.view(torch.uint8).numpy().data) if tensor.numel() else 0


def load(path: str | os.PathLike[str], kind: str, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    """What was saved, without the top-level keys in `skip`."""
    path = limits.file(Path(path).expanduser(), f"{kind} checkpoint")
    try:
        with safe_open(path, "pt") as file:

            def unpack(value: Any) -> Any:
                if isinstance(value, list):
                    return [unpack(item) for item in value]
                if not isinstance(value, dict):
                    return value
                if list(value) == ["tensor"] and isinstance(value["tensor"], str):
                    key = value["tensor"]
                    tensor = file.get_tensor(key).clone()  # A copy does not hold the file open.
                    if checksums and checksums.get(key) != _checksum(tensor):
                        raise ValueError(f"{path} is damaged: '{key}' is not as it was saved.")
                    return tensor
                return {name: unpack(item) for name, item in value.items()}

            content = files.read_header(path, kind, (file.metadata() or {}).get("plasticine", ""))
            checksums = content.pop("checksums", None)  # The first release wrote none.
            return {name: unpack(item) for name, item in content.items() if name not in skip}
    except SafetensorError as error:
        raise ValueError(f"{path} is truncated, damaged or not a safetensors checkpoint ({error}).") from None


def restore_optimizer(optimizer: torch.optim.Optimizer, saved: Mapping[str, Any]) -> None:
    """`load_state_dict`, for a state whose integer keys went through JSON."""
    optimizer.load_state_dict({**saved, "state": {int(key): value for key, value in saved["state"].items()}})


def weights_digest(module: torch.nn.Module) -> str:
    """The same on every device, and in float32 and float64."""
    return files.digest(b"".join(value.cpu().float().numpy().tobytes() for value in module.state_dict().values()))
