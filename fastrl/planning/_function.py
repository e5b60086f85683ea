"""A model that is a function, and never a matrix."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._core import require_memory
from fastrl._core.planning import Model, Sampler
from fastrl._numba import Params
from fastrl.planning import _function_kernels as kernels
from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._models.mdp import MDP
from fastrl.planning._models.tables import MOST_STATES, Pairs, Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PAIRS_BETWEEN_INTERRUPTS = 2**16
BYTES_PER_STATE = 32  # In the leanest solve.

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
        require_memory(BYTES_PER_STATE * states, f"shape: solving {states} states")
        self._function, self._shape = function, sizes
        self._space = sizes if np.ndim(shape) else states
        self._actions = checks.integer("num_actions", num_actions, 1, MOST_STATES)
        if isinstance(start, tuple) and np.ndim(shape) and len(start) == len(sizes) != states:
            start = np.ravel_multi_index(start, sizes)
        self._set_episodes(states, start, None, time_limit)
        self._kernels: kernels.Kernels | None = None
        self._bind(params)

    def with_params(self, params: Any) -> FunctionMDP:
        """The same function with other `params`. Only new types of them compile it again."""
        mdp = self._copy()
        mdp._bind(params)
        return mdp

    def _bind(self, params: Any) -> None:
        self._given = copy.deepcopy(params)
        self._params = Params(self._given)
        if self._kernels is None or self._kernels.params_type != self._params.type:
            self._kernels = kernels.Kernels(
                self._function, self._space, self._actions, self._params.type
            )
        nowhere = kernels.Store.with_room(np.zeros(1, kernels.SURVEY)[0], 0)
        found, states = self._survey(nowhere), math.prod(self.shape)
        self._found = found
        count, roundings = int(found["outcomes"]), 2 * int(found["longest"]) + 4
        self._model = Model.from_function(
            states,
            self._actions,
            self._kernels.sweep.address,
            self._params.address,
            (self._kernels, self._params),
            count / (states * self._actions),
            roundings,
            bool(found["terminates"]),
            roundings * ROUNDOFF,
            2 * roundings * ROUNDOFF * found["cancelled"],
        )

    def _survey(self, store: kernels.Store) -> Any:
        assert self._kernels is not None
        surveys, states = np.zeros(1, kernels.SURVEY), math.prod(self.shape)
        stride, found = 1 + PAIRS_BETWEEN_INTERRUPTS // self._actions, surveys[0]

        def place() -> dict[str, Any]:
            state = tuple(map(int, np.unravel_index(found["state"], self.shape)))
            named = state if isinstance(self._space, tuple) else state[0]
            return {"state": named, "pair": f"state {named}, action {found['action']}"}

        for begin in range(0, states, stride):
            end = min(begin + stride, states)
            try:
                fault = self._kernels.survey(self._params.value, begin, end, surveys, store)
            except Exception as error:
                error.add_note(f"function: raised this in {place()['pair']}")
                raise
            if fault:
                kind, text = _FAULTS[fault]
                details = {"shape": f"shape={self._space}", "culprit": found["culprit"], **place()}
                raise kind("function: " + text.format(**details))
        return found

    @cached_property
    def _materialized(self) -> MDP:
        found, states = self._found, self.num_states
        size = (44.0 if found["varies"] else 25.0) * found["outcomes"] + 48.0 * found["pairs"]
        require_memory(size, f"storing a model with {found['outcomes']} outcomes")
        store = kernels.Store.with_room(found, states * self._actions)
        self._survey(store)
        columns: list[Any] = [column if len(column) else None for column in store]
        flat, first, rewards, *outcomes = columns
        pairs, table = Pairs(states, self._actions, flat), Table(first, *outcomes)
        mdp = MDP._of_table(pairs, table, rewards, time_limit=self.time_limit)
        mdp._shape, mdp._start = self._shape, self._start
        return mdp

    def materialize(self) -> MDP:
        return self._materialized

    def with_rewards(self, rewards: Any) -> MDP:
        return self.materialize().with_rewards(rewards)

    @cached_property
    def _sampler(self) -> Sampler:
        return self.materialize()._sampler

    @property
    def rewards(self) -> Floats:
        return self._model.score(np.zeros(self.num_states), 0, True).reshape(self.num_states, -1)

    @property
    def transitions(self) -> csr_array:
        return self.materialize().transitions

    def __getstate__(self) -> dict[str, Any]:
        return self._fields() | dict.fromkeys(["_model", "_kernels", "_params", "_found"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind(self._given)
