"""The user's own classes, by import path."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")


def path_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def absolute(path: str) -> str:
    """An import path that works from any folder, if it names a file."""
    return os.path.abspath(path) if path.rpartition(":")[0].endswith(".py") else path


def import_class(path: str, base: type[_T]) -> type[_T]:
    """From `package.module:Class` or `folder/file.py:Class`. The current folder is searched too."""
    module, _, name = path.rpartition(":")
    if not (module and name):
        raise ValueError(f"'{path}' is not an import path; write module:Class or file.py:Class.")
    folder, module = (Path(module).parent, Path(module).stem) if module.endswith(".py") else (Path(), module)
    if (entry := os.path.abspath(folder)) not in sys.path:
        sys.path.append(entry)
    try:
        found: Any = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import '{path}': {error}.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"'{path}' does not name a subclass of {base.__name__}.")
    return found


def already_imported(path: str, base: type[_T]) -> type[_T] | None:
    """The class, if finding it takes no import. That is as far as a name read from a file is trusted."""
    module, _, name = path.rpartition(":")
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    return found if isinstance(found, type) and issubclass(found, base) else None
