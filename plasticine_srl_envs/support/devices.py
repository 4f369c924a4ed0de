"""Which device a name stands for."""

import re

import torch

CPU = torch.device("cpu")


def resolve(device: str | torch.device) -> torch.device:
    """From "cpu", "cuda", "cuda:N", or "auto", which takes a GPU where torch finds one."""
    name = str(device)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name in ("cpu", "cpu:0"):
        return CPU
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto', not {device!r}.")
    if not torch.cuda.is_available():
        raise ValueError(f"device='{name}' was asked for, but torch finds no CUDA device. Use device='cpu'.")
    if (index := int(match[1] or 0)) and index >= (count := torch.cuda.device_count()):
        raise ValueError(f"device='{name}' was asked for, but torch finds only {count}, counted from cuda:0.")
    return torch.device("cuda", index)
