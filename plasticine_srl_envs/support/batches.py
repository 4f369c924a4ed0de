"""Frozen records whose fields each have a row for every env."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor


def field(*shape: int | str, **options: Any) -> Any:
    """Declares a tensor by its shape after the batch's axis. A name stands for a size that the world sets."""
    return dataclasses.field(metadata={"shape": shape}, **options)


class Batch:
    """The base of a frozen dataclass. A field is a tensor, a tuple with an object for each env, a `Batch` or None."""

    @classmethod
    @functools.cache
    def shapes(cls) -> dict[str, tuple[int | str, ...]]:
        return {each.name: each.metadata["shape"] for each in dataclasses.fields(cls) if each.metadata}  # type: ignore[arg-type]

    def present(self) -> dict[str, Any]:
        """The fields that are not None."""
        names = self.__dataclass_fields__  # type: ignore[attr-defined]
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    @property
    def batch(self) -> int:
        return next(iter(vars(self).values())).shape[0]

    def replace(self, **fields: Any) -> Self:
        return type(self)(**self.present() | fields)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """With a function applied to each of its own tensors."""
        return self.replace(**{k: function(value) for k, value in self.present().items() if isinstance(value, Tensor)})

    def to(self, device: torch.device) -> Self:
        return self._zip([self], lambda tensor: tensor.to(device), tuple)

    def detach(self) -> Self:
        return self.map(Tensor.detach)

    @classmethod
    def _zip(cls, parts: Sequence[Any], on_tensors: Callable[..., Tensor], on_tuples: Callable[..., Any]) -> Self:
        """Combine each field of several batches."""

        def combine(values: list[Any]) -> Any:
            if isinstance(values[0], Batch):
                return values[0]._zip(values, on_tensors, on_tuples)
            return on_tensors(*values) if isinstance(values[0], Tensor) else tuple(on_tuples(*values))

        return cls(**{name: combine([getattr(part, name) for part in parts]) for name in parts[0].present()})

    def __getitem__(self, index: Any) -> Self:
        """Some envs, by a number, a slice, a list or a mask. The result is always a batch."""
        rows = torch.arange(self.batch, device="cpu")[index].reshape(-1).tolist()
        return self._zip([self], lambda tensor: tensor[rows], lambda items: (items[row] for row in rows))

    def repeat(self, batch: int) -> Self:
        """From a batch of one, whose memory the envs then share. Repeating any batch once leaves it as it is."""
        if batch == 1:
            return self
        return self._zip([self], lambda tensor: tensor.expand(batch, *tensor.shape[1:]), lambda items: items * batch)

    @staticmethod
    def cat[B: Batch](parts: Sequence[B]) -> B:
        if len(parts) == 1:
            return parts[0]
        return parts[0]._zip(parts, lambda *each: torch.cat(each), lambda *each: (x for items in each for x in items))

    def where(self, mask: Tensor, other: Self) -> Self:
        """This batch's envs where `mask` (batch,) is true, and the other's elsewhere."""
        return self._zip(
            [self, other],
            lambda a, b: a if a is b else a.where(mask.view(-1, *[1] * (a.ndim - 1)), b),
            lambda a, b: (x if chosen else y for x, y, chosen in zip(a, b, mask.tolist(), strict=True)),
        )
