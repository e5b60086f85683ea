"""A digest of code and data that is the same in every process, unlike that of a pickle."""

import functools
import hashlib
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = type(None), type(...), bool, int, float, complex, str, bytes, range


def fingerprint(value: Any) -> str:
    """Covers a function's code and all that it refers to, but a library's code only by its name."""
    return _digest(value, {}).hex()[:20]


def _digest(value: Any, seen: dict[int, tuple[Any, bytes]]) -> bytes:
    if type(value) in _PLAIN:
        return hashlib.sha256(value if type(value) is bytes else ascii(value).encode()).digest()
    if id(value) not in seen:
        seen[id(value)] = value, b"a cycle"  # Holding the value keeps its id from being reused.
        parts = b"".join(_digest(part, seen) for part in _parts(value, seen))
        seen[id(value)] = value, hashlib.sha256(parts).digest()
    return seen[id(value)][1]


def _parts(value: Any, seen: dict[int, tuple[Any, bytes]]) -> Iterator[Any]:
    kind = type(value)
    if kind in (list, tuple):
        yield from ("sequence", *value)
    elif kind is dict:
        named = all(type(key) is str for key in value)
        yield from ("dict", *(sorted(value.items()) if named else value.items()))
    elif kind in (set, frozenset):
        yield from ("set", *sorted(_digest(item, seen) for item in value))
    elif isinstance(value, np.generic) and type(value.item()) in _PLAIN:
        yield from (str(value.dtype), value.item())
    elif kind is np.ndarray:
        yield from (str(value.dtype), value.shape)
        yield value.tolist() if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, types.ModuleType):
        yield value.__name__
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, types.FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type):
        yield value.__qualname__
        if not _is_library(value.__module__):
            members = vars(value).items()
            yield value.__bases__
            yield {k: v for k, v in members if isinstance(v, types.FunctionType) or k[0] != "_"}
    elif hasattr(kind, "detach"):  # A tensor pickles with its address.
        yield from (str(value.dtype), value.detach().tolist())
    else:
        yield from _object_parts(value)


def _function_parts(function: types.FunctionType) -> Iterator[Any]:
    yield [cell.cell_contents for cell in function.__closure__ or () if cell != types.CellType()]
    if _is_library(function.__module__):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    names, scope = set(_names(function.__code__)), function.__globals__
    used = {name: scope[name] for name in names & scope.keys()}
    yield used
    for name in sorted(used):  # Such as `config.rate`, from a module of the user's own.
        if isinstance(used[name], types.ModuleType) and not _is_library(used[name].__name__):
            yield {key: item for key, item in vars(used[name]).items() if key in names}


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _object_parts(value: Any) -> Iterator[Any]:
    yield type(value)
    for wrapped in "py_func", "__wrapped__", "fget":
        if inner := getattr(value, "__dict__", {}).get(wrapped) or _slot(value, wrapped):
            yield inner
            return
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # A lock, a file or an executor counts by its type alone.
        return
    steps = [recipe] if isinstance(recipe, str) else recipe
    yield from (list(step) if isinstance(step, Iterator) else step for step in steps)


def _slot(value: Any, name: str) -> Any:
    return getattr(value, name) if hasattr(type(value), name) else None


@functools.cache
def _is_library(module: str | None) -> bool:
    package = (module or "__main__").partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = path.startswith(_LIBRARIES) and package != "__main__"
    return package == "fastrl" or package in sys.stdlib_module_names or installed
