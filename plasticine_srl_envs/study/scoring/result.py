"""A score, as a sentence, as tables and as files."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ...storage import files
from .. import pictures
from .readouts import READOUTS, VIEWS
from .rows import Estimate, Row
from .stored import CONTROLS

FILES = tuple(f"score.{suffix}" for suffix in ("json", "md", "tex", "png"))


def check_free(folder: Path, overwrite: bool) -> None:
    folder = folder.expanduser()
    if blocked := [path for path in (folder, *folder.parents) if path.is_file()]:
        raise FileExistsError(f"{blocked[0]} is a file; choose another --out.")
    if not overwrite and (taken := [name for name in FILES if (folder / name).exists()]):
        raise FileExistsError(f"{folder / taken[0]} exists; choose another --out, or add --overwrite.")


def cell(estimate: Estimate, digits: int, factor: float = 1.0) -> str:
    mean, low, high = (f"{factor * value:.{digits}f}" for value in estimate)
    return f"{mean} [{low}, {high}]"


def _plain(text: Any) -> str:
    """So that Markdown shows it as it is."""
    return re.sub(r"[\\`*_|<>&]|\[(?![-\d])", r"\\\g<0>", str(text))


def _markdown(table: pd.DataFrame) -> str:
    lines = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(_plain, line))} |" for line in lines)


def listed(names: Sequence[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]


def clauses(titles: Mapping[str, Sequence[str]]) -> str:
    """From whom an encoder "beats", "ties" and "loses to", the end of a sentence."""
    return "; ".join(f"{verb} {listed(names)}" for verb, names in titles.items() if names)


@dataclass(frozen=True, eq=False)
class Score:
    """What `score` gives. It prints as three tables and a verdict.

    Attributes:
        row: the encoder's own measurements.
        others: the stored rows, by the name that `score` takes for each.
    """

    task: str
    row: Row
    others: Mapping[str, Row]

    @property
    def control(self) -> float:
        """The mean progress on the test episodes."""
        return self.row.control.mean

    @property
    def control_interval(self) -> tuple[float, float]:
        return self.row.control[1:]

    @property
    def success(self) -> float:
        return float(self.row.success.mean())

    @property
    def standings(self) -> dict[str, list[str]]:
        """The names of the stored rows that it "beats", "ties" and "loses to", in control."""
        found: dict[str, list[str]] = {"beats": [], "ties": [], "loses to": []}
        for name, other in sorted(self.others.items(), key=lambda item: -item[1].progress.mean()):
            found[self.row.lead_over(other).verdict].append(name)
        return found

    @property
    def verdict(self) -> str:
        titles = {verb: [self.others[name].name for name in names] for verb, names in self.standings.items()}
        return f"In control on {self.task}, {self.row.name} {clauses(titles)}."

    def _ranked(self) -> list[tuple[str, Row, str]]:
        """Each row with its label and its kind, the best first."""
        rows = [(f"{self.row.name} (this run)", self.row, "own")]
        rows += [(row.name, row, "control" if name in CONTROLS else "method") for name, row in self.others.items()]
        return sorted(rows, key=lambda each: -each[1].progress.mean())

    def tables(self) -> dict[str, pd.DataFrame]:
        """Of text, by caption."""

        def table(columns: Callable[[Row], dict[str, Any]]) -> pd.DataFrame:
            return pd.DataFrame([{"Encoder": label, **columns(row)} for label, row, _ in self._ranked()])

        def control(row: Row) -> dict[str, Any]:
            return {
                "Progress": cell(row.control, 3),
                "Success, %": cell(Estimate.of(row.success), 0, 100),
                "Lead of this run": "" if row is self.row else cell(self.row.lead_over(row), 3),
                "Width": row.width,
                "ms a cloud": cell(row.milliseconds, 2),
            }

        def errors(titles: Mapping[str, str]) -> pd.DataFrame:
            return table(lambda row: {title: cell(row.errors[name], 1, 1000) for name, title in titles.items()})

        return {
            f"Control and cost on {self.task}, with 95% intervals (more progress is better)": table(control),
            "Read-outs: mean error on clean clouds, times 1,000 (less is better)": errors(READOUTS),
            "Robustness: mean error of the keypoints on each view, times 1,000 (less is better)": errors(VIEWS),
        }

    def __repr__(self) -> str:
        tables = [f"{caption}\n{table.to_string(index=False)}" for caption, table in self.tables().items()]
        return "\n\n".join([*tables, self.verdict])

    def save(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write score.json, score.md, score.tex and score.png."""
        check_free(folder := Path(folder).expanduser(), overwrite)
        as_json, as_markdown, as_latex, plot = (folder / name for name in FILES)
        tables = self.tables()
        pages = [f"{caption}\n\n{_markdown(table)}" for caption, table in tables.items()]
        files.write_bytes(as_markdown, "\n\n".join([_plain(self.verdict), *pages]).encode() + b"\n")
        floats = [
            table.to_latex(index=False, escape=True, caption=caption.replace("%", r"\%"))
            for caption, table in tables.items()
        ]
        files.write_bytes(as_latex, "\n".join(floats).encode())
        pictures.write_figure(plot, self._figure())
        summary = {"task": self.task, "control": self.control, "control_interval": self.control_interval}
        rows = {"row": self.row.record(), "others": {name: row.record() for name, row in self.others.items()}}
        files.write_json(as_json, files.header("score", summary | {"verdict": self.verdict} | self.standings | rows))

    def _figure(self) -> Figure:
        panels: dict[str, Callable[[Row], Estimate]] = {
            "Progress (more is better)": lambda row: row.control,
            "Success (more is better)": lambda row: Estimate.of(row.success),
            "Keypoint error, one camera (less is better)": lambda row: row.errors["camera"],
        }
        ranked = self._ranked()
        values = {title: [value(row) for _, row, _ in ranked] for title, value in panels.items()}
        title = f"{self.task}: means and 95% intervals. Controls are grey."
        return pictures.intervals(title, [(label, kind) for label, _, kind in ranked], values)
