"""Clouds in tables of text. pandas reads the rows; this finds where they start, and which columns are x, y and z."""

import codecs
import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from ..support import limits

#: The table must start within this many lines.
_HEAD = 1000
_COLUMNS, _LINE, _CELLS = 256, 2**14, 32_000_000
_SEPARATORS = (";", "\t", "|", ",", " ")
#: Formats that put the coordinates first by convention.
_XYZ_FIRST = (".xyz", ".xyzn", ".xyzrgb", ".asc", ".pts")
_FIX = "name each column in a header, with x, y and z among them"
#: pandas 3.1 deprecates this option. Without it, earlier ones are off in the last digits.
_EXACT = {"float_precision": "round_trip"} if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1) else {}

_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
#: A spreadsheet's "#REF!" and a colour's "#ff8000" are values.
_COMMENT = re.compile(r"(?m)^ *(?:#(?![A-Z/0]+[!?]|N/A|[0-9a-fA-F]{6}[,;\t ])#*|//|%)(.*)")
_END_COMMENT = re.compile(r'(?m)[ \t]# [^",;\t\n]{0,200}$')
_PLACE = r"(?:p|pt|pos|position|points?|coords?|coordinates?|loc|location|vertex)"
_UNIT = r"[mcµu]?m|in|inch(?:es)?|ft|(?:milli|centi)?met(?:er|re)s?"
_AXIS = re.compile(
    rf"(?:{_PLACE}[ _.:-]?)?([xyz])(?:[ _.-]?{_PLACE})?(?: ?[(\[](.*)[)\]]|(?: in | ?/ ?|[ _])({_UNIT}))?"
)
#: Names that are plainly whole, and not one word of a longer name.
_WHOLE_NAME = re.compile(r".|n[xyz]|[rgb]f|rgba?|id|index|red|green|blue|alpha|intensity|label|time|.*[_ ].*")


@dataclass(frozen=True)
class _Head:
    """What comes before the rows. `start` is the index of their first line, and `count` what a count line says."""

    start: int
    separator: str
    names: list[str]
    count: int | None


def read_table(path: Path) -> np.ndarray:
    """The cloud (n, 3) in a table."""
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Numbers are ASCII in every other encoding, so a letter that is not UTF-8 does no harm.
    text = path.read_text("utf-16" if wide else "utf-8-sig", errors="replace").replace("−", "-").replace("\xa0", " ")
    if "\0" in text:
        raise ValueError("it is not text; save it as UTF-8.")
    if (length := text.count("\n")) > limits.CLOUD_POINTS + _HEAD:
        raise ValueError(f"it has {length:,} lines; the limit is {limits.CLOUD_POINTS:,} points.")
    lines = text.split("\n", _HEAD)
    limits.count("the length of a line", max(map(len, lines[:_HEAD])), _LINE, least=0)
    head = _head(lines[:_HEAD])
    table = _Table("\n".join(lines[head.start :]), head)
    points = table.points(table.axes(path.suffix.lower() in _XYZ_FIRST))
    if head.count not in (None, len(table.cells)):
        raise ValueError(f"its count line says {head.count:,} points, but it has {len(table.cells):,}.")
    limits.count("the number of points", len(points), limits.CLOUD_POINTS)
    return points


def _refuse(index: int, line: str, why: str) -> NoReturn:
    raise ValueError(f"line {index + 1} is {line!r:.80}; {why}.")


