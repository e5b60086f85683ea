"""Passes a user's `params` through a C pointer, so that new values need no new compilation."""

import dataclasses
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from fastrl._base import checks

_WORD = ir.IntType(64)


class Params:
    """A value laid out as 64-bit words at `address`, valid while this object lives.

    The value is None, a number, an array, a tuple or named tuple of such values, or a dict or
    dataclass of numbers and arrays, which the function reads as `params.name` or `params["name"]`.
    Arrays reach the function read-only. `value` is the form that an @njit function takes directly.
    """

    def __init__(self, value: Any) -> None:
        self.value = _simplify("params", value)
        self.type = numba.typeof(self.value)
        self._words = np.array(list(_words(self.value)), np.int64)
        self.address: int = self._words.ctypes.data


def params_loader(params_type: Any) -> Any:
    """A function for @njit code that gives the value at a `Params.address` of this type."""

    @intrinsic
    def load_params(typing: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first = builder.bitcast(values[0], _WORD.as_pointer())
            words = (builder.load(builder.gep(first, [_WORD(i)])) for i in range(2**31))
            return _rebuild(context, builder, params_type, words)

        return params_type(types.voidptr), generate

    return load_params


def _simplify(name: str, value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, tuple):
        items = [_simplify(f"{name}[{i}]", item) for i, item in enumerate(value)]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if isinstance(value, Mapping):
        return _record(name, value)
    if dataclasses.is_dataclass(value):
        return _record(name, {f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if isinstance(value, SimpleNamespace):
        return _record(name, vars(value))

    values = _numbers(name, value)
    if values.ndim == 0:
        return values[()]
    view = values.view()
    view.flags.writeable = False
    return view


def _numbers(name: str, value: Any) -> Any:
    """A clean array, of 64-bit numbers unless it came as an array of a type that Numba has."""
    values = checks.array(name, value)
    if values.ndim and values.dtype.char not in "eg":
        return checks.clean(values, values.dtype.newbyteorder("="))
    if values.dtype.kind in "iu":
        return checks.integers(name, values)
    return checks.clean(values, np.float64 if values.dtype.kind == "f" else np.bool_)


def _record(name: str, fields: Mapping[str, Any]) -> Any:
    columns = {key: _numbers(f"{name}[{key!r}]", item) for key, item in fields.items()}
    layout = np.dtype([(key, c.dtype, c.shape) for key, c in columns.items()], align=True)
    return np.array([tuple(columns.values())], layout)[0]


def _words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for item in value:
            yield from _words(item)
    elif isinstance(value, np.ndarray):
        yield from (value.ctypes.data, *value.shape, *value.strides)
    elif isinstance(value, np.void):
        yield value.base.ctypes.data  # type: ignore[attr-defined]
    elif value is not None:
        yield int(value.view(np.int64) if isinstance(value, np.float64) else value)


def _rebuild(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Generate the inverse of `_words`. Arrays are borrowed, so threads count no references."""
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        items = [_rebuild(context, builder, item, words) for item in kind]
        return context.make_tuple(builder, kind, items)
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(next(words), array.data.type)
        shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
        item_bytes = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        populate_array(array, data, shape, strides, item_bytes, meminfo=None)
        return array._getvalue()
    if isinstance(kind, types.Record):
        return builder.inttoptr(next(words), context.get_value_type(kind))
    if kind == types.boolean:
        return cgutils.is_not_null(builder, next(words))
    return builder.bitcast(next(words), context.get_value_type(kind))
