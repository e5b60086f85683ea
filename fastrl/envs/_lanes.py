"""Wraps a user's functions in the loops over lanes that csrc/envs/environment.h asks for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numba.core import types

from fastrl._numba import compile_function, inlined, params_loader, return_type
from fastrl._numba.callbacks import built_in_callback, seeded_callback
from fastrl._numba.frames import (
    as_tuple,
    check_entries,
    check_outcome,
    guarded,
    pointer,
    row_getter,
    write_row,
)
from fastrl.envs._generator import GENERATOR, generator_at
from fastrl.envs._spaces import Box, Discrete

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastrl.envs._codecs import ActionCodec
    from fastrl.envs._from_functions import FunctionEnvironment

# The words of a Lanes.
CONTEXT, FAILURE, STATE, RANDOM, ACTION, OBSERVATION, MASK, REWARD, TERMINATED = range(9)


def compile_callbacks(
    env: FunctionEnvironment, params_type: Any, parts: tuple[str, ...]
) -> list[Any]:
    """The `numba.cfunc`s for "reset", "step" or "report", which only describes the state."""
    entries = functools.cache(lambda: _entry_points(env, params_type))

    def callback(part: str) -> Any:
        if env._builtin:
            variant = f"{params_type} {env._blank_state!r}"
            return built_in_callback(f"{env._builtin}_{part}", variant, lambda: entries()[part])
        refusal = f"{part}: draws from a global generator, which no seed reaches; use `rng`"
        return seeded_callback(entries()[part], refusal)

    return list(map(callback, parts))


def _entry_points(env: FunctionEnvironment, params_type: Any) -> dict[str, Callable[..., int]]:
    blank = env._blank_state
    state_type = numba.typeof(blank.copy())
    state_of = row_getter(STATE, blank.shape, blank.dtype)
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
    check_outcome("step", return_type(step))
    report = _reporter(env, compiled)
    reward_of = row_getter(REWARD, (1,), np.float64)
    terminated_of = row_getter(TERMINATED, (1,), np.bool_)
    first_state, state_size = blank.ravel().copy(), blank.size

    def reset_lanes(lanes: Any, begin: int, end: int) -> None:
        params = load_params(pointer(lanes[CONTEXT]))
        for lane in range(begin, end):
            state = state_of(lanes, lane)
            for i in range(state_size):
                state.flat[i] = first_state[i]
            reset(state, generator_at(lanes[RANDOM] + 32 * lane), params)
            report(lanes, lane, state, params)

    def step_lanes(lanes: Any, begin: int, end: int) -> None:
        params = load_params(pointer(lanes[CONTEXT]))
        for lane in range(begin, end):
            state, rng = state_of(lanes, lane), generator_at(lanes[RANDOM] + 32 * lane)
            reward, terminated = step(state, action_of(lanes, lane), rng, params)
            report(lanes, lane, state, params)
            reward_of(lanes, lane)[0] = reward
            terminated_of(lanes, lane)[0] = terminated != 0

    def report_lanes(lanes: Any, begin: int, end: int) -> None:
        params = load_params(pointer(lanes[CONTEXT]))
        for lane in range(begin, end):
            report(lanes, lane, state_of(lanes, lane), params)

    loops = {"reset": reset_lanes, "step": step_lanes, "report": report_lanes}
    return {part: guarded(inlined(loop)) for part, loop in loops.items()}


def _action_getter(env: FunctionEnvironment) -> tuple[Any, Any]:
    """The type of the action that `step` takes, and a function that gives a lane's."""
    actions, codec = env.actions, env._action_codec
    shape = (actions.size,) if isinstance(actions, Box) else ()
    dtype: Any = np.float64 if shape else np.int64
    if codec:
        shape = (len(codec.whole),) if codec.given.shape is None else codec.given.shape
        dtype = np.int64 if codec.whole.all() else np.float64

    if isinstance(actions, Discrete):
        index_of = row_getter(ACTION, (1,), np.int64)
        first = codec.first if codec else np.zeros(1, np.int64)
        if not shape:
            start = int(first[0])
            return types.int64, inlined(lambda lanes, lane: start + index_of(lanes, lane)[0])
        numbers_of = _unravelling(index_of, np.array(actions.counts), first)
    elif codec and codec.whole.any():
        numbers_of = _decoding(row_getter(ACTION, (actions.size,), np.float64), codec, dtype)
    elif shape:
        return types.Array(types.float64, len(shape), "C"), row_getter(ACTION, shape, np.float64)
    else:
        numbers_of = row_getter(ACTION, (1,), np.float64)

    number = numba.from_dtype(np.dtype(dtype))
    if not shape:
        return number, inlined(lambda lanes, lane: numbers_of(lanes, lane)[0])
    shaped = inlined(lambda lanes, lane: numbers_of(lanes, lane).reshape(shape))
    return types.Array(number, len(shape), "C"), shaped


