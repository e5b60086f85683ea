"""Numba kernels around a user's function of outcomes, which is inlined into each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from fastrl._numba import attempt, compile_function, params_loader, return_type
from fastrl.planning._function_outcomes import each, is_null, read, require_outcomes, unravel

# What the survey finds wrong with a pair.
FINE, OUT_OF_RANGE, BAD_PROBABILITY, BAD_REWARD, BAD_SUM, NO_ACTION = range(6)

SURVEY = np.dtype(
    [
        ("state", "i8"),  # Where it is.
        ("action", "i8"),
        ("culprit", "f8"),  # The number that is wrong.
        ("pairs", "i8"),  # That are allowed.
        ("outcomes", "i8"),
        ("longest", "i8"),
        ("cancelled", "f8"),  # The most by which a mean of |reward| exceeds the |mean reward|.
        ("terminates", "?"),
        ("varies", "?"),  # Whether the outcomes of some pair differ in their rewards.
    ],
    align=True,
)


class Store(NamedTuple):
    """Where a survey writes the model. It fills each column for as long as that has room."""

    pair: NDArray[np.int64]  # state * actions + action, of each allowed pair.
    first: NDArray[np.int64]  # Each pair's first outcome, and then their count.
    pair_reward: NDArray[np.float64]
    next: NDArray[np.int32]
    probability: NDArray[np.float64]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]

    @classmethod
    def with_room(cls, found: Any, every_pair: int) -> Store:
        """Room for what an earlier survey `found`, in the columns that have something to tell."""
        pairs, outcomes = int(found["pairs"]), int(found["outcomes"])
        return cls(
            np.zeros(pairs if pairs < every_pair else 0, np.int64),
            np.zeros(pairs + 1, np.int64),
            np.zeros(0 if found["varies"] else pairs),
            np.zeros(outcomes, np.int32),
            np.zeros(outcomes),
            np.zeros(outcomes if found["varies"] else 0),
            np.zeros(outcomes if found["terminates"] else 0, bool),
        )


_internal = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, error_model="numpy")


class Kernels:
    """`sweep` is a FunctionRows::Kernel (csrc/planning/function_rows.h). `survey` checks states.

    The shape and the number of actions are constants in them, which spares their divisions.
    """

    def __init__(
        self, function: Callable[..., Any], shape: Any, actions: int, params_type: Any
    ) -> None:
        arguments = {"state": numba.typeof(shape), "action": types.int64}
        outcomes = compile_function("function", function, arguments, params_type)
        require_outcomes(return_type(outcomes), arguments["state"])
        load_params = params_loader(params_type)
        self.params_type = params_type
        self.sweep = _compile_sweep(outcomes, load_params, shape, actions)
        self.survey = _compile_survey(outcomes, shape, actions)


def _compile_sweep(outcomes: Any, load_params: Any, shape: Any, actions: int) -> Any:
    @_internal
    def sweep(address, values, discount, rewarded, begin, count, listed, out):  # type: ignore[no-untyped-def]
        params = load_params(address)
        for i in range(count):
            row = np.uint64(begin + i if is_null(listed) else listed[i])
            state, action = divmod(row, np.uint64(actions))
            total = rewards = future = 0.0
            for given in each(outcomes(unravel(state, shape), np.int64(action), params)):
                p, successor, reward, terminated = read(given, shape)
                if p == 0:
                    continue
                total += p
                rewards += p * reward
                if successor >= 0 and not terminated:
                    future += p * values[successor]
            if total > 0 and rewards > -np.inf:
                out[i] = ((rewards if rewarded else 0.0) + discount * future) / total
            else:
                out[i] = -np.inf if rewarded else 0.0

    pointer, floats, integer = types.voidptr, types.CPointer(types.float64), types.int64
    head = pointer, pointer, floats, types.float64
    signature = types.int32(*head, integer, integer, integer, types.CPointer(integer), floats)

    @numba.cfunc(signature)
    def callback(failure, address, values, discount, rewarded, begin, count, listed, out):  # type: ignore[no-untyped-def]
        arguments = address, values, discount, rewarded, begin, count, listed, out
        return attempt(failure, sweep, arguments)

    return callback


def _compile_survey(outcomes: Any, shape: Any, actions: int) -> Any:
    @numba.njit(nogil=True, no_cfunc_wrapper=True, error_model="numpy")
    def survey(params, begin, end, surveys, store):  # type: ignore[no-untyped-def]
        """Add the states to surveys[0], and their outcomes to `store`."""
        found = surveys[0]
        for state in range(begin, end):
            found.state, allowed = state, False
            for action in range(actions):
                found.action, count = action, 0
                total = rewards = size = 0.0
                stray = ends = varies = False
                last_reward = 0.0
                for given in each(outcomes(unravel(np.uint64(state), shape), action, params)):
                    p, successor, reward, terminated = read(given, shape)
                    if not 0 <= p < np.inf:
                        found.culprit = p
                        return BAD_PROBABILITY
                    if p == 0:
                        continue
                    if not reward < np.inf:
                        found.culprit = reward
                        return BAD_REWARD
                    place = found.outcomes + count
                    if place < len(store.next):
                        store.next[place] = successor if successor >= 0 else state
                        store.probability[place] = p
                        if place < len(store.reward):
                            store.reward[place] = reward
                        if place < len(store.terminated):
                            store.terminated[place] = terminated
                    varies |= count > 0 and reward != last_reward
                    last_reward = reward
                    count += 1
                    total += p
                    rewards += p * reward
                    size += p * abs(reward)
                    ends |= terminated
                    stray |= successor < 0 and not terminated
                if count == 0 or rewards == -np.inf:
                    continue
                if stray:
                    return OUT_OF_RANGE
                if abs(total - 1) > 1e-5:
                    found.culprit = total
                    return BAD_SUM
                allowed = True
                found.outcomes += count
                if found.pairs + 1 < len(store.first):
                    store.first[found.pairs + 1] = found.outcomes
                    if found.pairs < len(store.pair):
                        store.pair[found.pairs] = state * actions + action
                    if found.pairs < len(store.pair_reward):
                        store.pair_reward[found.pairs] = last_reward
                found.pairs += 1
                found.varies |= varies
                found.longest = max(found.longest, count)
                found.cancelled = max(found.cancelled, size - abs(rewards))
                found.terminates |= ends
            if not allowed:
                return NO_ACTION
        return FINE

    return survey