def _fields(line: str, separator: str) -> list[str]:
    if separator == " ":  # A unit stays with its name.
        line = re.sub(r" (?=[(\[])", "", " ".join(line.split()))
    return [field.strip(" \t'") for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _trimmed(fields: list[str]) -> list[str]:
    return fields[: max((index + 1 for index, field in enumerate(fields) if field), default=0)]


def _numbers(line: str, separator: str) -> int:
    return sum(bool(_NUMBER.fullmatch(field)) for field in _fields(_END_COMMENT.sub("", line), separator))


def _separator(line: str) -> str | None:
    """What parts the line into three numbers or more, if anything does."""
    return None if _COMMENT.match(line) else next((mark for mark in _SEPARATORS if _numbers(line, mark) >= 3), None)


def _names(line: str) -> list[str]:
    """The columns' names, if the line is a header with x, y and z."""
    comment = _COMMENT.match(line)
    line = re.sub(
        r"^\s*(columns?|fields|format)(\s*[:=]|\s+(?=[xyz]\b))", "", (comment[1] if comment else line).lower()
    )
    line = re.sub(r"points[:_]([012])", lambda match: "xyz"[int(match[1])], line)  # As ParaView names them.
    for separator in _SEPARATORS:
        names = _fields(line, separator)
        if {match[1] for match in map(_AXIS.fullmatch, names) if match} == set("xyz"):
            return names
    return []


def _head(lines: list[str]) -> _Head:
    start = next((index for index, line in enumerate(lines) if _separator(line)), None)
    # A title may have three numbers too, but it has words with them, and a header follows.
    for index in range(start or 0, len(lines)):
        if (mark := _separator(lines[index])) and _numbers(lines[index], mark) == len(_fields(lines[index], mark)):
            break
        if index < (start or 0) + 20 and _names(lines[index]) and not any(map(_names, lines[: start or 0])):
            start = next((later for later in range(index + 1, len(lines)) if _separator(lines[later])), None)
            break
    if start is None:
        raise ValueError(f"it has no line with three numbers{f' among its first {_HEAD:,}' * (len(lines) == _HEAD)}.")
    separator = _separator(lines[start]) or " "
    first = _trimmed(_fields(_END_COMMENT.sub("", lines[start]), separator))
    headers = [index for index in range(start) if _names(lines[index])]
    header = max(headers, key=lambda index: (not _COMMENT.match(lines[index]), index), default=-1)
    names, count = _names(lines[header]) if headers else [], None
    if len(names) != len(first):  # Otherwise a blank at the end is a column without a name.
        names = _trimmed(names)
    if names and _COMMENT.match(lines[header]) and len(names) > len(first):
        names = []  # A sentence, such as "x y z in metres".
    if names:
        _check_names(header, lines[header], names, separator)
    for index, line in enumerate(lines[:start]):
        if re.fullmatch(r"\s*\d+[\s,;]*", line) and count is None and (index > header or not names):
            count = int(line.strip().rstrip(",; \t"))
        elif names and index > header and not _COMMENT.match(line):
            if re.search(r"\d|#", line):  # A row of units or a rule has neither.
                _refuse(index, line, "each row needs a number for x, y and z")
            units = _fields(line, separator)
            if len({unit for unit, name in zip(units, names, strict=False) if _AXIS.fullmatch(name)} - {""}) > 1:
                _refuse(index, line, "each row needs a number for x, y and z, and all in one unit")
        elif not names:
            _check_title(index, line, separator, len(first))
    if not names and (labels := first[first[0] == "" :]) == [str(label) for label in range(len(labels))]:
        if not any(re.search(r"\d\.\d" if separator == "," else r"\d[.,]\d", line) for line in lines[start:]):
            _refuse(start, lines[start], f"it may be a point or the columns' numbers, so {_FIX}")
        start += 1  # pandas numbers the columns that have no name.
    return _Head(start, separator, names, count)


def _check_names(index: int, line: str, names: list[str], separator: str) -> None:
    axes = {column: match for column, name in enumerate(names) if (match := _AXIS.fullmatch(name))}
    if len(axes) > 3:
        _refuse(index, line, "it names x, y or z twice")
    if len({match[2] or match[3] for match in axes.values()} - {None}) > 1:
        _refuse(index, line, "x, y and z must be in one unit")
    before = [name for column, name in enumerate(names[: max(axes)]) if column not in axes]
    if separator == " " and len(before) > 1 and not all(map(_WHOLE_NAME.fullmatch, before)):
        _refuse(index, line, "a name may have a space in it, so join its words with _ or separate columns with commas")


def _check_title(index: int, line: str, separator: str, width: int) -> None:
    """Refuse a line above a table without names, unless it is safe to skip."""
    comment = _COMMENT.match(line)
    words = re.findall(r"[a-z]+", line.lower())
    axes = "".join(word for word in words if re.fullmatch(r"[a-z]?[xz]|[npv]?y|[xyz]{3}|pos[xyz]|[xyz]pos", word))
    unknown = len(set(axes) & set("xyz")) > 1 and not axes.startswith("xyz")
    unknown |= len({"width", "height", "depth", "east", "north", "up", "easting", "northing"} & set(words)) > 1
    fields = [field for field in _fields(comment[1] if comment else line, separator) if field]
    if comment:
        unknown |= separator != " " and len(fields) == width and all(map(str.isidentifier, fields))
    else:
        unknown |= len(fields) == width or (separator != " " and len(fields) >= 3)
        if fields and (_NUMBER.fullmatch(fields[0]) or 2 * _numbers(line, separator) > len(fields)):
            _refuse(index, line, "each row needs a number for x, y and z")
    if unknown:
        _refuse(index, line, f"it is neither a point nor a header that is understood, so {_FIX}")


def _check_joined(body: str, head: _Head) -> None:
    """Files that were joined keep their headers as comments, and their columns may differ."""
    comments = {match[0][:_LINE] for match in _COMMENT.finditer(body) if {"x", "y", "z"} <= set(match[1].lower())}
    for comment in sorted(comments)[:_HEAD]:
        if (names := _trimmed(_names(comment))) and names != (_trimmed(head.names) or ["x", "y", "z"]):
            raise ValueError(f"a second header, {comment!r:.60}, names other columns; keep one table in a file.")


class _Table:
    """The rows. `cells` has those that are not blank, each under the index of its line in the body."""

    def __init__(self, body: str, head: _Head) -> None:
        if any(mark in body for mark in "#/%"):
            _check_joined(body, head)
            body = _END_COMMENT.sub("", _COMMENT.sub("", body))
        self.body, self.head = body, head
        sample = [_fields(line, head.separator) for line in body.split("\n", 100)[:100] if line.strip()] or [[]]
        self.width = max(len(head.names), len(_trimmed(sample[0])))
        widest = limits.count("the number of columns", max(map(len, sample)), _COLUMNS)
        if widest < len(head.names):
            raise ValueError(f"its header has {len(head.names)} names for {widest} columns; {_FIX}.")
        limits.count("the number of cells", widest * body.count("\n"), _CELLS, least=0)
        commas = [field for row in sample for field in row if "," in field and _NUMBER.fullmatch(field)]
        if commas and head.separator != ";" and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", each) for each in commas):
            raise ValueError(f"the comma in {commas[0]} may mark decimals or thousands; write decimal points.")
        self.decimal = "," if commas else "."
        cells = self._parse(widest + 1)  # The spare column shows a row that is too long.
        self.cells = cells[cells.notna().any(axis=1)]
        self._refuse_rows(self.cells.iloc[:, self.width :].notna().any(axis=1), f"it has over {self.width} fields")
        if re.match(r"(?i)\W*((grand )?totals?|sum|mean|average)\b", body.rstrip("\n,; \t").rpartition("\n")[2]):
            self._refuse_rows(self.cells.index == self.cells.index[-1], "remove this summary, which is no point")

    def _parse(self, columns: int) -> pd.DataFrame:
        try:
            return pd.read_csv(
                io.BytesIO(self.body.encode()),
                sep=r"\s+" if self.head.separator == " " else self.head.separator,
                decimal=self.decimal,
                names=range(columns),
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
                **_EXACT,
            )
        except pd.errors.ParserError as error:
            if line := re.search(r"in line (\d+)", str(error)):
                self._refuse_row(int(line[1]) - 1, f"it has over {self.width} fields")
            raise

    def _refuse_row(self, row: int, why: str) -> NoReturn:
        _refuse(self.head.start + row, self.body.split("\n", row + 1)[row], why)

    def _refuse_rows(self, wrong: pd.Series | np.ndarray, why: str) -> None:
        if wrong.any():
            self._refuse_row(int(self.cells.index[np.argmax(wrong)]), why)

    def _column(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Its numbers (n,), with NaN for anything else, and which cells (n,) are words."""
        cells = self.cells[column]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(float), np.zeros(len(cells), bool)
        text = cells.fillna("").astype(str).str.strip(" \t'").str.lower()
        if self.decimal == ",":  # Swapped, so that a point among commas is no number.
            text = text.str.translate(str.maketrans(",.", ".,"))
        numeric = pd.to_numeric(text, errors="coerce").notna()
        words = ~numeric & ~text.isin(["", "nan", "-nan", "na"])
        return text.where(numeric, "nan").to_numpy(object).astype(float), words.to_numpy(bool)

    def axes(self, xyz_first: bool) -> list[int]:
        """The columns of x, y and z."""
        names = self.head.names
        if self.head.separator == " " or len(names) != self.width:
            # Nothing then marks a missing value, and the later ones would slide into its place.
            self._refuse_rows(self.cells[self.width - 1].isna(), f"it has fewer than {self.width} fields")
        named = {match[1]: column for column, match in enumerate(map(_AXIS.fullmatch, names)) if match}
        if len(names) == self.width:
            return [named[axis] for axis in "xyz"]
        if names and len(names) + 1 == self.width and _counts_rows(self._column(0)[0]):
            return [named[axis] + 1 for axis in "xyz"]  # R and pandas leave the index without a name.
        if names and named != {"x": 0, "y": 1, "z": 2}:
            raise ValueError(f"its header has {len(names)} names for {self.width} columns; {_FIX}.")
        return [0, 1, 2] if self.width == 3 else self._unnamed_axes(xyz_first)

    def _unnamed_axes(self, xyz_first: bool) -> list[int]:
        """The first three columns of numbers after any index, if the values bear out that they are the coordinates."""
        columns = {column: self._column(column)[0] for column in range(self.width)}
        columns = {column: values for column, values in columns.items() if not np.isnan(values).all()}
        if len(columns) > 3 and _counts_rows(columns[min(columns)]):
            del columns[min(columns)]
        values = np.array(list(columns.values()))
        if len(columns) == 3 and max(columns) - min(columns) == 2:
            return list(columns)
        if len(columns) >= 3 and not _whole(values[0]) and not _attributes(values[:3]):
            # Three long rows are more likely a cloud that was saved transposed.
            known = len(columns) == 3 or _attributes(values[3:]) or (xyz_first and values.shape[1] > 3)
            if known and (len(columns) > 3 or self.head.separator == "\t"):
                return list(columns)[:3]
        raise ValueError(f"it is unclear which of its {self.width} columns are the coordinates; {_FIX}.")

    def points(self, axes: list[int]) -> np.ndarray:
        """The cloud (n, 3), without the holes, which are rows that lack all three coordinates."""
        values, words = (np.stack(part, axis=1) for part in zip(*map(self._column, axes), strict=True))
        holes = np.isnan(values).all(axis=1) & ~words.any(axis=1)
        wrong = ~np.isfinite(values).all(axis=1) & ~holes
        self._refuse_rows(wrong, f"each row needs a number for x, y and z, with {self.decimal!r} before its decimals")
        return values[~holes]


def _whole(values: np.ndarray, within: float = 0) -> bool:
    return not (np.abs(values - values.round()) > within).any()


def _counts_rows(values: np.ndarray) -> bool:
    """Whether a column (n,) is an index, perhaps of a table that was filtered or shuffled."""
    ordered = np.diff(np.sort(values))
    return len(values) > 1 and _whole(values) and bool((ordered >= 1).all() and np.median(ordered) <= 2)


def _attributes(columns: np.ndarray) -> bool:
    """Whether columns (k, n) are all unit normals, colours out of 255, whole numbers or constants."""
    if not len(columns):
        return True
    if len(columns) >= 3:
        lengths = np.linalg.norm(columns[:3], axis=0)
        normals = not ((np.abs(lengths - 1) > 0.01) & (lengths > 0)).any()
        colours = not ((columns[:3] < 0) | (columns[:3] > 1)).any() and _whole(columns[:3] * 255, within=0.02)
        if normals or colours:
            return _attributes(columns[3:])
    constant = columns.shape[1] > 1 and bool((columns[0] == columns[0, 0]).all())
    return (_whole(columns[0]) or constant) and _attributes(columns[1:])
