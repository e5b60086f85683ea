"""Turns a user's dynamics, costs and derivatives into the callbacks that the iLQR kernel calls.

The glue is generated directly: written for Numba, it would take longer to compile than the user's
own functions.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.listobj import ListInstance
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from fastrl._numba import attempt, compile_function, inlined, params_loader

Shape = tuple[int, ...]

_WORD = ir.IntType(64)
_VECTOR = types.float64[::1]
_POINTER = types.CPointer(types.float64)
_CALLBACK = types.int32(
    types.voidptr, types.voidptr, *[types.int64] * 2, _POINTER, *[types.int64] * 2, _POINTER
)


def compile_callback(
    name: str, function: Callable[..., Any], states: int, inputs: int, params_type: Any
) -> Any:
    """A `cfunc` for the argument of ILQR called `name`, as ilqr::Function declares it."""
    vectors = {"x": states} if name.startswith("final") else {"x": states, "u": inputs}
    arguments = dict.fromkeys(vectors, _VECTOR)
    timed = _takes_time(function, len(vectors))
    if timed:
        arguments["t"] = types.int64
    compiled = compile_function(name, function, arguments, params_type)
    (overload,) = compiled.overloads.values()
    parts = _parts(name, states, inputs)

    def call(context: Any, builder: Any, params: Any, t: Any, point: Any, out: Any) -> None:
        passed = []
        for size in vectors.values():
            passed.append(_as_array(context, builder, point, size))
            point = builder.gep(point, [_WORD(size)])
        signature = overload.signature
        packed = context.make_tuple(builder, signature.args[0], [*passed, *[t] * timed, params])
        context.add_linking_libs([overload.library])
        result = context.call_internal(builder, overload.fndesc, signature, [packed])
        _Writer(context, builder, name, parts, signature.return_type).write(result, out)
        context.nrt.decref(builder, signature.return_type, result)

    return _in_a_loop(call, sum(vectors.values()), sum(map(math.prod, parts.values())), params_type)


def _in_a_loop(call: Callable[..., None], point_size: int, out_size: int, params_type: Any) -> Any:
    """The `cfunc` that runs the code that `call` generates on consecutive steps."""

    @intrinsic
    def evaluate(typing: Any, params: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            t, count, points, across, along, out = cgutils.unpack_tuple(builder, values[1])
            with cgutils.for_range(builder, count) as loop:
                point = builder.gep(points, [builder.mul(loop.index, across)])
                point = _copy_to_stack(builder, point, along, point_size)
                result = _item(builder, out, loop.index, out_size)
                call(context, builder, values[0], builder.add(t, loop.index), point, result)

        return types.none(params, arguments), generate

    load_params = params_loader(params_type)

    @inlined
    def kernel(params: Any, arguments: Any) -> None:
        evaluate(load_params(params), arguments)

    @numba.cfunc(_CALLBACK)
    def callback(
        failure: Any,
        params: Any,
        t: int,
        count: int,
        points: Any,
        across: int,
        along: int,
        out: Any,
    ) -> int:
        return attempt(failure, kernel, (params, (t, count, points, across, along, out)))

    return callback


def _copy_to_stack(builder: Any, point: Any, stride: Any, size: int) -> Any:
    """The function may overwrite its arguments."""
    copy = cgutils.alloca_once(builder, ir.DoubleType(), size=size)
    with cgutils.for_range(builder, _WORD(size)) as loop:
        value = builder.load(builder.gep(point, [builder.mul(loop.index, stride)]))
        builder.store(value, builder.gep(copy, [loop.index]))
    return copy


def _item(builder: Any, first: Any, index: Any, size: int) -> Any:
    return builder.gep(first, [builder.mul(index, _WORD(size))])


def _takes_time(function: Callable[..., Any], position: int) -> bool:
    plain = getattr(function, "py_func", function)
    names = list(inspect.signature(plain).parameters) if inspect.isfunction(plain) else []
    return names[position : position + 1] == ["t"]


def _parts(name: str, n: int, m: int) -> dict[str, Shape]:
    """What each function returns."""
    parts: dict[str, dict[str, Shape]] = {
        "dynamics": {"the next state": (n,)},
        "cost": {"one number": ()},
        "final_cost": {"one number": ()},
        "dynamics_derivatives": {"f_x": (n, n), "f_u": (n, m)},
        "cost_derivatives": {
            "l_x": (n,),
            "l_u": (m,),
            "l_xx": (n, n),
            "l_uu": (m, m),
            "l_xu": (n, m),
        },
        "final_cost_derivatives": {"l_x": (n,), "l_xx": (n, n)},
    }
    return parts[name]


def _as_array(context: Any, builder: Any, data: Any, size: int) -> Any:
    """A vector over `data`, whose length is a constant to the bounds checks."""
    array = context.make_array(_VECTOR)(context, builder)
    populate_array(array, data, [_WORD(size)], [_WORD(8)], 8, meminfo=None)
    return array._getvalue()


class _Writer:
    """Generates the code that checks a result's shape and flattens it into doubles.

    Numbers, tuples, lists and arrays may nest, and axes of length 1 may be added or left out.
    """

    def __init__(
        self, context: Any, builder: Any, name: str, parts: dict[str, Shape], kind: Any
    ) -> None:
        self._context, self._builder, self._parts, self._kind = context, builder, parts, kind
        wanted = [f"{part} of shape {shape}" if shape else part for part, shape in parts.items()]
        self._rule = f"{name}: must return {', '.join(wanted)}"

    def write(self, result: Any, out: Any) -> None:
        kinds, values = [self._kind], [result]
        if len(self._parts) > 1:
            if not isinstance(self._kind, types.BaseTuple) or len(self._kind) != len(self._parts):
                raise TypeError(f"{self._rule} as a tuple, not {self._kind}")
            kinds, values = list(self._kind), cgutils.unpack_tuple(self._builder, result)
        for kind, value, shape in zip(kinds, values, self._parts.values(), strict=True):
            self._write(kind, value, tuple(size for size in shape if size > 1), out)
            out = self._builder.gep(out, [_WORD(math.prod(shape))])

    def _write(self, kind: Any, value: Any, shape: Shape, out: Any) -> None:
        context, builder = self._context, self._builder
        if isinstance(kind, types.Array):
            self._write_array(kind, value, shape, out)
        elif isinstance(kind, types.BaseTuple):
            if len(kind) != 1 and shape[:1] != (len(kind),):
                raise ValueError(f"{self._rule}, not a tuple of {len(kind)}")
            inner = shape if len(kind) == 1 else shape[1:]
            for i, item in enumerate(cgutils.unpack_tuple(builder, value)):
                self._write(kind[i], item, inner, builder.gep(out, [_WORD(i * math.prod(inner))]))
        elif isinstance(kind, types.List):
            items, count = ListInstance(context, builder, kind, value), math.prod(shape[:1])
            self._require_size(items.size, count)
            with cgutils.for_range(builder, _WORD(count)) as loop:
                place = _item(builder, out, loop.index, math.prod(shape[1:]))
                self._write(kind.dtype, items.getitem(loop.index), shape[1:], place)
        elif not isinstance(kind, types.Float | types.Integer | types.Boolean):
            raise TypeError(f"{self._rule}, not {kind}")
        elif shape:
            raise ValueError(f"{self._rule}, not one number")
        else:
            builder.store(context.cast(builder, value, kind, types.float64), out)

    def _write_array(self, kind: Any, value: Any, shape: Shape, out: Any) -> None:
        context, builder = self._context, self._builder
        array = context.make_array(kind)(context, builder, value)
        sizes = cgutils.unpack_tuple(builder, array.shape)
        self._require_size(array.nitems, math.prod(shape))
        if len(shape) == 2:
            self._require_size(sizes[0] if sizes else _WORD(1), shape[0])
        with cgutils.loop_nest(builder, sizes, _WORD) as indices:
            flat = _WORD(0)
            for size, index in zip(sizes, indices, strict=True):
                flat = builder.add(builder.mul(flat, size), index)
            item = cgutils.get_item_pointer(context, builder, kind, array, indices)
            item = context.unpack_value(builder, kind.dtype, item)
            self._write(kind.dtype, item, (), builder.gep(out, [flat]))

    def _require_size(self, size: Any, expected: int) -> None:
        builder = self._builder
        with builder.if_then(builder.icmp_signed("!=", size, _WORD(expected)), likely=False):
            self._context.call_conv.return_user_exc(builder, ValueError, (self._rule,))
