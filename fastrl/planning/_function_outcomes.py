"""Reads, inside Numba, the forms that a function's states and outcomes may take."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload


def _is_bare(kind: Any) -> bool:
    """Whether this is the type of one outcome, and not of several."""
    return isinstance(kind, types.BaseTuple) and len(kind) > 0 and _is_number(kind[0])


def _is_number(kind: Any) -> bool:
    return isinstance(kind, types.Integer | types.Float | types.Boolean)


def require_outcomes(returned: Any, state: Any) -> None:
    if isinstance(returned, types.Generator):
        kinds = [returned.yield_type]
    elif isinstance(returned, types.List):
        kinds = [returned.dtype]
    elif isinstance(returned, types.BaseTuple) and len(returned) and not _is_bare(returned):
        kinds = list(returned)
    else:
        kinds = [returned]

    def is_state(kind: Any) -> bool:
        if isinstance(state, types.Integer):
            return isinstance(kind, types.Integer)
        whole = isinstance(kind, types.BaseTuple) and len(kind) == len(state)
        return whole and all(isinstance(item, types.Integer) for item in kind)

    for kind in kinds:
        fits = _is_bare(kind) and len(kind) in (3, 4) and all(map(_is_number, kind.types[2:]))
        if not (fits and is_state(kind[1]) and len(kind) == len(kinds[0])):
            whole = "an integer" if isinstance(state, types.Integer) else f"{len(state)} integers"
            raise TypeError(
                "function: must yield or return outcomes (probability, next state, reward) or all "
                f"(probability, next state, reward, terminated), with {whole} for a state, "
                f"not {kind}"
            )


def unravel(number: Any, shape: Any) -> Any:
    """The state with this unsigned number: an integer if `shape` is one, and else a tuple."""


@overload(unravel, strict=False)
def _unravel(number: Any, shape: Any) -> Any:
    if isinstance(shape, types.Integer):
        return lambda number, shape: np.int64(number)
    if len(shape) == 1:
        return lambda number, shape: (np.int64(number),)
    return lambda number, shape: (
        unravel(number // np.uint64(shape[-1]), shape[:-1])  # noqa: RUF005
        + (np.int64(number % np.uint64(shape[-1])),)
    )


def ravel(state: Any, shape: Any) -> Any:
    """The number of a state, or -1 if it is out of range."""


@overload(ravel, strict=False)
def _ravel(state: Any, shape: Any) -> Any:
    if isinstance(shape, types.Integer):
        return lambda state, shape: np.int64(state) if np.uint64(state) < np.uint64(shape) else -1
    if len(shape) == 1:
        return lambda state, shape: ravel(state[0], shape[0])

    def of_tuple(state: Any, shape: Any) -> Any:
        head, last = ravel(state[:-1], shape[:-1]), ravel(state[-1], shape[-1])
        return head * shape[-1] + last if head | last >= 0 else -1

    return of_tuple


def read(outcome: Any, shape: Any) -> Any:
    """(probability, the next state's number, reward, terminated), always of the same types."""


@overload(read, strict=False)
def _read(outcome: Any, shape: Any) -> Any:
    flagged = len(outcome) == 4
    return lambda outcome, shape: (
        np.float64(outcome[0]),
        ravel(outcome[1], shape),
        np.float64(outcome[2]),
        flagged and bool(outcome[-1]),
    )


@intrinsic
def each(typing: Any, outcomes: Any) -> Any:
    """The outcomes in a form that a loop can take, which a tuple of unlike tuples is not."""
    result = outcomes
    if _is_bare(outcomes):
        result = types.UniTuple(outcomes, 1)
    elif isinstance(outcomes, types.Tuple):
        result = types.UniTuple(typing.unify_types(*outcomes), len(outcomes))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, kind = values[0], outcomes
        if _is_bare(outcomes):
            given, kind = context.make_tuple(builder, result, values), result
        return impl_ret_borrowed(
            context, builder, result, context.cast(builder, given, kind, result)
        )

    return result(outcomes), generate


@intrinsic
def is_null(typing: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_null(builder, values[0])

    return types.boolean(pointer), generate