def _unravelling(index_of: Any, counts: NDArray[np.int64], first: NDArray[np.int64]) -> Any:
    """`ActionCodec.decode` for an index."""

    @inlined
    def numbers_of(lanes: Any, lane: int) -> Any:
        index, numbers = index_of(lanes, lane)[0], first.copy()
        for i in range(len(counts) - 1, -1, -1):
            numbers[i] += index % counts[i]
            index //= counts[i]
        return numbers

    return numbers_of


def _decoding(vector_of: Any, codec: ActionCodec, dtype: Any) -> Any:
    """`ActionCodec.decode` for a vector."""
    starts, counts, whole, rounding = codec.starts, codec.counts, codec.whole, codec.rounding
    low, high, raw = codec.low, codec.high, codec.raw

    @inlined
    def numbers_of(lanes: Any, lane: int) -> Any:
        vector, numbers = vector_of(lanes, lane), np.empty(len(starts), dtype)
        for i, start in enumerate(starts):
            if counts[i]:
                best = start
                for j in range(start + 1, start + counts[i]):
                    if vector[j] > vector[best] and not (raw and vector[best] > 0):
                        best = j
                numbers[i] = low[i] + best - start
            elif whole[i]:
                numbers[i] = min(max(rounding(vector[start]), low[i]), high[i])
            else:
                numbers[i] = vector[start]
        return numbers

    return numbers_of


def _reporter(env: FunctionEnvironment, compiled: Callable[[str], Any]) -> Any:
    """A function that writes a lane's observation and mask."""
    discrete, size = isinstance(env.observations, Discrete), env.observations.size
    observation_of = row_getter(OBSERVATION, (size,), np.int64 if discrete else np.float64)
    if "observe" in env._functions:
        observe = compiled("observe")
        check_entries("observe", return_type(observe), size, whole=discrete)
    elif env._blank_state.shape == (size,) and size <= 16:
        # A tuple stays in registers. One wide load of what was just stored piecemeal would stall.
        observe = inlined(lambda state, params: as_tuple(state, size))
    else:
        observe = inlined(lambda state, params: state)

    first = env._observation_codec.first if env._observation_codec else np.zeros(0, np.int64)
    shifted = size if first.any() else 0

    @inlined
    def report(lanes: Any, lane: int, state: Any, params: Any) -> None:
        row = observation_of(lanes, lane)
        if not write_row(row, observe(state, params)):
            raise ValueError("observe: must return as many entries as `observations` has")
        for i in range(shifted):  # Kernels count from 0.
            row[i] -= first[i]

    if "mask" not in env._functions:
        return report
    assert isinstance(env.actions, Discrete)
    mask, mask_of = compiled("mask"), row_getter(MASK, (env.actions.n,), np.bool_)
    check_entries("mask", return_type(mask), env.actions.n, whole=True)

    @inlined
    def report_with_mask(lanes: Any, lane: int, state: Any, params: Any) -> None:
        report(lanes, lane, state, params)
        if not write_row(mask_of(lanes, lane), mask(state, params)):
            raise ValueError("mask: must return a flag per action")

    return report_with_mask
