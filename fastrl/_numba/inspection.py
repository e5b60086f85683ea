"""Finds the places where a compiled function would quietly not do what its author meant."""

import dis
import inspect
import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
from numba.core import ir, types

_LARGEST_FROZEN = 10**6  # Bytes. Numba reads a larger array where it lies.
_EDITABLE = np.ndarray, tuple


def require_lasting_writes(name: str, compiled: Any) -> None:
    """Refuse a function that replaces its first argument, or stores fractions in its integers."""
    code = compiled.py_func.__code__
    state = code.co_varnames[0]
    for before, instruction in itertools.pairwise(dis.get_instructions(code)):
        in_place = before.opname == "BINARY_OP" and before.argrepr.endswith("=")
        if state in _assigned(instruction) and not in_place:
            raise TypeError(
                f"{name}: assigns to `{state}`, which leaves the real one as it was; write into "
                f"it, as in {state}[:] = ..., or use another name"
            )
    for overload in compiled.overloads.values():
        typed = overload.type_annotation
        for block in typed.blocks.values():
            for store in block.find_insts((ir.SetItem, ir.StaticSetItem)):
                kinds = [typed.typemap[each.name] for each in (store.target, store.value)]
                if store.target.unversioned_name == state and _truncates(*kinds):
                    raise TypeError(
                        f"{name}: stores a float in `{state}` at line {store.loc.line}, whose "
                        "integers would drop its fraction; use int() or round(), or give a float "
                        "state= and `observe`"
                    )


def _assigned(instruction: dis.Instruction) -> Any:
    """The variables that it stores. From Python 3.13, one instruction may do the work of two."""
    if instruction.opname in ("STORE_FAST", "STORE_DEREF"):
        return [instruction.argval]
    count = instruction.opname.count("STORE_FAST")
    return instruction.argval[:count] if count else []


def _truncates(array: Any, value: Any) -> bool:
    items = value if isinstance(value, types.BaseTuple) else [getattr(value, "dtype", value)]
    whole = isinstance(array.dtype, types.Integer)
    return whole and any(isinstance(item, types.Float) for item in items)


class Globals:
    """The globals and enclosing variables that some functions read, and that Numba would freeze."""

    def __init__(self, functions: Iterable[Any]) -> None:
        plain = [f for each in functions if inspect.isfunction(f := getattr(each, "py_func", each))]
        named = {(id(f.__globals__), name): f for f in plain for name in _read_by(f.__code__)}
        readers = [partial(f.__globals__.get, name) for (_, name), f in named.items()]
        cells = [cell for f in plain for cell in f.__closure__ or ()]
        readers += [partial(getattr, cell, "cell_contents") for cell in cells]
        self._seen = [(read, read(), _contents(read())) for read in readers]

    def changed(self) -> bool:
        for read, before, contents in self._seen:
            now = read()
            suspect = now is not before or isinstance(now, _EDITABLE)
            if suspect and _contents(now) != contents:
                return True
        return False


def _read_by(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _read_by(inner)


def _contents(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_contents(item) for item in value]
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_FROZEN:
        return value.dtype, value.shape, value.tobytes()
    return value if isinstance(value, int | float) else id(value)
