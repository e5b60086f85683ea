"""The model that every planner takes."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrl._base import checks
from fastrl._base.sealed import Sealed
from fastrl._core.planning import Model, Sampler
from fastrl.planning import _columns, _gymnasium, _inputs, _rewards
from fastrl.planning._assemble import Terminal, assemble
from fastrl.planning._labels import Labels
from fastrl.planning._stored import pair_rows, put_together, take_apart
from fastrl.planning._table import (
    NO_OUTCOMES,
    Flags,
    Floats,
    Indices,
    Outcomes,
    Pairs,
    Table,
    by_state_and_action,
    offsets,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray
    from scipy.sparse import csr_array

    from fastrl.planning._function import FunctionMDP
    from fastrl.planning._solution import Solution


class MDP(Sealed):
    """A finite Markov decision process with S states and A actions. It never changes once built.

    A data frame or a series is read by its labels. Labels 0 to n - 1 are the numbers of states or
    actions, and any others are numbered in the order of the first argument that has them.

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

    Raises:
        ValueError: A row is no distribution, or shapes or labels do not agree.
        IndexError: A state or a row is out of range.
    """

    _model: Model
    _outcomes: Outcomes | None
    _terminal: Terminal | None
    _start: Floats | None
    _time_limit: int | None
    _shape: tuple[int, ...] | None = None
    _names: tuple[list[Any] | None, list[Any] | None] = None, None  # Of states, and of actions.
    _hidden_start: str | None = None  # Why the start is not known.

    # What lets `with_rewards` allow a forbidden pair: `row_of` as given, and the model as built.
    _row_of: Indices | None = None
    _origin: MDP | None = None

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
        options = {"row_of": row_of, "start": start, "terminal": terminal, "time_limit": time_limit}
        self._read(Labels(adopts=True), transitions, rewards, **options)

    def _read(
        self,
        labels: Labels,
        transitions: Any,
        rewards: Any,
        *,
        row_of: Any = None,
        start: Any = None,
        terminal: Any = None,
        time_limit: int | None = None,
    ) -> None:
        pairs, rows = _inputs.read_transitions(transitions, row_of, labels)
        on, rewards = _inputs.read_rewards(rewards, pairs.states, pairs.actions, labels)
        paid, shared = rewards if on == "states" else None, pairs.row_of
        stops = _inputs.read_terminal(terminal, pairs.states, labels, paid)
        if on == "states":
            rewards = np.repeat(rewards, pairs.actions)
        elif on == "transitions":
            (pairs, rows), rewards = _inputs.reward_outcomes(pairs, rows, rewards), None
        self._set_episodes(pairs.states, start, stops, time_limit, labels)
        self._model, self._outcomes = assemble(pairs, rows, rewards, stops)
        self._names = labels.states.names, labels.actions.names
        if shared is not None and self._model.pairs < len(shared):
            self._row_of = shared.astype(np.int32)

    @classmethod
    def _of_table(
        cls,
        pairs: Pairs,
        table: Table,
        rewards: Floats | None = None,
        *,
        start: Any = None,
        terminal: Terminal | None = None,
        time_limit: int | None = None,
    ) -> Self:
        """On a table that the model may keep, with `rewards` per pair or else in the table."""
        mdp = cls.__new__(cls)
        mdp._set_episodes(pairs.states, start, terminal, time_limit)
        mdp._model, mdp._outcomes = assemble(pairs, table, rewards, terminal)
        return mdp

    def _set_episodes(
        self,
        states: int,
        start: Any,
        terminal: Terminal | None,
        time_limit: int | None,
        labels: Labels | None = None,
    ) -> None:
        labels = labels or Labels()
        self._start = None if start is None else _inputs.read_start(start, states, labels)
        self._terminal = terminal and replace(terminal, reward=terminal.reward.copy())
        self._time_limit = (
            None if time_limit is None else checks.integer("time_limit", time_limit, 1)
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
        needs no line if it is `terminal`, or if every line into it is `terminated`. Columns that
        are series are matched by their indexes.

        Args:
            state: The state that each outcome leaves, numbered from 0.
            action: Its action, numbered from 0.
            next_state: The state that it leads to.
            probability: Those of a pair must sum to 1 within 1e-5.
            reward: Finite, or -inf to forbid the pair.
            terminated: Whether it ends the episode.
            num_states: By default, one more than the largest state.
            num_actions: By default, one more than the largest action.
            start: As for `MDP`, and so are `terminal` and `time_limit`.

        Returns:
            A sparse model.

        Raises:
            ValueError: A pair's outcomes are no distribution, a state has no action, or the columns
                differ in length or in their labels.
            IndexError: A state or an action is out of range.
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
        stops = _inputs.read_terminal(terminal, states, Labels())
        stops = _columns.with_final_states(stops, columns, states)
        pairs, table = _columns.group_by_pair(columns, states, actions)
        return cls._of_table(pairs, table, start=start, terminal=stops, time_limit=time_limit)

    @staticmethod
    def from_action_matrices(transitions: Any, rewards: Any, **options: Any) -> MDP:
        """From one (S, S) matrix per action, as pymdptoolbox has them.

        Args:
            transitions: The matrices: dense, sparse, or data frames with their labels in any order.
            rewards: (S, A), or (S,), or again one (S, S) matrix per action.
            options: `start`, `terminal` and `time_limit`, as for `MDP`.

        Returns:
            The model.

        Raises:
            ValueError: A row is no distribution, or shapes or labels do not agree.
        """
        labels, mdp = Labels(adopts=True), MDP.__new__(MDP)
        stacked = _inputs.stack_actions("transitions", transitions, labels)
        if _inputs.holds_matrices(rewards):
            rewards = _inputs.stack_actions("rewards", rewards, labels)
        mdp._read(labels, stacked, rewards, **options)
        return mdp

    @staticmethod
    def from_gymnasium(env: Any, *, start: Any = None, time_limit: int | None = None) -> MDP:
        """From an environment with a table `P`, such as Taxi, with its start and time limit.

        Args:
            env: The environment, whose outermost table is read, or such a table itself. States and
                actions count from the `start` of its spaces.
            start: As for `MDP`. By default its `initial_state_distrib`, or else the one state that
                `reset` gives on a copy of it.
            time_limit: In place of its own.

        Returns:
            The model.

        Raises:
            TypeError: It has no table.
            ValueError: A wrapper or an overridden `step` or `reset`, which the message names, may
                make it differ from its table.
        """
        source = _gymnasium.Source(env)
        columns, states = source.columns()
        start, hidden = source.start() if start is None else (start, None)
        time_limit = source.time_limit if time_limit is None else time_limit
        mdp = MDP.from_transitions(*columns, num_states=states, start=start, time_limit=time_limit)
        mdp._hidden_start = hidden
        return mdp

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
        """The same process with other rewards. The rows are shared.

        Args:
            rewards: In any form that `MDP` takes. A reward of -inf forbids an action. A finite one
                on a pair or its transitions allows it again, if `with_rewards` forbade it, or if
                `row_of` gave it the row of an allowed pair.

        Returns:
            A new model.

        Raises:
            ValueError: A pair has a finite reward, and the model does not hold its row.
        """
        on, given = _inputs.read_rewards(rewards, self.num_states, self.num_actions, self._labels())
        model, outcomes, origin = self._model, self._outcomes, self._origin or self
        if _rewards.frees_actions(model, on, given):
            model, outcomes = _rewards.with_held_pairs(
                origin._model, origin._outcomes, origin._terminal, origin._row_of
            )
        mdp = self._copy()
        mdp._model, mdp._outcomes, mdp._terminal = _rewards.replace_rewards(
            model, outcomes, self._terminal, self._start, on, given
        )
        if not self._model.pairs == model.pairs == mdp._model.pairs:
            mdp._origin = origin
        return mdp

    def materialize(self) -> MDP:
        """The model with its rows stored, which is this one unless it came from a function."""
        return self

    def _copy(self) -> Self:
        mdp = type(self).__new__(type(self))
        vars(mdp).update(self._fields())
        return mdp

    def _labels(self) -> Labels:
        return Labels(*self._names)

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CACHED}

    @cached_property
    def _sampler(self) -> Sampler:
        """What csrc/planning/sampler.h draws episodes from."""
        kept = self._outcomes or NO_OUTCOMES
        table = replace(kept.table, next=kept.table.next.astype(np.int32, copy=False))
        return Sampler(self._model, self.start, kept.pairs, *vars(table).values())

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
        if self._hidden_start:
            raise ValueError(self._hidden_start)
        shares = np.ones(self.num_states) if self._start is None else self._start.view()
        if self._start is None:
            if self._terminal is not None and not self._terminal.mask.all():
                shares[self._terminal.mask] = 0
            shares /= shares.sum()
        shares.setflags(write=False)
        return shares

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
        """A sparse (S*A, S) copy of the probabilities of going on. The rest of a row terminates."""
        table, _ = pair_rows(self._model)
        lengths = by_state_and_action(self._model, np.diff(table.first), 0)
        spread = Table(offsets(lengths.ravel()), table.next, table.probability)
        return spread.matrix(self.num_states)

    @property
    def nbytes(self) -> int:
        """The memory that the model takes, borrowed rows included."""
        kept = [self._row_of]
        if self._outcomes is not None:
            kept += [self._outcomes.pairs, *vars(self._outcomes.table).values()]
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


def by_state(name: str, mdp: MDP, given: Any) -> NDArray[Any]:
    """An argument of shape (S,), (S, A) or `mdp.shape` as an array, in the order of its labels."""
    return mdp._labels().by_state(name, given, checks.array(name, given), mdp.num_states)


def state_values(name: str, mdp: MDP, values: Any) -> Floats:
    """One float for each state."""
    clean = checks.floats(name, by_state(name, mdp, values))
    if clean.shape not in ((mdp.num_states,), mdp.shape):
        raise ValueError(f"{name}: must have shape {(mdp.num_states,)}, not {clean.shape}")
    return clean.ravel()
