"""A user's function of outcomes, and the two loops over it: a sweep, and a survey that checks."""

import copy
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl._core.planning import Model
from fastrl._numba import Compiler, Functions, Loop, Pointer
from fastrl._numba.callbacks import call, new_frame
from fastrl._numba.outcomes import each, read, require_outcomes, unravel
from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._models.tables import MOST_STATES, Pairs, Table

Shape = int | tuple[int, ...]

PAIRS_BETWEEN_INTERRUPTS = 2**16
BYTES_PER_STATE = 32  # In the leanest solve. A model too large for that is not worth surveying.

SURVEY = np.dtype(
    [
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


class Fault(Exception):
    """What a survey finds wrong. Compiled code cannot format, so its message is a template."""

    kind: type[Exception] = ValueError


class Stray(Fault):
    kind = IndexError


def _store(found: Any, every_pair: int) -> dict[str, Any]:
    """Room for the model that an earlier survey `found`. A survey skips the empty columns."""
    pairs, outcomes = int(found["pairs"]), int(found["outcomes"])
    # The model is assembled while the columns live, so the sum is what must fit.
    size = (44.0 if found["varies"] else 25.0) * outcomes + 48.0 * pairs
    memory.require(f"storing a model with {outcomes} outcomes", size)
    return {
        "pair": np.zeros(pairs if pairs < every_pair else 0, np.int64),  # As `Pairs.flat`.
        "pair_reward": np.zeros(0 if found["varies"] else pairs),
        "first": np.zeros(pairs + 1, np.int64),  # This and the rest make a `Table`.
        "next": np.zeros(outcomes, np.int32),
        "probability": np.zeros(outcomes),
        "reward": np.zeros(outcomes if found["varies"] else 0),
        "terminated": np.zeros(outcomes if found["terminates"] else 0, bool),
    }


NOWHERE = _store(np.zeros(1, SURVEY)[0], 0)  # For a survey that only checks.


class OutcomeFunction:
    """A function on a space of states and actions. Once it is bound to params, it has a `model`."""

    axes = None

    def __init__(self, function: Callable[..., Any], shape: Any, num_actions: Any) -> None:
        self.sizes = tuple(checks.integer("shape", n, 1) for n in np.atleast_1d(shape).tolist())
        states = checks.integer(
            "shape: the number of states", math.prod(self.sizes), 1, MOST_STATES
        )
        memory.require(f"shape: solving {states} states", BYTES_PER_STATE * states)
        self.functions = Functions({"function": function}, required=("function",), exact=True)
        self.space: Shape = self.sizes if np.ndim(shape) else states
        self.pairs = Pairs(states, checks.integer("num_actions", num_actions, 1, MOST_STATES))

    def bind(self, params: Any) -> Self:
        """Copy `params`, and check every outcome under them."""
        self.given = copy.deepcopy(params)
        self._params = self.functions.prepare(self.given)
        self._found = found = self._survey(NOWHERE)
        length = int(found["outcomes"]) / (self.pairs.states * self.pairs.actions)
        roundings = 2 * int(found["longest"]) + 4
        reward_error = roundings * ROUNDOFF, 2 * roundings * ROUNDOFF * found["cancelled"]
        traits = roundings, bool(found["terminates"]), *reward_error
        sweep = self._callback(sweeping), self._params.address, (self.functions, self._params)
        self.model = Model.from_function(self.pairs.layout(), *sweep, length, traits)
        return self

    def recipe(self) -> tuple[str, dict[str, Any]]:
        """The constructor of `MDP` that made this, and its arguments for the space."""
        return "from_function", {"shape": self.space, "num_actions": self.pairs.actions}

    def tabulate(self) -> tuple[Pairs, Table, Floats | None]:
        """The allowed pairs, their outcomes, and their rewards unless the outcomes have those."""
        store = _store(self._found, self.pairs.states * self.pairs.actions)
        self._survey(store)
        filled: list[Any] = [column if len(column) else None for column in store.values()]
        flat, rewards, *columns = filled
        return Pairs(self.pairs.states, self.pairs.actions, flat), Table(*columns), rewards

    def _callback(self, build: Callable[..., Any]) -> int:
        constants = self.space, self.pairs.actions
        return self.functions.callback(build, ("function",), self._params, *constants)

    def _survey(self, store: dict[str, Any]) -> Any:
        """Check every outcome, write them to `store`, and return a record of SURVEY."""
        surveys, states = np.zeros(1, SURVEY), self.pairs.states
        stride, found = 1 + PAIRS_BETWEEN_INTERRUPTS // self.pairs.actions, surveys[0]
        survey, room = self._callback(surveying), (len(store["first"]) - 1, len(store["next"]))
        frame = new_frame(self._params, surveys, *room, *store.values())
        try:
            for begin in range(0, states, stride):
                call(survey, frame, begin, min(begin + stride, states))
        except Exception as error:
            place = tuple(map(int, np.unravel_index(found["state"], self.sizes)))
            state = place if isinstance(self.space, tuple) else place[0]
            pair = f"state {state}, action {found['action']}"
            if isinstance(error, Fault):
                details = {"state": state, "shape": self.space, "culprit": found["culprit"]}
                raise error.kind("function: " + str(error).format(pair=pair, **details)) from None
            error.add_note(f"function: raised this in {pair}")
            raise
        return found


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
    """Check a range of states, add them to a SURVEY, and write their outcomes to a store."""
    outcomes = _compile(compiler, shape)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        found = frame.survey[0]
        for state in range(begin, end):
            found.state, allowed = state, False
            for action in range(actions):
                found.action, count = action, 0
                total = rewards = size = last_reward = 0.0
                stray = ends = varies = False
                for given in each(outcomes(unravel(np.uint64(state), shape), action, params)):
                    p, successor, reward, terminated = read(given, shape)
                    if not 0 <= p < np.inf:
                        found.culprit = p
                        raise Fault("{pair} has probability {culprit}; it must be from 0 to 1")
                    if p == 0:
                        continue
                    if not reward < np.inf:
                        found.culprit = reward
                        raise Fault("{pair} has reward {culprit}; it must be finite, or -inf")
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
                if stray:
                    raise Stray("{pair} leads to a state that is out of range for shape={shape}")
                if abs(total - 1) > 1e-5:
                    found.culprit = total
                    raise Fault("{pair} sums to {culprit:.9g}, not 1")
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
                raise Fault("state {state} has no allowed action")

    columns = {name: Pointer(column.dtype) for name, column in NOWHERE.items()}
    return Loop(loop, survey=Pointer(SURVEY), room_for_pairs=int, room_for_outcomes=int, **columns)


def _compile(compiler: Compiler, shape: Shape) -> Any:
    outcomes = compiler.compile("function", {"state": shape, "action": 0})
    require_outcomes(outcomes, shape)
    return outcomes
