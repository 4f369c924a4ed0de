"""Which of the user's source a class depends on, as far as can be known without running it."""

import ast
import contextlib
import dataclasses
import enum
import functools
import hashlib
import numbers
import os
import site
import sys
import sysconfig
import types
import weakref
from collections.abc import Iterator
from importlib import machinery, util
from pathlib import Path
from typing import Any

#: Their source is never followed. A run's record has the versions of those that matter.
_KNOWN = frozenset({"plasticine_srl_envs", "gymnasium", "numpy", "scipy", "stable_baselines3", "taichi", "torch"})
#: Each class's modules with their files and digests, as first seen: a later edit does not change the class.
_SEEN: "weakref.WeakKeyDictionary[type, dict[str, tuple[Path, str]]]" = weakref.WeakKeyDictionary()


def of(kind: type) -> dict[str, str]:
    """Digests by name: of the modules of a class and of its bases, and of the user's modules that those import."""
    found = {name: digest for name, (_, digest) in modules(kind).items()}
    for base in kind.__mro__:
        if _is_typed_in(base):
            found[base.__qualname__] = _digest(describe(base).encode())
    return found


def modules(kind: type) -> dict[str, tuple[Path, str]]:
    if kind not in _SEEN:
        _SEEN[kind] = _follow(kind)
    return _SEEN[kind]


def edited(kind: type) -> list[Path]:
    """Its files that have changed since it was first seen."""
    return [path for path, digest in modules(kind).values() if path.exists() and _digest(path.read_bytes()) != digest]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _file(module: object) -> Path | None:
    name = getattr(module, "__dict__", {}).get("__file__")
    return Path(name) if isinstance(name, str) and os.path.isfile(name) else None


def _is_foreign(name: str) -> bool:
    return name.partition(".")[0] in _KNOWN or name in sys.builtin_module_names


def _is_typed_in(thing: Any) -> bool:
    """Whether it has no file, as in a notebook."""
    name = thing.__module__ or ""
    return not (_is_foreign(name) or name in sys.stdlib_module_names or _file(sys.modules.get(name)))


@functools.cache
def _libraries() -> tuple[Path, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    return tuple(Path(folder).resolve() for folder in (*folders, *site.getsitepackages(), site.getusersitepackages()))


def is_installed(path: Path) -> bool:
    return any(map(path.resolve().is_relative_to, _libraries()))


def _follow(kind: type) -> dict[str, tuple[Path, str]]:
    package, found = kind.__module__.partition(".")[0], dict[str, tuple[Path, str]]()
    pending = [base.__module__ for base in kind.__mro__]
    for base in filter(_is_typed_in, kind.__mro__):
        pending += [name for value in _reached(base) if (name := _module_of(value))]
    own = _file(sys.modules.get(kind.__module__))
    search, tried = [*([str(own.parent)] if own and "." not in kind.__module__ else []), *sys.path], set[str]()
    for name in pending:
        if name in tried or _is_foreign(name):
            continue
        tried.add(name)
        # Of installed packages, only the class's own is the user's.
        if (path := _locate(name, search)) and (name.partition(".")[0] == package or not is_installed(path)):
            found[name] = path, _digest(content := path.read_bytes())
            pending += _imports(name, path, content)
    return dict(sorted(found.items()))


def _locate(name: str, search: list[str]) -> Path | None:
    """A module's file, without importing it."""
    if name in sys.modules:
        return _file(sys.modules[name])
    origin, (top, *rest) = None, name.split(".")
    if top in sys.modules:
        search = list(vars(sys.modules[top]).get("__path__", ()))
    for part in rest if top in sys.modules else [top, *rest]:
        if not (spec := machinery.PathFinder.find_spec(part, search)):
            return None
        places = spec.submodule_search_locations
        origin, search = spec.origin, list(getattr(places, "_path", places) or ())
    return Path(origin) if origin else None


def _imports(name: str, path: Path, content: bytes) -> Iterator[str]:
    """All that a module may import, also inside its functions. Names that are not modules do no harm."""
    is_package, parent = path.stem == "__init__", name.rpartition(".")[0]
    yield from filter(None, [parent])
    with contextlib.suppress(SyntaxError, ValueError):  # It may be compiled.
        for node in ast.walk(ast.parse(content)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with contextlib.suppress(ImportError):
                    base = util.resolve_name("." * node.level + (node.module or ""), name if is_package else parent)
                    yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
                yield from (a.value for a in node.args[:1] if isinstance(a, ast.Constant) and isinstance(a.value, str))
    # What it imported by a computed name. A package's or a script's variables depend on what else has run.
    if name in sys.modules and not is_package and name != "__main__":
        yield from filter(None, map(_module_of, list(vars(sys.modules[name]).values())))


def _module_of(value: object) -> str | None:
    if isinstance(value, types.ModuleType):
        return value.__name__
    return value.__module__ if isinstance(value, type | types.FunctionType) else None


def _reached(start: Any) -> list[Any]:
    """A class or function that has no file, and the values that its code names, and theirs."""
    found = [start]
    for thing in found:
        named: list[Any] = []
        if isinstance(thing, type) and (thing is start or _is_typed_in(thing)):
            named = [*thing.__bases__, *(v for k, v in vars(thing).items() if k[0] != "_" or _is_code(v))]
        elif isinstance(thing, types.FunctionType) and (thing is start or _is_typed_in(thing)):
            names = [name for code in _codes(thing.__code__) for name in code.co_names]
            named = [thing.__code__, thing.__defaults__, thing.__kwdefaults__, getattr(thing, "__wrapped__", None)]
            named += [thing.__globals__[name] for name in names if name in thing.__globals__]
            with contextlib.suppress(ValueError):
                named += [cell.cell_contents for cell in thing.__closure__ or ()]
        elif isinstance(thing, types.FunctionType):
            named = [getattr(thing, "__wrapped__", None)]
        elif isinstance(thing, staticmethod | classmethod | property):
            named = [thing.fget if isinstance(thing, property) else thing.__func__]
        found += [value for value in named if not (_is_code(value) and any(value is each for each in found))]
    return found


def _is_code(value: object) -> bool:
    return isinstance(value, type | types.FunctionType | staticmethod | classmethod | property)


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def describe(value: Any) -> str:
    """A value as text that is the same in every process. A class or function that has no name to look up is
    described by its code."""
    is_anonymous = isinstance(value, types.FunctionType) and "<" in value.__qualname__
    if is_anonymous or (isinstance(value, type | types.FunctionType) and _is_typed_in(value)):
        return " ".join(map(_shallow, _reached(value)))
    return _shallow(value)


def _shallow(value: Any) -> str:
    if value is None or isinstance(value, str | bytes | numbers.Number | enum.Enum | Path):
        return repr(value)
    if isinstance(value, types.CodeType):
        return _shallow([value.co_code, value.co_names, value.co_consts])
    if isinstance(value, functools.partial):
        return _shallow([value.func, value.args, value.keywords])
    if isinstance(value, types.SimpleNamespace) or (dataclasses.is_dataclass(value) and not isinstance(value, type)):
        return _shallow(getattr(value, "__dict__", None))
    if isinstance(value, dict):
        return _shallow(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(_shallow, value))
        return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
    return str(getattr(value, "__name__", type(value).__name__))
