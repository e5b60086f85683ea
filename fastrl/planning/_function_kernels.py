"""The two loops over a user's function of outcomes: a sweep, and a survey that checks them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastrl._base import memory
from fastrl._numba import Compiler, Loop, Pointer
from fastrl._numba.outcomes import each, read, require_outcomes, unravel

Shape = int | tuple[int, ...]

# What the survey finds wrong with a pair.
FINE, OUT_OF_RANGE, BAD_PROBABILITY, BAD_REWARD, BAD_SUM, NO_ACTION = range(6)

SURVEY = np.dtype(
    [
        ("fault", "i8"),
        ("state", "i8"),  # The pair that it has reached.
        ("action", "i8"),
        ("culprit", "f8"),  # The number that is wrong.
        ("pairs", "i8"),  # How many are allowed.
        ("outcomes", "i8"),
        ("longest", "i8"),  # The most outcomes of one pair.
        ("cancelled", "f8"),  # The most by which a mean of |reward| exceeds the |mean reward|.
        ("terminates", "?"),
        ("varies", "?"),  # Whether the outcomes of some pair differ in their rewards.
    ],
    align=True,
)


class Store(NamedTuple):
    """Where a survey writes the model. It skips the columns that are empty."""

    pair: NDArray[np.int64]  # state * actions + action, of each allowed pair.
    first: NDArray[np.int64]  # Each pair's first outcome, and then their count.
    pair_reward: NDArray[np.float64]
    next: NDArray[np.int32]
    probability: NDArray[np.float64]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]

    @classmethod
    def with_room(cls, found: Any, every_pair: int) -> Store:
        """Room for what an earlier survey `found`, in the columns that the model needs."""
        pairs, outcomes = int(found["pairs"]), int(found["outcomes"])
        # The model is assembled while the columns live, so the sum is what must fit.
        size = (44.0 if found["varies"] else 25.0) * outcomes + 48.0 * pairs
        memory.require(f"storing a model with {outcomes} outcomes", size)
        return cls(
            np.zeros(pairs if pairs < every_pair else 0, np.int64),
            np.zeros(pairs + 1, np.int64),
            np.zeros(0 if found["varies"] else pairs),
            np.zeros(outcomes, np.int32),
            np.zeros(outcomes),
            np.zeros(outcomes if found["varies"] else 0),
            np.zeros(outcomes if found["terminates"] else 0, bool),
        )


NOWHERE = Store.with_room(np.zeros(1, SURVEY)[0], 0)  # For a survey that only checks.


def sweeping(compiler: Compiler, shape: Shape, actions: int) -> Loop:
    """Score a range of pairs. The frame is FunctionRows::Arguments (csrc/planning/function_rows.h).

    The shape and the number of actions are constants in the code, which spares their divisions.
    """
    outcomes = _compile(compiler, shape)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        for i in range(end - begin):
            row = np.uint64(frame.listed[i] if len(frame.listed) else begin + i)
            state, action = divmod(row, np.uint64(actions))
            total = rewards = future = 0.0
            for given in each(outcomes(unravel(state, shape), np.int64(action), params)):
                p, successor, reward, terminated = read(given, shape)
                if p == 0:
                    continue
                total += p
                rewards += p * reward
                if successor >= 0 and not terminated:
                    future += p * frame.values[successor]
            if total > 0 and rewards > -np.inf:
                paid = rewards if frame.own_rewards else 0.0
                frame.out[i] = (paid + frame.discount * future) / total
            else:
                frame.out[i] = -np.inf if frame.own_rewards else 0.0

    floats, listed = Pointer(np.float64), Pointer(np.int64)
    return Loop(loop, values=floats, discount=float, own_rewards=int, listed=listed, out=floats)


def surveying(compiler: Compiler, shape: Shape, actions: int) -> Loop:
    """Check a range of states, add them to a SURVEY, and write their outcomes to a Store."""
    outcomes = _compile(compiler, shape)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        found = frame.survey[0]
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
                        found.fault, found.culprit = BAD_PROBABILITY, p
                        return
                    if p == 0:
                        continue
                    if not reward < np.inf:
                        found.fault, found.culprit = BAD_REWARD, reward
                        return
                    place = found.outcomes + count
                    if place < frame.room_for_outcomes:
                        frame.next[place] = successor if successor >= 0 else state
                        frame.probability[place] = p
                        if len(frame.reward):
                            frame.reward[place] = reward
                        if len(frame.terminated):
                            frame.terminated[place] = terminated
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
                if stray or abs(total - 1) > 1e-5:
                    found.fault, found.culprit = OUT_OF_RANGE if stray else BAD_SUM, total
                    return
                allowed = True
                found.outcomes += count
                if found.pairs < frame.room_for_pairs:
                    frame.first[found.pairs + 1] = found.outcomes
                    if len(frame.pair):
                        frame.pair[found.pairs] = state * actions + action
                    if len(frame.pair_reward):
                        frame.pair_reward[found.pairs] = last_reward
                found.pairs += 1
                found.varies |= varies
                found.longest = max(found.longest, count)
                found.cancelled = max(found.cancelled, size - abs(rewards))
                found.terminates |= ends
            if not allowed:
                found.fault = NO_ACTION
                return

    columns = {name: Pointer(column.dtype) for name, column in NOWHERE._asdict().items()}
    return Loop(loop, survey=Pointer(SURVEY), room_for_pairs=int, room_for_outcomes=int, **columns)


def _compile(compiler: Compiler, shape: Shape) -> Any:
    outcomes = compiler.compile("function", {"state": shape, "action": 0})
    require_outcomes(outcomes, shape)
    return outcomes
