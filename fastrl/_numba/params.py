"""Passes a user's `params` through a C pointer, so that new values need no new compilation."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel.models import PrimitiveModel
from numba.extending import register_model
from numba.np.arrayobj import populate_array

from fastrl._base import checks
from fastrl._base.sealed import read_only

WORD = ir.IntType(64)


class Params:
    """A value laid out as 64-bit words at `address`, valid while this object lives.

    The value is None, a number, an array, a tuple or named tuple of such values, or a dict or
    dataclass of numbers and arrays, which the function reads as `params.name` or `params["name"]`.
    Arrays reach the function read-only. `value` is the simplified value, and `type` its Numba type.
    """

    def __init__(self, value: Any) -> None:
        self.value = _simplify("params", value)
        self.type = _type_of(self.value)
        self._words = np.array(list(_words(self.value)), np.int64)
        self.address: int = self._words.ctypes.data


def load_params(context: Any, builder: Any, kind: Any, address: Any) -> Any:
    """Generate the code that reads a value of the Numba type `kind` at a `Params.address`."""
    first = builder.inttoptr(address, WORD.as_pointer())
    return _rebuild(context, builder, kind, words_at(builder, first))


def words_at(builder: Any, first: Any) -> Iterator[Any]:
    """Generate a load of each word from the pointer `first` on, as it is asked for."""
    return (builder.load(builder.gep(first, [WORD(i)])) for i in itertools.count())


def borrowed_array(
    context: Any, builder: Any, kind: Any, data: Any, shape: list[Any], strides: list[Any]
) -> Any:
    """Generate an array at a pointer or an address. It owns nothing, so it counts no references."""
    array = context.make_array(kind)(context, builder)
    item_bytes = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    if not isinstance(data.type, ir.PointerType):
        data = builder.inttoptr(data, array.data.type)
    populate_array(array, data, shape, strides, item_bytes, meminfo=None)
    return array._getvalue()


def require_plain(name: str, value: Any) -> None:
    """Refuse data that Python would index or multiply otherwise than the array that it holds."""
    kind = type(value)
    if issubclass(kind, list | tuple):
        for item in value:
            if type(item) not in (float, int):
                require_plain(name, item)
    elif hasattr(kind, "iloc"):
        if value.ndim > 1 or list(value.index) != list(range(len(value))):
            raise TypeError(
                f"{name}: is a {kind.__name__}, whose labels compiled code cannot see; put it in "
                "the order that the function expects, and use .to_numpy()"
            )
    elif issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap, np.recarray):
        raise TypeError(
            f"{name}: is a {kind.__name__}, whose arithmetic compiled code lacks; use a plain "
            "array, as from np.asarray"
        )
    elif any(base.__name__ == "spmatrix" for base in kind.__mro__):  # Not SciPy's sparse arrays.
        raise TypeError(f"{name}: is a {kind.__name__}, whose * is a product; use .toarray() and @")


def as_plain_arrays(value: Any) -> Any:
    """`value` as the first release read it, which took any data by position, as a plain array."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(as_plain_arrays, value))
    if (fields := _fields(value)) is not None:
        return {key: as_plain_arrays(item) for key, item in fields.items()}
    return value if value is None else checks.array("params", value)


def _fields(value: Any) -> Mapping[str, Any] | None:
    """The entries of a dict, a dataclass or a namespace."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def _simplify(name: str, value: Any) -> Any:
    """`value` as nested tuples of NumPy scalars, read-only arrays and records."""
    if value is None:
        return None
    if isinstance(value, tuple):
        items = [_simplify(f"{name}[{i}]", item) for i, item in enumerate(value)]
        return value._make(items) if hasattr(value, "_make") else tuple(items)
    if (fields := _fields(value)) is not None:
        return _record(name, fields)

    values = _numbers(name, value)
    return read_only(values.view()) if values.ndim else values[()]


def _numbers(name: str, value: Any) -> Any:
    """A clean array, of 64-bit numbers unless it came as an array of a type that Numba has."""
    require_plain(name, value)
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


class _RecordByReference(types.Record):  # type: ignore[misc]
    """A generator keeps a copy of Numba's own kind of record, and a large one takes minutes to
    compile. This kind is a pointer wherever it is stored.
    """


@register_model(_RecordByReference)
def _pointer_model(manager: Any, kind: Any) -> Any:
    return PrimitiveModel(manager, kind, ir.ArrayType(ir.IntType(8), kind.size).as_pointer())


def _type_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return types.BaseTuple.from_types(list(map(_type_of, value)), type(value))
    return _record_type(value.dtype) if isinstance(value, np.void) else numba.typeof(value)


@functools.lru_cache
def _record_type(layout: np.dtype[Any]) -> Any:
    record = numba.from_dtype(layout)
    fields = [(name, field._asdict()) for name, field in record.fields.items()]
    return _RecordByReference(fields, record.size, record.aligned)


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
    """Generate the inverse of `_words`."""
    if kind == types.none:
        return context.get_dummy_value()
    if isinstance(kind, types.BaseTuple):
        items = [_rebuild(context, builder, item, words) for item in kind]
        return context.make_tuple(builder, kind, items)
    if isinstance(kind, types.Array):
        address = next(words)
        shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
        return borrowed_array(context, builder, kind, address, shape, strides)
    if isinstance(kind, types.Record):
        return builder.inttoptr(next(words), context.get_value_type(kind))
    if kind == types.boolean:
        return cgutils.is_not_null(builder, next(words))
    return builder.bitcast(next(words), context.get_value_type(kind))
