"""A model that is a function, and never a matrix."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl._core.planning import Model, Sampler
from fastrl._numba import Functions
from fastrl._numba.callbacks import call, new_frame
from fastrl.planning import _function_kernels as kernels
from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._models.mdp import MDP
from fastrl.planning._models.tables import MOST_STATES, Pairs, Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PAIRS_BETWEEN_INTERRUPTS = 2**16
BYTES_PER_STATE = 32  # In the leanest solve. A model too large for that is not worth surveying.

_FAULTS = {
    kernels.OUT_OF_RANGE: (IndexError, "{pair} leads to a state that is out of range for {shape}"),
    kernels.BAD_PROBABILITY: (
        ValueError,
        "{pair} has probability {culprit}; it must be from 0 to 1",
    ),
    kernels.BAD_REWARD: (ValueError, "{pair} has reward {culprit}; it must be finite, or -inf"),
    kernels.BAD_SUM: (ValueError, "{pair} sums to {culprit:.9g}, not 1"),
    kernels.NO_ACTION: (ValueError, "state {state} has no allowed action"),
}


class FunctionMDP(MDP):
    """What `MDP.from_function` returns. Every outcome is checked once, when it is made."""

    _outcomes = _terminal = None

    def __init__(
        self,
        function: Callable[..., Any],
        shape: Any,
        num_actions: int,
        params: Any,
        start: Any,
        time_limit: int | None,
    ) -> None:
        sizes = tuple(checks.integer("shape", n, 1) for n in np.atleast_1d(shape).tolist())
        states = checks.integer("shape: the number of states", math.prod(sizes), 1, MOST_STATES)
        memory.require(f"shape: solving {states} states", BYTES_PER_STATE * states)
        self._functions = Functions({"function": function}, required=("function",), exact=True)
        self._shape = sizes
        self._space = sizes if np.ndim(shape) else states
        self._actions = checks.integer("num_actions", num_actions, 1, MOST_STATES)
        if isinstance(start, tuple) and np.ndim(shape) and len(start) == len(sizes) != states:
            start = np.ravel_multi_index(start, sizes)
        self._set_episodes(states, start, None, time_limit)
        self._bind(params)

    def with_params(self, params: Any) -> FunctionMDP:
        """Build the model of the same function under other parameters.

        Args:
            params: They are copied. Only new types of them compile the function again.

        Returns:
            A new model.

        Example:
            >>> mdp = fastrl.MDP.from_function(
            ...     lambda state, action, pay: (1.0, state, pay), shape=1, num_actions=1, params=1.0
            ... )
            >>> mdp.with_params(3.0).rewards.tolist()
            [[3.0]]
        """
        mdp = self._copy()
        mdp._bind(params)
        return mdp

    def _bind(self, params: Any) -> None:
        self._given = copy.deepcopy(params)
        self._params = self._functions.prepare(self._given)
        self._found = found = self._survey(kernels.NOWHERE)
        states = self.num_states
        count, roundings = int(found["outcomes"]), 2 * int(found["longest"]) + 4
        self._rows = Model.from_function(
            states,
            self._actions,
            self._callback(kernels.sweeping),
            self._params.address,
            (self._functions, self._params),
            count / (states * self._actions),
            roundings,
            bool(found["terminates"]),
            roundings * ROUNDOFF,
            2 * roundings * ROUNDOFF * found["cancelled"],
        )

    @property
    def _model(self) -> Model:  # type: ignore[override]
        """Every solver reads this, so it is where a changed global is refused."""
        self._functions.require_unchanged()
        return self._rows

    @property
    def num_states(self) -> int:
        return math.prod(self._shape or ())

    @property
    def num_actions(self) -> int:
        return self._actions

    def _callback(self, build: Callable[..., Any]) -> int:
        constants = self._space, self._actions
        return self._functions.callback(build, ("function",), self._params, *constants)

    def _survey(self, store: kernels.Store) -> Any:
        """Check every outcome, write them to `store`, and return a record of kernels.SURVEY."""
        surveys, states = np.zeros(1, kernels.SURVEY), self.num_states
        stride, found = 1 + PAIRS_BETWEEN_INTERRUPTS // self._actions, surveys[0]
        survey = self._callback(kernels.surveying)
        frame = new_frame(self._params, surveys, len(store.first) - 1, len(store.next), *store)

        def place() -> dict[str, Any]:
            state = tuple(map(int, np.unravel_index(found["state"], self.shape)))
            named = state if isinstance(self._space, tuple) else state[0]
            return {"state": named, "pair": f"state {named}, action {found['action']}"}

        for begin in range(0, states, stride):
            end = min(begin + stride, states)
            try:
                call(survey, frame, begin, end)
            except Exception as error:
                error.add_note(f"function: raised this in {place()['pair']}")
                raise
            if found["fault"]:
                kind, text = _FAULTS[found["fault"]]
                details = {"shape": f"shape={self._space}", "culprit": found["culprit"], **place()}
                raise kind("function: " + text.format(**details))
        return found

    @cached_property
    def _materialized(self) -> MDP:
        found, states = self._found, self.num_states
        store = kernels.Store.with_room(found, states * self._actions)
        self._survey(store)
        columns: list[Any] = [column if len(column) else None for column in store]
        flat, first, rewards, *outcomes = columns
        pairs, table = Pairs(states, self._actions, flat), Table(first, *outcomes)
        mdp = MDP._of_table(pairs, table, rewards, time_limit=self.time_limit)
        mdp._shape, mdp._start = self._shape, self._start
        return mdp

    def materialize(self) -> MDP:
        self._functions.require_unchanged()
        return self._materialized

    def with_rewards(self, rewards: Any) -> MDP:
        return self.materialize().with_rewards(rewards)

    @property
    def _sampler(self) -> Sampler:
        return self.materialize()._sampler

    @property
    def rewards(self) -> Floats:
        return self._model.score(np.zeros(self.num_states), 0, True).reshape(self.num_states, -1)

    @property
    def transitions(self) -> csr_array:
        return self.materialize().transitions

    def __reduce__(self) -> Any:
        rebuild = operator.methodcaller(
            "from_function",
            self._functions.portable()["function"],
            shape=self._space,
            num_actions=self._actions,
            start=self._start,
            time_limit=self.time_limit,
            params=self._given,
        )
        return rebuild, (MDP,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier versions pickled the attributes."""
        names = "_function", "_space", "_actions", "_given", "_start", "_time_limit"
        FunctionMDP.__init__(self, *(state[name] for name in names))
