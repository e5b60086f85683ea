"""What environments and games share: a C function over a frame of words, most of them addresses."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from fastrl._numba.compiler import inlined
from fastrl._numba.failure import attempt

SIGNATURE = types.int32(types.CPointer(types.int64), types.int64, types.int64)
FAILURE = 1  # The word of every frame that holds a Failure's address.

NUMBER = types.Integer, types.Float, types.Boolean
_WHOLE = types.Integer, types.Boolean


def guarded(kernel: Any) -> Callable[..., int]:
    """`kernel` as a plain function of SIGNATURE, which returns 0 if it raised."""
    return lambda frame, begin, end: attempt(pointer(frame[FAILURE]), kernel, (frame, begin, end))


@intrinsic
def pointer(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic(prefer_literal=True)
def as_tuple(typing: Any, row: Any, size: Any) -> Any:
    """This and `_store_tuple` are unrolled. Numba's loops over a tuple become jump tables."""
    kind = types.UniTuple(row.dtype, size.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = context.make_array(row)(context, builder, values[0]).data
        items = [builder.load(cgutils.gep(builder, first, i)) for i in range(len(kind))]
        return context.make_tuple(builder, kind, items)

    return kind(row, size), generate


@intrinsic
def _store_tuple(typing: Any, row: Any, items: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = context.make_array(row)(context, builder, values[0]).data
        for i, item in enumerate(cgutils.unpack_tuple(builder, values[1])):
            entry = context.cast(builder, item, items[i], row.dtype)
            context.pack_value(builder, row.dtype, entry, cgutils.gep(builder, first, i))

    return types.none(row, items), generate


def row_getter(word: int, shape: tuple[int, ...], dtype: Any) -> Any:
    """A lane's row as an array of constant shape, which lets most bounds checks fold away."""
    kind = np.dtype(dtype)
    stride = int(np.prod(shape)) * kind.itemsize
    return inlined(
        lambda frame, lane: numba.carray(pointer(frame[word] + lane * stride), shape, kind)
    )


def check_outcome(name: str, kind: Any) -> None:
    pair = isinstance(kind, types.BaseTuple) and len(kind) == 2
    if not (pair and isinstance(kind[0], NUMBER) and isinstance(kind[1], _WHOLE)):
        raise TypeError(f"{name}: must return (reward, terminated), not {kind}")


def check_entries(name: str, kind: Any, size: int, *, whole: bool) -> None:
    if isinstance(kind, types.Array | types.List):
        entries = [kind.dtype] * size  # The length shows only when it runs.
    else:
        entries = list(kind) if isinstance(kind, types.BaseTuple) else [kind]
    if len(entries) != size or not all(isinstance(e, _WHOLE if whole else NUMBER) for e in entries):
        noun = "integers or booleans" if whole else "numbers"
        raise TypeError(f"{name}: must return {size} {noun}, as a tuple or an array, not {kind}")


def write_row(row: Any, values: Any) -> bool:
    """Copy a number, tuple, list or array into `row`, and say whether it was of the same size."""
    raise NotImplementedError("only for compiled code")


@overload(write_row, jit_options={"forceinline": True}, strict=False)
def _choose_write(row: Any, values: Any) -> Any:
    def number(row: Any, values: Any) -> bool:
        row[0] = values
        return True

    def whole_tuple(row: Any, values: Any) -> bool:
        if len(values) == len(row):
            _store_tuple(row, values)
        return len(values) == len(row)

    def sequence(row: Any, values: Any) -> bool:
        if len(values) != len(row):
            return False
        for i in range(len(row)):
            row[i] = values[i]
        return True

    if isinstance(values, types.Array) and values.ndim != 1:
        return lambda row, values: write_row(row, values.ravel())
    if isinstance(values, types.Array | types.List):
        return sequence
    return whole_tuple if isinstance(values, types.BaseTuple) else number
