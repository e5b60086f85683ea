"""Reads, inside Numba, the forms that the states and outcomes of a model's function may take."""

from typing import Any

import numpy as np
from numba import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic, overload

from fastrl._numba.results import NUMBER, return_type


def _is_one_outcome(kind: Any) -> bool:
    """Whether this is the type of one outcome, and not of several."""
    return isinstance(kind, types.BaseTuple) and len(kind) > 0 and isinstance(kind[0], NUMBER)


def require_outcomes(function: Any, shape: int | tuple[int, ...]) -> None:
    """Refuse a compiled function unless it gives outcomes whose states fit `shape`."""
    returned = return_type(function)
    if isinstance(returned, types.Generator):
        kinds = [returned.yield_type]
    elif isinstance(returned, types.List):
        kinds = [returned.dtype]
    elif isinstance(returned, types.BaseTuple) and len(returned) and not _is_one_outcome(returned):
        kinds = list(returned)
    else:
        kinds = [returned]

    def is_state(kind: Any) -> bool:
        if isinstance(shape, int):
            return isinstance(kind, types.Integer)
        whole = isinstance(kind, types.BaseTuple) and len(kind) == len(shape)
        return whole and all(isinstance(item, types.Integer) for item in kind)

    for kind in kinds:
        fits = _is_one_outcome(kind) and len(kind) in (3, 4) and len(kind) == len(kinds[0])
        if not (fits and is_state(kind[1]) and all(isinstance(k, NUMBER) for k in kind.types[2:])):
            whole = "an integer" if isinstance(shape, int) else f"{len(shape)} integers"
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
    """The outcomes in a form that a loop can take: a tuple of them gets one type for all."""
    result = outcomes
    if _is_one_outcome(outcomes):
        result = types.UniTuple(outcomes, 1)
    elif isinstance(outcomes, types.Tuple):
        result = types.UniTuple(typing.unify_types(*outcomes), len(outcomes))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        given, kind = values[0], outcomes
        if _is_one_outcome(outcomes):
            given, kind = context.make_tuple(builder, result, values), result
        return impl_ret_borrowed(
            context, builder, result, context.cast(builder, given, kind, result)
        )

    return result(outcomes), generate
