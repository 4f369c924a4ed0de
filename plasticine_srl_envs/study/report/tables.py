"""Rows of findings as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...storage import files
from .findings import Row, Spread


def _cells(row: Row) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, Spread):
            yield from {
                name: value.mean,
                f"{name}_deviation": value.deviation,
                f"{name}_seeds": len(value.values),
            }.items()
        elif isinstance(value, str):
            yield name, files.as_text_cell(value)
        else:
            yield name, value


def write_csv(path: Path, rows: Iterable[Row]) -> None:
    flat, text = [dict(_cells(row)) for row in rows], io.StringIO()
    writer = csv.DictWriter(text, list(flat[0]) if flat else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    files.write_bytes(path, text.getvalue().encode())
