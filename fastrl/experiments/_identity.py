"""Describes settings as JSON that is the same in every process, so that files can name them.

Numbers, text, lists and dicts stand for themselves. Any other object becomes its name and a digest
of the data that it holds. Code is not read: a function or a class counts by its name.
"""

import hashlib
import json
import re
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrl.envs.copying import is_faithful, may_lose_state, whole_state

_PLAIN = type(None), type(...), bool, int, float, complex, str, bytes, range
_DIGEST = re.compile(r' [0-9a-f]{20}(?=")')


def describe(value: Any) -> Any:
    """`value` as JSON can hold it. Describing the result again changes nothing."""
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value = value.item()
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return [describe(item) for item in value]
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: describe(item) for key, item in value.items()}
    return f"{getattr(value, '__name__', type(value).__name__)} {digest(value)}"


def key_of(value: Any) -> str:
    """Text that is the same for equal settings, before and after their time on disk."""
    return json.dumps(describe(value), sort_keys=True)


def names_only(key: str) -> str:
    """A result of `key_of` without its objects' digests, which an upgrade may change."""
    return _DIGEST.sub("", key)


def digest(value: Any) -> str:
    """Twenty hexadecimal digits for the data in `value`. Files' names depend on them."""
    return _hash(value, {}).hex()[:20]


def _hash(value: Any, seen: dict[int, tuple[Any, bytes]]) -> bytes:
    if type(value) in _PLAIN:
        return hashlib.sha256(value if type(value) is bytes else ascii(value).encode()).digest()
    if id(value) not in seen:
        seen[id(value)] = value, b"a cycle"  # Holding the value keeps its id from being reused.
        parts = b"".join(_hash(part, seen) for part in _parts(value, seen))
        seen[id(value)] = value, hashlib.sha256(parts).digest()
    return seen[id(value)][1]


def _parts(value: Any, seen: dict[int, tuple[Any, bytes]]) -> list[Any]:
    kind = type(value)
    if kind in (list, tuple):
        return ["sequence", *value]
    if kind is dict:
        named = all(type(key) is str for key in value)
        return ["dict", *(sorted(value.items()) if named else value.items())]
    if kind in (set, frozenset):
        return ["set", *sorted(_hash(item, seen) for item in value)]
    if isinstance(value, np.generic) and type(value.item()) in _PLAIN:
        return [str(value.dtype), value.item()]
    if kind is np.ndarray:
        entries = value.tolist() if value.dtype.hasobject else value.tobytes()
        return [str(value.dtype), value.shape, entries]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        return [_full_name(value)]
    if kind is types.FunctionType:
        closure = [c.cell_contents for c in value.__closure__ or () if c != types.CellType()]
        code = value.__code__ if value.__name__ == "<lambda>" else None
        extras = filter(None, [value.__defaults__, value.__kwdefaults__, code])
        return [closure, _full_name(value), *extras]
    if kind is types.CodeType:  # A lambda has no name, so its one expression stands for it.
        return [value.co_code, value.co_consts, value.co_names]
    if hasattr(kind, "detach") and hasattr(kind, "tolist"):  # A tensor pickles with its address.
        return [str(value.dtype), value.detach().tolist()]
    return [kind, *_state(value)]


def _full_name(code: Any) -> str:
    """Leaves out the module of a known library, which may move things between its files."""
    module = code.__module__
    return code.__qualname__ if is_faithful(module) else f"{module}.{code.__qualname__}"


def _state(value: Any) -> list[Any]:
    if function := getattr(value, "__dict__", {}).get("py_func"):  # Numba pickles a random id.
        return [function]
    try:
        whole = may_lose_state(type(value)) and whole_state(value)
        recipe = [whole] if whole else value.__reduce_ex__(4)
    except Exception:  # A lock, a file or an executor counts by its type alone.
        return []
    steps = [recipe] if isinstance(recipe, str) else recipe
    return [list(step) if isinstance(step, Iterator) else step for step in steps]
