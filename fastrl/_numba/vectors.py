"""Short vectors of a constant length, which take no allocation in compiled code."""

from typing import Any

from numba.core import cgutils, types
from numba.extending import intrinsic

from fastrl._numba.params import WORD, borrowed_array


@intrinsic(prefer_literal=True)
def as_tuple(typing: Any, row: Any, size: Any) -> Any:
    """The `size` entries of a contiguous array, as a tuple."""
    kind = types.UniTuple(row.dtype, size.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = context.make_array(row)(context, builder, values[0]).data
        items = [builder.load(cgutils.gep(builder, first, i)) for i in range(len(kind))]
        return context.make_tuple(builder, kind, items)

    return kind(row, size), generate


@intrinsic(prefer_literal=True)
def copy_to_stack(typing: Any, floats: Any, start: Any, stride: Any, size: Any) -> Any:
    """`floats[start::stride][:size]`, as an array that lasts until this line runs again."""
    kind, count = types.float64[::1], size.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = context.make_array(floats)(context, builder, values[0]).data
        copy = cgutils.alloca_once(builder, context.get_value_type(types.float64), size=count)
        with cgutils.for_range(builder, WORD(count)) as loop:
            place = builder.add(values[1], builder.mul(loop.index, values[2]))
            builder.store(
                builder.load(builder.gep(first, [place])), builder.gep(copy, [loop.index])
            )
        return borrowed_array(context, builder, kind, copy, [WORD(count)], [WORD(8)])

    return kind(floats, types.int64, types.int64, size), generate
