"""What the parts of a task file share: their base classes, and errors that name the key and what to do."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __eq__(self, other: object) -> bool:
        """By its fields. Pydantic would first compare the cached properties too, and fail on their arrays."""
        return isinstance(other, Model) and type(self) is type(other) and self.model_dump() == other.model_dump()


class Section(Model):
    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        return check_keys(value, keys_of(cls))


def keys_of(kind: type[BaseModel]) -> list[str]:
    """Those that a file may give. The rest of its fields are worked out."""
    return [name for name, field in kind.model_fields.items() if field.repr]


def beside_task_file(path: Path, info: ValidationInfo) -> Path:
    """Paths in a task file are relative to it."""
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, 1)
    return f"did you mean '{close[0]}'?" if close else f"use one of {', '.join(choices)}"


def by_shape(shapes: Mapping[str, type[BaseModel]], others: Iterable[str] = ()) -> BeforeValidator:
    """Build the class that the key `shape` names. `others` are further keys that may stand beside its own."""

    def build(value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, BaseModel):
            return value
        if not isinstance(value, dict) or "shape" not in value:
            raise ValueError(f"needs a 'shape' and its sizes; the shapes are {', '.join(shapes)}")
        fields = dict(value)
        name = str(fields.pop("shape")).lower().replace("_", "").replace(" ", "")
        if name not in shapes:
            raise ValueError(f"unknown shape '{value['shape']}'; {suggestion(name, shapes)}")
        if not (info.context or {}).get("is_stored"):  # A dataset has what was worked out too.
            check_keys(fields, [*keys_of(shapes[name]), *others])
        return shapes[name].model_validate(fields, context=info.context)

    return BeforeValidator(build)


def check_keys(given: Any, known: Iterable[str]) -> Any:
    known = list(known)
    for key in given if isinstance(given, dict) else ():
        if key not in known:
            raise ValueError(f"unknown key '{key}'; {suggestion(key, known)}")
    return given


def explain(error: ValidationError) -> str:
    """The first fault, as one line: the key, and what to do."""
    fault = error.errors()[0]
    keys = [str(key) for index, key in enumerate(fault["loc"]) if key != "tool" or index < 2]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "missing":
        message = "has too few values" if isinstance(fault["loc"][-1], int) else "is missing; add it"
        keys = keys[:-1] if isinstance(fault["loc"][-1], int) else keys
    elif fault["type"] in ("dict_type", "model_type"):
        message = "must be 'name: value' entries, not a list or a single value"
    elif fault["type"] == "tuple_type":
        message = "must be a list in brackets, such as [0.5, 0.1, 0.5]"
    elif fault["type"] != "value_error" and isinstance(fault["input"], str | int | float):
        message += f", not {fault['input']!r:.40}"
    return ": ".join(filter(None, [".".join(keys), message]))


def within(key: str, kind: Any, fields: Any, context: Any = None) -> Any:
    """Validate a part of a file that stands under `key`."""
    try:
        return kind.model_validate(fields, context=context)
    except ValidationError as error:
        raise ValueError(f"{key}: {explain(error)}") from None
