"""Wraps a user's functions in the loops over lanes that csrc/envs/environment.h asks for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from fastrl._user_functions import attempt, compile_function, params_loader, return_type
from fastrl.envs._generator import GENERATOR, generator_at
from fastrl.envs._spaces import Box, Discrete

if TYPE_CHECKING:
    from fastrl.envs._from_functions import FunctionEnvironment

# The words of a Lanes.
CONTEXT, FAILURE, STATE, RANDOM, ACTION, OBSERVATION, MASK, REWARD, TERMINATED = range(9)
SIGNATURE = types.int32(types.CPointer(types.int64), types.int64, types.int64)

_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
_NUMBER = types.Integer, types.Float, types.Boolean
_WHOLE = types.Integer, types.Boolean


def entry_points(env: FunctionEnvironment, params_type: Any) -> dict[str, Callable[..., int]]:
    """`reset` and `step` as plain functions of SIGNATURE, ready for `numba.cfunc`."""
    blank = env._blank_state
    state_type = numba.typeof(blank.copy())
    state_of = _row_getter(STATE, blank.shape, blank.dtype)
    load_params = params_loader(params_type)

    def compiled(name: str, **arguments: Any) -> Any:
        arguments = {"state": state_type, **arguments}
        function, writes = env._functions[name], name in ("reset", "step")
        return compile_function(name, function, arguments, params_type, writes=writes)

    reset = compiled("reset", rng=GENERATOR)
    if return_type(reset) != types.none:
        raise TypeError("reset: must write into `state` and return nothing")
    action_type, action_of = _action_getter(env)
    step = compiled("step", action=action_type, rng=GENERATOR)
    _check_outcome(return_type(step))
    report = _reporter(env, compiled)
    reward_of = _row_getter(REWARD, (1,), np.float64)
    terminated_of = _row_getter(TERMINATED, (1,), np.bool_)
    first_state, state_size = blank.ravel().copy(), blank.size

    def reset_lanes(lanes: Any, begin: int, end: int) -> None:
        params = load_params(_pointer(lanes[CONTEXT]))
        for lane in range(begin, end):
            state = state_of(lanes, lane)
            for i in range(state_size):
                state.flat[i] = first_state[i]
            reset(state, generator_at(lanes[RANDOM] + 32 * lane), params)
            report(lanes, lane, state, params)

    def step_lanes(lanes: Any, begin: int, end: int) -> None:
        params = load_params(_pointer(lanes[CONTEXT]))
        for lane in range(begin, end):
            state, rng = state_of(lanes, lane), generator_at(lanes[RANDOM] + 32 * lane)
            reward, terminated = step(state, action_of(lanes, lane), rng, params)
            report(lanes, lane, state, params)
            reward_of(lanes, lane)[0] = reward
            terminated_of(lanes, lane)[0] = terminated != 0

    return {"reset": _guarded(_inline(reset_lanes)), "step": _guarded(_inline(step_lanes))}


def _guarded(kernel: Any) -> Callable[..., int]:
    return lambda lanes, begin, end: attempt(_pointer(lanes[FAILURE]), kernel, (lanes, begin, end))


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic(prefer_literal=True)
def _as_tuple(typing: Any, row: Any, size: Any) -> Any:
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


def _row_getter(word: int, shape: tuple[int, ...], dtype: Any) -> Any:
    """A lane's row as an array of constant shape, which lets most bounds checks fold away."""
    kind = np.dtype(dtype)
    stride = int(np.prod(shape)) * kind.itemsize
    return _inline(
        lambda lanes, lane: numba.carray(_pointer(lanes[word] + lane * stride), shape, kind)
    )


def _action_getter(env: FunctionEnvironment) -> tuple[Any, Any]:
    if isinstance(env.actions, Box):
        return types.float64[::1], _row_getter(ACTION, (env.actions.size,), np.float64)
    row_of = _row_getter(ACTION, (1,), np.int64)
    return types.int64, _inline(lambda lanes, lane: row_of(lanes, lane)[0])


def _reporter(env: FunctionEnvironment, compiled: Callable[[str], Any]) -> Any:
    """A function that writes a lane's observation and mask."""
    discrete, size = isinstance(env.observations, Discrete), env.observations.size
    observation_of = _row_getter(OBSERVATION, (size,), np.int64 if discrete else np.float64)
    if "observe" in env._functions:
        observe = compiled("observe")
        _check_entries("observe", return_type(observe), size, whole=discrete)
    elif env._blank_state.shape == (size,) and size <= 16:
        # A tuple stays in registers. One wide load of what was just stored piecemeal would stall.
        observe = _inline(lambda state, params: _as_tuple(state, size))
    else:
        observe = _inline(lambda state, params: state)

    @_inline
    def report(lanes: Any, lane: int, state: Any, params: Any) -> None:
        if not _write(observation_of(lanes, lane), observe(state, params)):
            raise ValueError("observe: must return as many entries as `observations` has")

    if "mask" not in env._functions:
        return report
    assert isinstance(env.actions, Discrete)
    mask, mask_of = compiled("mask"), _row_getter(MASK, (env.actions.n,), np.bool_)
    _check_entries("mask", return_type(mask), env.actions.n, whole=True)

    @_inline
    def report_with_mask(lanes: Any, lane: int, state: Any, params: Any) -> None:
        report(lanes, lane, state, params)
        if not _write(mask_of(lanes, lane), mask(state, params)):
            raise ValueError("mask: must return a flag per action")

    return report_with_mask


def _check_outcome(kind: Any) -> None:
    pair = isinstance(kind, types.BaseTuple) and len(kind) == 2
    if not (pair and isinstance(kind[0], _NUMBER) and isinstance(kind[1], _WHOLE)):
        raise TypeError(f"step: must return (reward, terminated), not {kind}")


def _check_entries(name: str, kind: Any, size: int, *, whole: bool) -> None:
    if isinstance(kind, types.Array | types.List):
        entries = [kind.dtype] * size  # The length shows only when it runs.
    else:
        entries = list(kind) if isinstance(kind, types.BaseTuple) else [kind]
    if len(entries) != size or not all(
        isinstance(e, _WHOLE if whole else _NUMBER) for e in entries
    ):
        noun = "integers or booleans" if whole else "numbers"
        raise TypeError(f"{name}: must return {size} {noun}, as a tuple or an array, not {kind}")


def _write(row: Any, values: Any) -> bool:
    """Copy a number, tuple, list or array into `row`, and say whether it was of the same size."""
    raise NotImplementedError("only for compiled code")


@overload(_write, jit_options={"forceinline": True}, strict=False)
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
        return lambda row, values: _write(row, values.ravel())
    if isinstance(values, types.Array | types.List):
        return sequence
    return whole_tuple if isinstance(values, types.BaseTuple) else number
