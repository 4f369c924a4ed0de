"""Numbers of a task file that are drawn for each episode: `0.3..0.7`, `$name` and `$name + -0.1..0.1`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .sections import suggestion

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_FORM = re.compile(rf"(?:\$(\w+)\s*(?:$|\+\s*(?=.)))?(?:({_NUMBER})(?:\s*\.\.(?!\.)\s*({_NUMBER}))?)?")
#: Where a number may vary. The rest is compiled into kernels, or sets the shapes of spaces.
_MAY_VARY = re.compile(
    r"(draws|material(?!\.density)|floor_friction|target(?!\.actions\.\d+\.steps))(\..*)?"
    r"|bodies\..*(?<!\.share)"
    r"|tools\.(?!.*\.fingers\.).*\.(position\.\d|quaternion\.\d|friction)"
)


@dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, plus the named draw `base` if it has one. `index` counts a file's ranges."""

    index: int
    key: str
    low: float
    high: float
    base: "Range | None" = None
    whole: bool = False

    def at(self, fractions: np.ndarray) -> float:
        value = self.low + float(fractions[self.index]) * (self.high - self.low)
        return int(value) if self.whole else value + (self.base.at(fractions) if self.base else 0)


class Ranges:
    """A variant's document, with the ranges in it."""

    def __init__(self, document: dict[str, Any]) -> None:
        self.all: list[Range] = []
        self._named: dict[str, Range] = {}
        if not isinstance(draws := document.get("draws", {}), dict):
            raise ValueError("draws: must be 'name: low..high' entries")
        for name, text in draws.items():
            self._named[name] = self._range(f"draws.{name}", str(text))
        self._tree = {key: self._parse(value, key) for key, value in document.items() if key != "draws"}

    def _parse(self, value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [self._parse(item, f"{key}.{index}") for index, item in enumerate(value)]
        if isinstance(value, dict):
            parsed = {
                name: item if name == "file" else self._parse(item, f"{key}.{name}") for name, item in value.items()
            }
            if "warp" in value and not isinstance(value["warp"], dict) and "warp_seed" not in value:
                self.all.append(Range(len(self.all), f"{key}.warp_seed", 0, 2**31, whole=True))
                parsed["warp_seed"] = self.all[-1]
            return parsed
        return self._range(key, value) if isinstance(value, str) and (".." in value or "$" in value) else value

    def _range(self, key: str, text: str) -> Range:
        if not (text.strip() and (match := _FORM.fullmatch(text.strip().lower()))):
            raise ValueError(f"{key}: {text!r:.40} is no range; write 0.3..0.7, $name, or $name + -0.1..0.1")
        if not _MAY_VARY.fullmatch(key):
            raise ValueError(f"{key}: cannot vary. Bodies, the target, materials, friction and a tool's place can")
        name, low, high = match[1], float(match[2] or 0), float(match[3] or match[2] or 0)
        if name and name not in self._named:
            advice = suggestion(name, self._named) if self._named else f"add draws: {{{name}: low..high}}"
            raise ValueError(f"{key}: there is no draw named '{name}'; {advice}")
        if low > high:
            raise ValueError(f"{key}: the range {text} runs downward; swap its ends")
        self.all.append(Range(len(self.all), key, low, high, self._named.get(name)))
        return self.all[-1]

    def under(self, key: str) -> Iterator[Range]:
        return (each for each in self.all if each.key == key or each.key.startswith(f"{key}."))

    def at(self, fractions: np.ndarray | float) -> dict[str, Any]:
        """The document with each range at a fraction of its way, from 0 to 1."""
        each = np.broadcast_to(fractions, len(self.all))

        def resolve(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: resolve(item) for key, item in value.items()}
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return value.at(each) if isinstance(value, Range) else value

        return resolve(self._tree)
