"""One encoder's measurements, and their intervals."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

_DRAWS = 2000


class Estimate(NamedTuple):
    """A mean, and its 95% interval."""

    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str:
        """If it is one encoder's lead over another."""
        return "beats" if self.low > 0 else "loses to" if self.high < 0 else "ties"

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """By a bootstrap over each axis, such as (seeds, episodes). Its draws depend on the shape alone."""
        rng, values = np.random.default_rng(0), np.atleast_2d(values).astype(float)
        rows, columns = (rng.multinomial(size, np.full(size, 1 / size), _DRAWS) for size in values.shape)
        means = ((rows @ values) * columns).sum(1) / values.size
        return cls(float(values.mean()), *np.quantile(means, [0.025, 0.975]).tolist())


@dataclass(frozen=True, eq=False)
class Row:
    """
    Attributes:
        progress, success: of each seed's student on each test episode (seeds, episodes).
        errors: of the read-outs, and of the keypoints' on each view.
        milliseconds: to encode one cloud.
    """

    name: str
    width: int
    progress: np.ndarray
    success: np.ndarray
    errors: Mapping[str, Estimate]
    milliseconds: Estimate

    @property
    def control(self) -> Estimate:
        return Estimate.of(self.progress)

    def lead_over(self, other: "Row") -> Estimate:
        """In progress, paired by seed and episode."""
        return Estimate.of(self.progress - other.progress)

    def record(self) -> dict[str, Any]:
        arrays = {"progress": self.progress.round(4).tolist(), "success": self.success.astype(int).tolist()}
        return dataclasses.asdict(self) | arrays

    @classmethod
    def read(cls, record: Mapping[str, Any]) -> Self:
        errors = {name: Estimate(*values) for name, values in record["errors"].items()}
        arrays = np.array(record["progress"]), np.array(record["success"], bool)
        return cls(record["name"], record["width"], *arrays, errors, Estimate(*record["milliseconds"]))
