"""Carries an exception out of a Numba callback, across C++, and back into Python.

A `cfunc` would print the exception and swallow it. Numba's own calls return it as a status code and
a pointer, so `attempt` sets those two aside and `Failure.reraise` returns them once more.
"""

from typing import Any, NoReturn

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

_WORD = ir.IntType(64)


class Failure:
    """The place where `attempt` leaves an exception."""

    def __init__(self) -> None:
        self._status = np.zeros(2, np.int64)
        self.address: int = self._status.ctypes.data

    def reraise(self) -> NoReturn:
        code, details = self._status.tolist()
        self._status[:] = 0  # Raising frees the details.
        if code:
            try:
                _raise_status(code, details)
            except IndexError as error:  # Numba's traceback stops short of the user's function.
                error.add_note(
                    "It came from a function of yours: call that in Python to see where."
                )
                raise
        raise RuntimeError("a compiled function failed without an exception")


@intrinsic
def attempt(typing: Any, failure: Any, kernel: Any, arguments: Any) -> Any:
    """attempt(failure_address, kernel, (arguments...)) is 1 if the @njit kernel returns, else 0."""
    call = kernel.get_call_type(typing, tuple(arguments), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled = kernel.dispatcher.overloads[call.args]
        context.add_linking_libs([compiled.library])
        status, _ = context.call_internal_no_propagate(
            builder, compiled.fndesc, call, cgutils.unpack_tuple(builder, values[2])
        )
        with builder.if_then(status.is_error, likely=False):
            words = builder.bitcast(values[0], _WORD.as_pointer())
            builder.store(builder.sext(status.code, _WORD), words)
            builder.store(
                builder.ptrtoint(status.excinfoptr, _WORD), builder.gep(words, [_WORD(1)])
            )
        return builder.zext(builder.not_(status.is_error), ir.IntType(32))

    return types.int32(types.voidptr, kernel, arguments), generate


@intrinsic
def _return_status(typing: Any, code: Any, details: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention = context.call_conv
        details = builder.inttoptr(values[1], numba.core.callconv.excinfo_ptr_t)
        status = convention._get_return_status(builder, values[0], details)
        with builder.if_then(status.is_error):
            convention.return_status_propagate(builder, status)

    return types.none(types.int32, types.int64), generate


@numba.njit
def _raise_status(code: int, details: int) -> None:
    _return_status(code, details)
