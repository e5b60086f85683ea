"""The model that every planner takes."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrl import _checks
from fastrl._core.planning import Model, Sampler
from fastrl.planning import _columns, _inputs
from fastrl.planning._assemble import Terminal, assemble
from fastrl.planning._gymnasium import read_gymnasium
from fastrl.planning._rewards import replace_rewards
from fastrl.planning._stored import pair_rows, put_together, take_apart
from fastrl.planning._table import (
    NO_OUTCOMES,
    Flags,
    Floats,
    Outcomes,
    Table,
    by_state_and_action,
    offsets,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from scipy.sparse import csr_array

    from fastrl.planning._function import FunctionMDP
    from fastrl.planning._solution import Solution


class MDP:
    """A finite Markov decision process with S states and A actions. It never changes once built.

    Args:
        transitions: Probabilities, dense (S, A, S), or (S*A, S) in any SciPy sparse format, where
            row s*A + a belongs to state s and action a. A row must sum to 1 within 1e-5, and is
            divided by its sum.
        rewards: (S, A), with -inf for a forbidden action, whose row is never read. Also (S,) on
            the state that is left, or shaped like `transitions`, on each transition.
        row_of: (S, A) integers. Pair (s, a) then has row row_of[s, a] of an (N, S) `transitions`,
            which is summed once a sweep however many pairs share it.
        start: One state, or a distribution (S,). By default, uniform over non-terminal states.
        terminal: States, or a mask (S,). Entering one ends the episode, so its value is 0; with
            rewards on states, it pays its own reward first.
        time_limit: The steps after which a simulated episode is truncated. Solvers ignore it.
    """

    _model: Model
    _outcomes: Outcomes | None
    _terminal: Terminal | None
    _start: Floats | None
    _time_limit: int | None
    _shape: tuple[int, ...] | None = None

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        *,
        row_of: Any = None,
        start: Any = None,
        terminal: Any = None,
        time_limit: int | None = None,
    ) -> None:
        pairs, rows = _inputs.read_transitions(transitions, row_of)
        on, rewards = _inputs.read_rewards(rewards, pairs.states, pairs.actions)
        stops = _inputs.read_terminal(terminal, pairs.states, rewards if on == "states" else None)
        if on == "states":
            rewards = np.repeat(rewards, pairs.actions)
        elif on == "transitions":
            (pairs, rows), rewards = _inputs.reward_outcomes(pairs, rows, rewards), None
        self._set_episodes(pairs.states, start, stops, time_limit)
        self._model, self._outcomes = assemble(pairs, rows, rewards, stops)

    def _set_episodes(
        self, states: int, start: Any, terminal: Terminal | None, time_limit: int | None
    ) -> None:
        self._start = None if start is None else _inputs.read_start(start, states)
        self._terminal = terminal and replace(terminal, reward=terminal.reward.copy())
        self._time_limit = (
            None if time_limit is None else _checks.integer("time_limit", time_limit, 1)
        )

    @classmethod
    def from_transitions(
        cls,
        state: Any,
        action: Any,
        next_state: Any,
        probability: Any,
        reward: Any,
        terminated: Any = False,
        *,
        num_states: int | None = None,
        num_actions: int | None = None,
        start: Any = None,
        terminal: Any = None,
        time_limit: int | None = None,
    ) -> Self:
        """From a table with one line per outcome, in any order: six columns of shape (N,).

        A pair that is not listed is forbidden, and takes no memory. One next state may be listed
        twice for a pair, with two rewards. Any column after `state` may be a single value. A state
        needs no line if it is `terminal`, or if every line into it is `terminated`.
        """
        given = {
            "state": state,
            "action": action,
            "next_state": next_state,
            "probability": probability,
            "reward": reward,
            "terminated": terminated,
        }
        columns, states, actions = _columns.read_columns(given, num_states, num_actions)
        pairs, table = _columns.group_by_pair(columns, states, actions)
        mdp = cls.__new__(cls)
        stops = _columns.with_final_states(_inputs.read_terminal(terminal, states), columns, states)
        mdp._set_episodes(pairs.states, start, stops, time_limit)
        mdp._model, mdp._outcomes = assemble(pairs, table, None, stops)
        return mdp

    @staticmethod
    def from_action_matrices(transitions: Any, rewards: Any, **options: Any) -> MDP:
        """From one (S, S) matrix per action, dense or sparse, as pymdptoolbox has them.

        `rewards` is (S, A), or (S,), or again one (S, S) matrix per action. The options are
        `start`, `terminal` and `time_limit`.
        """
        stacked = _inputs.stack_actions("transitions", transitions)
        if _inputs.holds_matrices(rewards):
            rewards = _inputs.stack_actions("rewards", rewards)
        return MDP(stacked, rewards, **options)

    @staticmethod
    def from_gymnasium(env: Any) -> MDP:
        """From an environment with a table `P`, such as Taxi, with its start and time limit."""
        columns, options = read_gymnasium(env)
        return MDP.from_transitions(*columns, **options)

    @staticmethod
    def from_function(
        function: Callable[..., Any],
        *,
        shape: int | Sequence[int],
        num_actions: int,
        params: Any = None,
        start: Any = None,
        time_limit: int | None = None,
    ) -> FunctionMDP:
        """From `function(state, action, params)`, which Numba compiles. No matrix is stored.

        It yields or returns the outcomes, each (probability, next state, reward), with `terminated`
        as a fourth item of all or of none. No outcome, or a reward of -inf, forbids the action.

        Args:
            shape: The number of states, or a tuple, and then states are tuples of indices into it.
                Results number them as `numpy.ravel_multi_index` does.
            params: Numbers and arrays, alone or in a tuple, dict or dataclass. They are copied.
            start: As for `MDP`, or a state's tuple.
        """
        from fastrl.planning._function import FunctionMDP

        return FunctionMDP(function, shape, num_actions, params, start, time_limit)

    def with_rewards(self, rewards: Any) -> MDP:
        """The same process with other rewards, in any form that `MDP` takes. The rows are shared.

        A reward of -inf forbids an action. One that is forbidden already must stay so.
        """
        mdp = self._copy()
        mdp._model, mdp._outcomes, mdp._terminal = replace_rewards(
            self._model, self._outcomes, self._terminal, rewards
        )
        return mdp

    def materialize(self) -> MDP:
        """The model with its rows stored, which is this one unless it came from a function."""
        return self

    def _copy(self) -> Self:
        mdp = type(self).__new__(type(self))
        vars(mdp).update(self._fields())
        return mdp

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHED}

    @cached_property
    def _sampler(self) -> Sampler:
        """What csrc/planning/sampler.h draws episodes from."""
        kept = self._outcomes or NO_OUTCOMES
        return Sampler(self._model, self.start, kept.pairs, *vars(kept.table).values())

    def _show(self, solution: Solution) -> str:
        """What `print(solution)` shows."""
        return repr(solution)

    def _draw(self, solution: Solution, ax: Any) -> None:
        if len(self.shape) == 2:
            ax.figure.colorbar(ax.imshow(solution.values.reshape(self.shape)), label="value")
        else:
            ax.plot(solution.values)
            ax.set(xlabel="state", ylabel="value")

    @property
    def shape(self) -> tuple[int, ...]:
        """`values.reshape(mdp.shape)` arranges values as the states are: (S,) unless on a grid."""
        return self._shape or (self.num_states,)

    @property
    def num_states(self) -> int:
        """S, terminal states included."""
        return self._model.states

    @property
    def num_actions(self) -> int:
        """A, of which a state may allow only some."""
        return self._model.actions

    @property
    def time_limit(self) -> int | None:
        """The steps after which a simulated episode is truncated, if any."""
        return self._time_limit

    @cached_property
    def start(self) -> Floats:
        """The distribution of the first state, (S,)."""
        chances = np.ones(self.num_states) if self._start is None else self._start.view()
        if self._start is None:
            if self._terminal is not None and not self._terminal.mask.all():
                chances[self._terminal.mask] = 0
            chances /= chances.sum()
        chances.setflags(write=False)
        return chances

    @property
    def rewards(self) -> Floats:
        """The expected reward of each pair, (S, A), and -inf where it is forbidden."""
        return by_state_and_action(self._model, self._model.rewards, -np.inf)

    @property
    def allowed(self) -> Flags:
        """Whether each pair is allowed, (S, A)."""
        return self.rewards > -np.inf

    @property
    def transitions(self) -> csr_array:
        """A sparse (S*A, S) copy of the chances of going on. What a row lacks terminates."""
        table, _ = pair_rows(self._model)
        lengths = by_state_and_action(self._model, np.diff(table.first), 0)
        spread = Table(offsets(lengths.ravel()), table.next, table.probability)
        return spread.matrix(self.num_states)

    @property
    def nbytes(self) -> int:
        """The memory that the model takes, borrowed rows included."""
        kept = (
            []
            if self._outcomes is None
            else [self._outcomes.pairs, *vars(self._outcomes.table).values()]
        )
        return self._model.bytes() + sum(array.nbytes for array in kept if array is not None)

    @property
    def handle(self) -> int:
        """The address that the C API takes as a `fastrl_mdp*`, valid while the model lives."""
        return self._model.handle()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_states} states, {self.num_actions} actions)"

    def __getstate__(self) -> dict[str, Any]:
        return self._fields() | {"_model": take_apart(self._model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _model=put_together(*state["_model"]))


_CACHED = {"start", "_sampler", "_materialized"}


def require_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        hint = "; see MDP.from_gymnasium" if hasattr(mdp, "unwrapped") else ""
        raise TypeError(f"mdp: must be an MDP, not {type(mdp).__name__}{hint}")
    return mdp


def state_values(name: str, mdp: MDP, values: Any) -> Floats:
    """One float for each state."""
    clean = _checks.floats(name, values)
    if clean.shape not in ((mdp.num_states,), mdp.shape):
        raise ValueError(f"{name}: must have shape {(mdp.num_states,)}, not {clean.shape}")
    return clean.ravel()
