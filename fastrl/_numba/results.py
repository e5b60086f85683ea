"""Checks what a user's compiled function returns, and copies it into a kernel's array."""

import functools
import math
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.cpython.listobj import ListInstance
from numba.extending import intrinsic

from fastrl._numba.decorators import inlined
from fastrl._numba.params import WORD

Shape = tuple[int, ...]

NUMBER = types.Integer, types.Float, types.Boolean
_WHOLE = types.Integer, types.Boolean


def return_type(function: Any) -> Any:
    """The Numba type that a result of `Compiler.compile` returns."""
    return function.nopython_signatures[0].return_type


def require_nothing(name: str, function: Any) -> None:
    if return_type(function) != types.none:
        raise TypeError(f"{name}: must write into `state` and return nothing")


def require_number(name: str, function: Any) -> None:
    if not isinstance(kind := return_type(function), NUMBER):
        raise TypeError(f"{name}: must return a number, not {kind}")


def require_reward_and_flag(name: str, function: Any) -> None:
    pair = isinstance(kind := return_type(function), types.BaseTuple) and len(kind) == 2
    if not (pair and isinstance(kind[0], NUMBER) and isinstance(kind[1], _WHOLE)):
        raise TypeError(f"{name}: must return (reward, terminated), not {kind}")


def require_entries(name: str, function: Any, size: int, *, whole: bool) -> None:
    if isinstance(kind := return_type(function), types.Array | types.List):
        entries, count = [kind.dtype], size  # The length shows only when it runs.
    else:
        entries = list(kind) if isinstance(kind, types.BaseTuple) else [kind]
        count = len(entries)
    if count != size or not all(isinstance(e, _WHOLE if whole else NUMBER) for e in entries):
        noun = "integers or booleans" if whole else "numbers"
        raise TypeError(f"{name}: must return {size} {noun}, as a tuple or an array, not {kind}")


@functools.cache  # Numba never frees an intrinsic.
def writer(rule: str, *shapes: Shape) -> Any:
    """`write(row, result)` for compiled code, which flattens a result into a contiguous row.

    The result has the one shape given, or is a tuple with a part of each. Numbers, tuples, lists
    and arrays may nest, and axes of length 1 may be added or left out. Any other result raises an
    error that starts with `rule`.
    """

    @intrinsic
    def write(typing: Any, row: Any, result: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            kinds, parts = [result], [values[1]]
            if len(shapes) > 1:
                if not isinstance(result, types.BaseTuple) or len(result) != len(shapes):
                    raise TypeError(f"{rule} as a tuple, not {result}")
                kinds, parts = list(result), cgutils.unpack_tuple(builder, values[1])
            out = context.make_array(row)(context, builder, values[0]).data
            for kind, part, shape in zip(kinds, parts, shapes, strict=True):
                long_axes = tuple(size for size in shape if size > 1)
                _Flattener(context, builder, rule, row.dtype).write(kind, part, long_axes, out)
                out = builder.gep(out, [WORD(math.prod(shape))])

        return types.none(row, result), generate

    return write


def vector_writer(name: str, function: Any) -> Any:
    """`write(row, room, result)` for compiled code, where a result has any count of numbers.

    It returns that count, and writes them only if it equals `room`.
    """
    if isinstance(kind := return_type(function), types.Array | types.List):

        def write_sequence(row: Any, room: int, result: Any) -> int:
            values = np.asarray(result).ravel()
            for i in range(room if len(values) == room else 0):
                row[i] = values[i]
            return len(values)

        if isinstance(kind.dtype, NUMBER):
            return inlined(write_sequence)
    count = len(kind) if isinstance(kind, types.BaseTuple) else 1
    write = writer(f"{name}: must return numbers, as a tuple or an array", (count,))

    def write_tuple(row: Any, room: int, result: Any) -> int:
        if count == room:
            write(row, result)
        return count

    return inlined(write_tuple)


class _Flattener:
    """Generates the code that checks the shape of a value and stores its numbers as `dtype`.

    Written for Numba, this would take longer to compile than the user's own functions.
    """

    def __init__(self, context: Any, builder: Any, rule: str, dtype: Any) -> None:
        self._context, self._builder, self._rule, self._dtype = context, builder, rule, dtype

    def write(self, kind: Any, value: Any, shape: Shape, out: Any) -> None:
        context, builder = self._context, self._builder
        if isinstance(kind, types.Array):
            self._write_array(kind, value, shape, out)
        elif isinstance(kind, types.BaseTuple):
            if len(kind) != 1 and shape[:1] != (len(kind),):
                raise ValueError(f"{self._rule}, not a tuple of {len(kind)}")
            inner = shape if len(kind) == 1 else shape[1:]
            for i, item in enumerate(cgutils.unpack_tuple(builder, value)):
                self.write(kind[i], item, inner, builder.gep(out, [WORD(i * math.prod(inner))]))
        elif isinstance(kind, types.List):
            items, count = ListInstance(context, builder, kind, value), math.prod(shape[:1])
            self._require_size(items.size, count)
            with cgutils.for_range(builder, WORD(count)) as loop:
                place = builder.gep(out, [builder.mul(loop.index, WORD(math.prod(shape[1:])))])
                self.write(kind.dtype, items.getitem(loop.index), shape[1:], place)
        elif not isinstance(kind, NUMBER):
            raise TypeError(f"{self._rule}, not {kind}")
        elif shape:
            raise ValueError(f"{self._rule}, not one number")
        else:
            number = context.cast(builder, value, kind, self._dtype)
            context.pack_value(builder, self._dtype, number, out)

    def _write_array(self, kind: Any, value: Any, shape: Shape, out: Any) -> None:
        context, builder = self._context, self._builder
        array = context.make_array(kind)(context, builder, value)
        sizes = cgutils.unpack_tuple(builder, array.shape)
        self._require_size(array.nitems, math.prod(shape))
        if len(shape) == 2:
            self._require_size(sizes[0] if sizes else WORD(1), shape[0])
        with cgutils.loop_nest(builder, sizes, WORD) as indices:
            flat = WORD(0)
            for size, index in zip(sizes, indices, strict=True):
                flat = builder.add(builder.mul(flat, size), index)
            item = cgutils.get_item_pointer(context, builder, kind, array, indices)
            item = context.unpack_value(builder, kind.dtype, item)
            self.write(kind.dtype, item, (), builder.gep(out, [flat]))

    def _require_size(self, size: Any, expected: int) -> None:
        builder = self._builder
        with builder.if_then(builder.icmp_signed("!=", size, WORD(expected)), likely=False):
            self._context.call_conv.return_user_exc(builder, ValueError, (self._rule,))
