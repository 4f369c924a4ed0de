"""The user's own classes, by import path."""

import contextlib
import hashlib
import importlib
import os
import sys
from importlib import machinery, util
from pathlib import Path
from types import ModuleType

from . import sources

#: The folders that classes were imported from, and those of them that we added to `sys.path`.
_FOLDERS: set[str] = set()
_ADDED: set[str] = set()


def path_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def absolute(path: str) -> str:
    """An import path that works from any folder, if it names a file."""
    return os.path.abspath(path) if path.rpartition(":")[0].endswith(".py") else path


def import_class[T](path: str, base: type[T]) -> type[T]:
    """From `package.module:Class` or `folder/file.py:Class`, as its files are now. The current folder is searched."""
    where, _, name = path.rpartition(":")
    if not (where and name):
        raise ValueError(f"'{path}' is not an import path; write module:Class or file.py:Class.")
    try:
        found = getattr(_import(where), name, None)
        if isinstance(found, type) and sources.edited(found):
            _forget(found)
            found = getattr(_import(where), name, None)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import '{path}': {error}.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"'{path}' does not name a subclass of {base.__name__}.")
    sources.modules(found)  # Now, while its modules are the ones that their names stand for.
    return found


def _import(where: str) -> ModuleType:
    if not where.endswith(".py"):
        _turn_to(os.getcwd())
        return importlib.import_module(where)
    if not (file := Path(os.path.abspath(os.path.expanduser(where)))).is_file():
        raise ModuleNotFoundError(f"there is no file {file}")
    _turn_to(str(file.parent))
    name = _name_for(file)
    if name not in sys.modules:
        spec = util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        sys.modules[name] = module = util.module_from_spec(spec)
        sys.path.insert(0, str(file.parent))  # As for a script: its siblings come first.
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(file.parent))
    return sys.modules[name]


def _name_for(file: Path) -> str:
    """The file's own, unless that stands for another module."""
    if file.stem in sys.modules:
        other = getattr(sys.modules[file.stem], "__file__", None)
        is_free = bool(other) and Path(other or "").resolve() == file.resolve()
    else:
        spec = "." not in file.stem and util.find_spec(file.stem)
        origin = Path(spec.origin) if spec and spec.origin else file
        is_free = file.stem not in sys.stdlib_module_names and (origin == file or not sources.is_installed(origin))
    return file.stem if is_free else f"{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"


def _turn_to(folder: str) -> None:
    """Make a folder's modules the ones that their names stand for, in place of those of an earlier folder.

    Two encoders may each have an `encoder.py` and a `layers.py`. Classes that are imported already go on working.
    """
    if folder not in sys.path:
        _ADDED.add(folder)
        sys.path.append(folder)
    sys.path.sort(key=lambda entry: entry in _ADDED and entry != folder)
    _FOLDERS.add(folder)
    importlib.invalidate_caches()
    for name in [name for name in sys.modules if "." not in name and name != "__main__"]:
        module = getattr(sys.modules[name], "__dict__", {})
        place = next(iter(module.get("__path__") or ()), None) or module.get("__file__")
        is_earlier = isinstance(place, str) and os.path.dirname(place) != folder and os.path.dirname(place) in _FOLDERS
        if is_earlier and name != __name__.partition(".")[0] and machinery.PathFinder.find_spec(name, [folder]):
            for each in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[each]


def _forget(kind: type) -> None:
    """So that a class whose files were edited is imported anew."""
    for path in sources.edited(kind):
        with contextlib.suppress(OSError):  # Python's cache misses an edit in the same second that keeps the size.
            os.unlink(util.cache_from_source(str(path)))
    for name in sources.modules(kind).keys() - {"__main__"}:
        sys.modules.pop(name, None)


def loaded(path: str) -> type | None:
    """The class that some text names, if it is an import path and its module is imported."""
    where, _, name = path.rpartition(":")
    if where.endswith(".py"):
        where = _name_for(Path(os.path.abspath(os.path.expanduser(where))))
    found = sys.modules.get(where)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def already_imported[T](path: str, base: type[T]) -> type[T] | None:
    """The class, if finding it takes no import. That is as far as a name read from a file is trusted."""
    found = loaded(path)
    return found if found and issubclass(found, base) else None
