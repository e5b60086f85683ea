"""Calls from Numba code into the C table of fastrl.h.

Compiled code finds the table as a C extension would, by importing the capsule. So it holds no
address or symbol of ours, and a cached copy loads safely in a process that has not imported fastrl.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable

# Each function's place in a fastrl_api, in words. The table only grows, so they never move.
LAST_ERROR = 1
REPLAY_SIZE, REPLAY_ADD, REPLAY_SAMPLE, REPLAY_UPDATE_PRIORITIES = 4, 5, 6, 7
BELLMAN, SOLVE_DARE, SOLVE_CARE = 9, 10, 11

_INDEX_ERROR, _MEMORY_ERROR, _LINALG_ERROR = 2, 3, 4
_POINTER = cgutils.voidptr_t
_strlen = types.ExternalFunction("strlen", types.intp(types.voidptr))


@register_jitable
def call(word: int, arguments: Any) -> None:
    """Call a function that returns a status, and raise what a failure stands for.

    In `arguments`, an array stands for its data, None for NULL, and a tuple for the address of a
    struct of its items, which follow the same rules.
    """
    status = _call(types.int32, word, arguments)
    if status:
        _raise(status)


@register_jitable
def count(word: int, arguments: Any) -> int:
    """`call` for a function that returns an int64_t."""
    return _call(types.int64, word, arguments)


def clean_floats(array: Any) -> Any:
    """`array` as C-contiguous float64, or None for None."""


@overload(clean_floats, strict=False)
def _clean_floats(array: Any) -> Any:
    if array == types.none or (array.dtype == types.float64 and array.layout == "C"):
        return lambda array: array
    if isinstance(array.dtype, types.Integer | types.Float):
        return lambda array: array.copy().astype(np.float64)
    return None


@register_jitable
def _raise(status: int) -> None:
    text = _call(types.voidptr, LAST_ERROR, ())
    message = _ascii(text, _strlen(text))
    if status == _INDEX_ERROR:
        raise IndexError(message)
    if status == _MEMORY_ERROR:
        raise MemoryError(message)
    if status == _LINALG_ERROR:
        raise np.linalg.LinAlgError(message)
    raise ValueError(message)


@intrinsic
def _ascii(_: Any, text: Any, length: Any) -> Any:
    """A string over C's bytes. Building one letter by letter would take seconds to compile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        string = cgutils.create_struct_proxy(types.unicode_type)(context, builder)
        string.data, string.length = values
        string.kind, string.hash = string.kind.type(1), string.hash.type(-1)
        return string._getvalue()

    return types.unicode_type(text, length), generate


@intrinsic
def _call(_: Any, result: Any, word: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given = _items_in_c(context, builder, arguments, values[2])
        returned = context.get_value_type(signature.return_type)
        kind = ir.FunctionType(returned, [value.type for value in given]).as_pointer()
        table = builder.bitcast(_table(context, builder), kind.as_pointer())
        return builder.call(builder.load(builder.gep(table, [values[1]])), given)

    return result.instance_type(result, types.intp, arguments), generate


def _items_in_c(context: Any, builder: Any, kinds: Any, value: Any) -> list[Any]:
    items = zip(kinds, cgutils.unpack_tuple(builder, value, len(kinds)), strict=True)
    return [_in_c(context, builder, *item) for item in items]


def _in_c(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.NoneType):
        return _POINTER(None)
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    if isinstance(kind, types.BaseTuple):
        items = _items_in_c(context, builder, kind, value)
        return cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, items))
    if not isinstance(kind, types.Number | types.Boolean):
        raise TypeError(f"C has no form for {kind}")
    return context.get_value_as_data(builder, kind, value)


def _table(context: Any, builder: Any) -> Any:
    """The table's address, which is looked up at the first call."""
    module = builder.module
    slot = module.globals.get("fastrl.table")
    if slot is None:
        slot = cgutils.add_global_variable(module, _POINTER, "fastrl.table")
        slot.linkage, slot.initializer = "internal", _POINTER(None)

    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        python = context.get_python_api(builder)
        kind = ir.FunctionType(_POINTER, [_POINTER, cgutils.int32_t])
        load = cgutils.get_or_insert_function(module, kind, "PyCapsule_Import")
        name = context.insert_const_string(module, "fastrl._core.c_table")
        held = python.gil_ensure()
        builder.store(builder.call(load, [name, cgutils.int32_t(0)]), slot)
        python.gil_release(held)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
            context.call_conv.return_exc(builder)
    return builder.load(slot)
