"""The calling convention for a user's compiled functions, which csrc/base/callback.h mirrors.

    int32 callback(int64* frame, int64 begin, int64 end)

The frame's first word is the address of `params`, the next two are for a failure, and the rest are
the subject's arguments. A callback processes the rows from `begin` to `end`, and returns 1. If it
raised it returns 0, with the status and the pointer by which Numba's own calls pass an exception.
"""

import collections
import ctypes
import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core import callconv, cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastrl._numba.decorators import cached, inlined
from fastrl._numba.params import WORD, Params, borrowed_array, load_params, words_at

_STATUS, _DETAILS = 1, 2
_SIGNATURE = types.int32(types.CPointer(types.int64), types.int64, types.int64)
_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_ANY_LENGTH = 2**40


class Pointer(NamedTuple):
    """An argument that a loop sees as an array with rows of `shape`.

    It has no rows if the pointer is null, and else more than any caller has. The shape is a
    constant in the code, which lets most of the bounds checks in a user's function fold away.
    """

    dtype: Any
    shape: tuple[int, ...] = ()


class Loop:
    """What a callback runs: `body(frame, params, begin, end)`, which may raise.

    `arguments` are the frame's words after the first three, each `int`, `float` or a Pointer. The
    body gets them as a named tuple.
    """

    def __init__(self, body: Callable[..., None], /, **arguments: type | Pointer) -> None:
        self.body, self.arguments = body, tuple(arguments.items())


def compile_callback(build: Callable[[], Loop], params_type: Any, cache_name: str | None) -> Any:
    """A `numba.cfunc` around the loop that `build` returns.

    With a `cache_name`, which must determine the loop, the code is kept on disk and `build` is
    only called if it is not there. Numba's cache looks at a function's closure but not at its
    globals, so the loop reaches the callback as a global.
    """

    def scope() -> dict[str, Any]:
        loop = build()
        return {"_enter": _entry(loop.arguments, params_type), "_body": inlined(loop.body)}

    class LazyScope(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            if name not in ("_enter", "_body"):
                raise KeyError(name)
            self.update(scope())
            cpu_target.typing_context.refresh()  # Numba is under way, and has yet to see `_enter`.
            return self[name]

    cfunc = functools.partial(numba.cfunc, _SIGNATURE)
    if cache_name is None:
        return cfunc()(FunctionType(_callback.__code__, scope()))
    callback = FunctionType(_callback.__code__, LazyScope(__name__=__name__))
    callback.__qualname__ = cache_name  # Names the files and the symbol, which must not be shared.
    return cached(callback, cfunc)


# The globals of `_callback`. Each copy of it gets its own.
_enter: Any
_body: Any


def _callback(frame: Any, begin: int, end: int) -> int:
    return _enter(_body, frame, begin, end)  # noqa: F821


@functools.cache  # Numba never frees an intrinsic.
def _entry(arguments: tuple[tuple[str, Any], ...], params_type: Any) -> Any:
    """An intrinsic that unpacks a frame, calls a loop's body, and stores what that raised."""
    names, kinds = zip(*arguments, strict=True)
    frame_class: Any = collections.namedtuple("Frame", names)  # type: ignore[misc]
    frame_type = types.BaseTuple.from_types(list(map(_type_of, kinds)), frame_class)

    @intrinsic
    def enter(typing: Any, body: Any, frame: Any, begin: Any, end: Any) -> Any:
        call = body.get_call_type(typing, (frame_type, params_type, begin, end), {})

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            _, first, *rows = values
            words = words_at(builder, first)
            params, _, _ = next(words), next(words), next(words)
            items = [_unpack(context, builder, kind, next(words)) for kind in kinds]
            passed = [
                context.make_tuple(builder, frame_type, items),
                load_params(context, builder, params_type, params),
                *rows,
            ]
            compiled = body.dispatcher.overloads[call.args]
            context.add_linking_libs([compiled.library])
            status, _ = context.call_internal_no_propagate(builder, compiled.fndesc, call, passed)
            with builder.if_then(status.is_error, likely=False):
                builder.store(builder.sext(status.code, WORD), builder.gep(first, [WORD(_STATUS)]))
                details = builder.ptrtoint(status.excinfoptr, WORD)
                builder.store(details, builder.gep(first, [WORD(_DETAILS)]))
            return builder.zext(builder.not_(status.is_error), ir.IntType(32))

        return types.int32(body, frame, begin, end), generate

    return enter


def _type_of(kind: Any) -> Any:
    if isinstance(kind, Pointer):
        return types.Array(numba.from_dtype(np.dtype(kind.dtype)), 1 + len(kind.shape), "C")
    return types.float64 if kind is float else types.int64


def _unpack(context: Any, builder: Any, kind: Any, word: Any) -> Any:
    if not isinstance(kind, Pointer):
        return builder.bitcast(word, context.get_value_type(_type_of(kind)))
    rows = builder.select(cgutils.is_null(builder, word), WORD(0), WORD(_ANY_LENGTH))
    item_bytes, shape = np.dtype(kind.dtype).itemsize, kind.shape
    strides = [WORD(item_bytes * math.prod(shape[axis:])) for axis in range(len(shape) + 1)]
    return borrowed_array(
        context, builder, _type_of(kind), word, [rows, *map(WORD, shape)], strides
    )


@intrinsic
def keep_scalar(typing: Any) -> Any:
    """Stop LLVM from vectorising the loop around this call, which emits no instruction.

    For a loop that mostly runs over a row or two, where the set-up would cost more than it saves.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst", "singlethread")

    return types.none(), generate


@intrinsic
def assume(typing: Any, condition: Any) -> Any:
    """Tell LLVM of a fact that it cannot see. If the fact is false, the code may do anything."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.assume(values[0])

    return types.none(types.boolean), generate


def new_frame(params: Params, *arguments: int | NDArray[Any]) -> NDArray[np.int64]:
    """A frame for `call`. An empty array is a null pointer, and the rest must live."""
    words = [x if isinstance(x, int) else x.ctypes.data * bool(x.size) for x in arguments]
    return np.array([params.address, 0, 0, *words], np.int64)


def call(address: int, frame: NDArray[np.int64], begin: int, end: int) -> None:
    """Run a callback from Python, without the GIL."""
    if not _PROTOTYPE(address)(frame.ctypes.data, begin, end):
        raise exception_of(int(frame[_STATUS]), int(frame[_DETAILS]))


def exception_of(status: int, details: int) -> BaseException:
    """The exception that a callback left these words for. They are freed, so ask only once."""
    try:
        _raise_status(status, details)
    except BaseException as error:
        if isinstance(error, IndexError):  # Numba's traceback stops short of the user's function.
            error.add_note("It came from a function of yours: call that in Python to see where.")
        return error
    return RuntimeError("a compiled function failed without an exception")


@numba.njit
def _raise_status(status: int, details: int) -> None:
    _return_status(status, details)


@intrinsic
def _return_status(typing: Any, status: Any, details: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        details = builder.inttoptr(values[1], callconv.excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, values[0], details)
        with builder.if_then(status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.none(types.int32, types.int64), generate
