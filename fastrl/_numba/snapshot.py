"""Copies a user's function with its helpers and all that they read, and notices later changes.

Numba takes each global or enclosing variable as a constant. So fastrl compiles a self-contained
copy of the function, and leaves the user's own as it was. The copy is also what a pickle holds.
"""

import dis
import itertools
import sys
import zlib
from collections.abc import Callable
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target

from fastrl._numba.params import require_plain

# Numba compiles an array of up to this many bytes into the code, and reads a larger one in place.
LARGEST_COPIED = 10**6

# Numba has its own version of whatever it supports in these, so there is nothing in them to copy.
_LIBRARIES = {"cmath", "fastrl", "math", "numba", "numpy", "operator", "pandas", "random", "scipy"}
_EDITABLE = np.ndarray, np.void, tuple
_MISSING = object()

Path = tuple[str, ...]  # The attributes that follow a name: ("b", "c") in a.b.c.


class _Read(NamedTuple):
    """A variable that a function reads, and what it held when the snapshot was taken."""

    name: str
    get: Callable[[], Any]
    value: Any
    contents: Any
    editable: bool  # Whether it can change in place.


class Snapshot:
    """A function as it is now.

    Args:
        function: A plain Python function.
        exact: Whether a change inside a large array counts too. Seeing one takes a checksum.
        wrap: Applied to the copy of the function, and to that of each helper.

    Attributes:
        function: The copy. That of an @njit helper has the decorator's arguments in `njit`.
        key: Equal for any two snapshots that compile to the same code.
        self_contained: Whether the function reads only its arguments, builtins and libraries.
        has_large_arrays: Whether the copy refers to any array above LARGEST_COPIED.
    """

    def __init__(
        self, function: Any, *, exact: bool = False, wrap: Callable[[Any], Any] = lambda f: f
    ) -> None:
        self._exact, self._wrap = exact, wrap
        self._copies: dict[Any, Any] = {}
        self._key: list[Any] = []
        self._reads: list[_Read] = []
        self.self_contained, self.has_large_arrays = True, False
        self.function = self._copy_function(function)
        self.key = tuple(self._key)

    def change(self) -> str | None:
        """The first variable to have changed, in words, or None."""
        for name, get, value, contents, editable in self._reads:
            if (editable or get() is not value) and self._contents(get()) != contents:
                return name
        return None

    def _copy_function(self, original: Any) -> Any:
        if original in self._copies:  # It calls itself, or two functions share it.
            self._key.append(list(self._copies).index(original))
            return self._copies[original]
        plain = getattr(original, "py_func", original)
        code, scope = plain.__code__, dict[str, Any]()
        cells = {name: CellType() for name in code.co_freevars}
        copy: Any = FunctionType(code, scope, plain.__name__, None, tuple(cells.values()))
        # Numba cannot link a recursive call in a module that has not been imported.
        copy.__module__ = plain.__module__ if plain.__module__ in sys.modules else "__main__"
        copy.njit = _njit_arguments(original)
        self._key += code, repr(copy.njit)
        follow = partial(self._follow, plain)

        if defaults := plain.__defaults__:
            names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
            getters = (partial(defaults.__getitem__, i) for i in range(len(defaults)))
            copy.__defaults__ = tuple(map(follow, names, getters, itertools.repeat({()})))
        if keywords := plain.__kwdefaults__:
            copy.__kwdefaults__ = {n: follow(n, partial(keywords.get, n), {()}) for n in keywords}
        for part in "__code__", "__defaults__", "__kwdefaults__":  # IPython's autoreload sets them.
            if value := getattr(plain, part):
                name, get = f"`{plain.__name__}.{part}`", partial(getattr, plain, part)
                self._reads.append(_Read(name, get, value, self._contents(value), False))
        self._copies[original] = wrapped = self._wrap(copy)

        for name, paths in _names_read(code, "LOAD_GLOBAL").items():
            value = follow(name, partial(plain.__globals__.get, name, _MISSING), paths)
            if value is not _MISSING:  # A builtin is missing, until a global hides it.
                scope[name] = value
        enclosing = _names_read(code, "LOAD_DEREF")
        for name, cell in zip(cells, plain.__closure__ or (), strict=True):
            value = follow(name, partial(_cell_contents, cell), enclosing.get(name, set()))
            if value is not _MISSING:
                cells[name].cell_contents = value
        return wrapped

    def _follow(self, reader: Any, name: str, get: Callable[[], Any], paths: set[Path]) -> Any:
        """Note that `reader` reads a variable, and return a copy of its value."""
        value, label = get(), f"`{name}`, which {reader.__name__} reads,"
        is_module, editable = isinstance(value, ModuleType), isinstance(value, _EDITABLE)
        if is_module and _is_library(value.__name__):
            return self._copy(value)
        require_plain(f"{reader.__name__}: `{name}`", value)
        self._reads.append(_Read(label, get, value, self._contents(value), editable))
        self.self_contained &= value is _MISSING
        if not is_module:
            return self._copy(value)

        # A module of the user's gets a stand-in, under a name that pickle will not find.
        module = ModuleType(f"<{value.__name__.strip('<>')}>")
        if () in paths:  # The module is used whole, so any name in the code may be its attribute.
            paths = paths | {(each,) for each in reader.__code__.co_names}
        for attribute in sorted({path[0] for path in paths if path and hasattr(value, path[0])}):
            get = partial(getattr, value, attribute, _MISSING)
            rest = {path[1:] for path in paths if path[:1] == (attribute,)}
            self._key.append(attribute)
            setattr(module, attribute, self._follow(reader, f"{name}.{attribute}", get, rest))
        return module

    def _copy(self, value: Any) -> Any:
        if _is_helper(value):
            return self._copy_function(value)
        if isinstance(value, tuple):
            self._key.append((type(value), len(value)))
            return getattr(value, "_make", tuple)(map(self._copy, value))
        self._key.append(self._contents(value))
        if not isinstance(value, np.ndarray | np.void):
            return value
        self.has_large_arrays |= value.nbytes > LARGEST_COPIED
        return value if value.nbytes > LARGEST_COPIED else value.copy()

    def _contents(self, value: Any) -> Any:
        """Something hashable that differs if `value` does. Data counts by value, the rest by id."""
        if isinstance(value, np.ndarray | np.generic):
            if value.nbytes <= LARGEST_COPIED:
                return type(value), value.dtype, value.shape, value.tobytes()
            checksum = self._exact and zlib.crc32(np.ascontiguousarray(value).view(np.uint8).data)
            return value.dtype, value.shape, value.strides, np.asarray(value).ctypes.data, checksum
        if isinstance(value, tuple):
            return type(value), *map(self._contents, value)
        if isinstance(value, int | float | complex | str | bytes):
            return type(value), repr(value)  # Unlike ==, this tells 0.0 from -0.0 and matches NaN.
        return value if isinstance(value, CodeType) else id(value)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _is_helper(value: Any) -> bool:
    """Whether it is a function to compile, and not one that Numba has been taught by `@overload`.

    An @njit function counts, because the code that it has compiled so far may hold stale globals.
    """
    if not isinstance(value, FunctionType | CPUDispatcher) or _is_library(value.__module__):
        return False
    if isinstance(value, CPUDispatcher):
        return True
    with global_compiler_lock:
        cpu_target.typing_context.refresh()
        try:
            cpu_target.typing_context.resolve_value_type(value)
        except ValueError:
            return True
    return False


def _njit_arguments(function: Any) -> tuple[dict[str, Any], list[Any]] | None:
    """The options and the signatures that it was decorated with, or None if it was not."""
    if not isinstance(function, CPUDispatcher):
        return getattr(function, "njit", None)
    signatures = [] if function._can_compile else function.nopython_signatures
    return function.targetoptions | {"locals": function.locals}, signatures


def _names_read(code: CodeType, opname: str) -> dict[str, set[Path]]:
    """The names that instructions of this kind load, each with the attributes taken from it."""
    found: dict[str, set[Path]] = {}
    for part in (parts := [code]):  # Grows by the functions and comprehensions inside each.
        parts += (constant for constant in part.co_consts if isinstance(constant, CodeType))
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for i, step in enumerate(steps):
            if step.opname == opname:
                path = itertools.takewhile(_takes_attribute, steps[i + 1 :])
                found.setdefault(step.argval, set()).add(tuple(each.argval for each in path))
    return found


def _takes_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The enclosing function has yet to assign it.
        return _MISSING
