"""The model that every planner takes, and the ways to build one."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastrl._base import archive
from fastrl._base.arrays import Floats
from fastrl._base.sealed import fastrl_base
from fastrl._core.planning import Model
from fastrl.planning._models import arguments, columns, compiled, gymnasium_tables
from fastrl.planning._models.assembly import assemble
from fastrl.planning._models.base import BaseMDP
from fastrl.planning._models.labels import Labels
from fastrl.planning._models.new_rewards import replace_rewards
from fastrl.planning._models.tables import Pairs, Table, Terminal, offsets

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FILE_VERSION = 1


class MDP(BaseMDP):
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
        ValueError: A row is not a distribution, or shapes or labels do not agree.
        IndexError: A state or a row is out of range.

    Example:
        >>> stay_or_move = [[[1, 0], [0.2, 0.8]], [[0, 1], [1, 0]]]
        >>> mdp = MDP(stay_or_move, [[0, -1], [2, 0]])
        >>> solve(mdp, discount=0.9).policy.tolist()
        [1, 0]
    """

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
        labels = Labels(adopts=True)
        self._read(labels, transitions, rewards, row_of, terminal)
        self._set_episodes(self.num_states, start, time_limit, labels)

    def _read(
        self, labels: Labels, transitions: Any, rewards: Any, row_of: Any, terminal: Any
    ) -> None:
        pairs, rows = arguments.read_transitions(transitions, row_of, labels)
        on, rewards = arguments.read_rewards(rewards, pairs.states, pairs.actions, labels)
        paid, shared = rewards if on == "states" else None, pairs.row_of
        stops = arguments.read_terminal(terminal, pairs.states, labels, paid)
        if on == "states":
            rewards = np.repeat(rewards, pairs.actions)
        elif on == "transitions":
            (pairs, rows), rewards = arguments.reward_outcomes(pairs, rows, rewards), None
        self._unpack(assemble(pairs, rows, rewards, stops))
        if shared is not None and self._model.pairs < len(shared):
            self._row_of = shared.astype(np.int32)

    @classmethod
    def _of_table(
        cls,
        pairs: Pairs,
        table: Table | Floats,
        rewards: Floats | None = None,
        *,
        start: Any = None,
        terminal: Terminal | None = None,
        time_limit: int | None = None,
    ) -> Self:
        """Build on a table that the model may keep, with `rewards` per pair or else in it."""
        mdp = cls.__new__(cls)
        mdp._set_episodes(pairs.states, start, time_limit, Labels())
        mdp._unpack(assemble(pairs, table, rewards, terminal))
        return mdp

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
        """Build a model from a table with one line per outcome: six columns (N,), in any order.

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
            start, terminal, time_limit: As for `MDP`.

        Returns:
            A sparse model.

        Raises:
            ValueError: A pair's outcomes are not a distribution, a state has no action, or the
                columns differ in length or in their labels.
            IndexError: A state or an action is out of range.

        Example:
            >>> lines = [(0, 0, 0, 0.9, 10, False), (0, 0, 1, 0.1, 0, True)]
            >>> mdp = MDP.from_transitions(*zip(*lines))
            >>> solve(mdp, discount=1).values.round(6).tolist()
            [90.0, 0.0]
        """
        given = {"state": state, "action": action, "next_state": next_state}
        given |= {"probability": probability, "reward": reward, "terminated": terminated}
        clean, states, actions = columns.read_columns(given, num_states, num_actions)
        stops = arguments.read_terminal(terminal, states, Labels())
        stops = columns.with_final_states(stops, clean, states)
        pairs, table = columns.group_by_pair(clean, states, actions)
        return cls._of_table(pairs, table, start=start, terminal=stops, time_limit=time_limit)

    @staticmethod
    def from_action_matrices(
        transitions: Any,
        rewards: Any,
        *,
        start: Any = None,
        terminal: Any = None,
        time_limit: int | None = None,
    ) -> MDP:
        """Build a model from one (S, S) matrix per action, as pymdptoolbox has them.

        Args:
            transitions: The matrices: dense, sparse, or data frames with their labels in any order.
            rewards: (S, A), or (S,), or again one (S, S) matrix per action.
            start, terminal, time_limit: As for `MDP`.

        Returns:
            The model.

        Raises:
            ValueError: A row is not a distribution, or shapes or labels do not agree.

        Example:
            >>> stay, swap = np.eye(2), [[0, 1], [1, 0]]
            >>> mdp = MDP.from_action_matrices([stay, swap], [0, 1])
            >>> solve(mdp, discount=0.9).policy.tolist()
            [1, 0]
        """
        labels, mdp = Labels(adopts=True), MDP.__new__(MDP)
        stacked = arguments.stack_actions("transitions", transitions, labels)
        if arguments.holds_matrices(rewards):
            rewards = arguments.stack_actions("rewards", rewards, labels)
        mdp._read(labels, stacked, rewards, None, terminal)
        mdp._set_episodes(mdp.num_states, start, time_limit, labels)
        return mdp

    @staticmethod
    def from_gymnasium(env: Any, *, start: Any = None, time_limit: int | None = None) -> MDP:
        """Build a model from an environment with a table `P`, such as Taxi.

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

        Example:
            >>> import gymnasium
            >>> lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
            >>> lake, lake.time_limit
            (MDP(16 states, 4 actions), 100)
        """
        source = gymnasium_tables.Source(env)
        lines, states = source.columns()
        start, hidden = source.start() if start is None else (start, None)
        time_limit = source.time_limit if time_limit is None else time_limit
        mdp = MDP.from_transitions(*lines, num_states=states, start=start, time_limit=time_limit)
        mdp._hidden_start = hidden
        return mdp

    @staticmethod
    def from_function(
        function: Callable[..., Any],
        *,
        shape: int | Sequence[int],
        num_actions: int,
        start: Any = None,
        time_limit: int | None = None,
        params: Any = None,
    ) -> FunctionMDP:
        """Build a model from a function, which Numba compiles. No matrix is stored.

        Args:
            function: `function(state, action, params)` yields or returns the outcomes, each
                (probability, next state, reward), with `terminated` as a fourth item of all or of
                none. No outcome, or a reward of -inf, forbids the action.
            shape: The number of states, or a tuple, and then states are tuples of indices into it.
                Results number them as `numpy.ravel_multi_index` does.
            num_actions: A.
            start: As for `MDP`, or a state's tuple.
            time_limit: As for `MDP`.
            params: Numbers and arrays, alone or in a tuple, dict or dataclass. They are copied.

        Returns:
            The model. Its `with_params(params)` gives another without compiling again.

        Example:
            >>> def walk(state, action, cost):
            ...     yield 1.0, max(state - action, 0), -cost * state
            >>> mdp = MDP.from_function(walk, shape=3, num_actions=2, params=2.0)
            >>> solve(mdp, discount=0.5).values.round(6).tolist()
            [0.0, -2.0, -5.0]
        """
        return FunctionMDP(function, shape, num_actions, params, start, time_limit)

    @property
    def transitions(self) -> csr_array:
        """A sparse (S*A, S) copy of the probabilities. What a row lacks of 1 terminates."""
        model = self.materialize()._model
        table, _ = compiled.pair_rows(model)
        lengths = compiled.by_state_and_action(model, np.diff(table.first), 0)
        return replace(table, first=offsets(lengths.ravel())).matrix(model.states)

    def with_rewards(self, rewards: Any) -> MDP:
        """Make a model with the same transitions, whose memory it shares, and other rewards.

        Args:
            rewards: In any form that `MDP` takes. A reward of -inf forbids an action. A finite one
                on a pair or its transitions allows it again, if `with_rewards` forbade it, or if
                `row_of` gave it the row of an allowed pair.

        Returns:
            A new model.

        Raises:
            ValueError: A pair has a finite reward, and the model does not hold its row.

        Example:
            >>> forest = fastrl.envs.forest()
            >>> solve(forest.with_rewards(forest.rewards + [0, 5]), discount=0.9).policy.tolist()
            [1, 1, 1]
        """
        mdp = self.materialize()._copy()
        replace_rewards(mdp, self._origin or self.materialize(), rewards)
        return mdp

    def materialize(self) -> MDP:
        """Store the transitions of a model that came from a function.

        Returns:
            The stored model, which is this one if it did not come from a function.

        Example:
            >>> mdp = fastrl.envs.forest()
            >>> mdp.materialize() is mdp
            True
        """
        return self

    def save(self, path: archive.StrPath) -> None:
        """Write the whole model to an .npz file with no pickle inside.

        A model that came from a function is materialized, and loads as a stored one.

        Args:
            path: The file, which is replaced whole or not at all.

        Raises:
            TypeError: A label is not a string, a number or a tuple of those.

        Example:
            >>> fastrl.envs.forest().save("forest.npz")
        """
        mdp = self.materialize()
        archive.save(path, fastrl_base(type(mdp)).__name__, _FILE_VERSION, *mdp._saved())

    @classmethod
    def load(cls, path: archive.StrPath) -> Self:
        """Read a model that `save` wrote.

        Args:
            path: The file.

        Returns:
            The model, with the same results as the `materialize()` of the one that was saved. A
            saved `GridWorld` is one again.

        Raises:
            ValueError: The file is damaged, or holds something else.

        Example:
            >>> fastrl.envs.cliff().save("cliff.npz")
            >>> MDP.load("cliff.npz")
            GridWorld(48 states, 4 actions)
        """
        kinds = list(SAVED_KINDS) if cls is MDP else fastrl_base(cls).__name__
        with archive.load(path, kinds, _FILE_VERSION) as saved:
            kind = SAVED_KINDS[saved.kind] if cls is MDP else cls
            mdp = kind.__new__(kind)
            mdp._restore(saved.settings, {name: saved[name] for name in saved.names})
        return mdp


SAVED_KINDS: dict[str, Any] = {"MDP": MDP}  # What `MDP.load` may return. grid.py adds its own.


class FunctionMDP(MDP):
    """What `MDP.from_function` returns. Every outcome is checked once, when it is made."""

    def __init__(
        self, function: Any, shape: Any, actions: int, params: Any, start: Any, limit: int | None
    ) -> None:
        from fastrl.planning._models.function import OutcomeFunction  # This loads Numba.

        self._compiled = OutcomeFunction(function, shape, actions)
        self._shape = sizes = self._compiled.sizes
        states = self.num_states
        if isinstance(start, tuple) and np.ndim(shape) and len(start) == len(sizes) != states:
            start = np.ravel_multi_index(start, sizes)
        self._set_episodes(states, start, limit, Labels())
        self._compiled.bind(params)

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
        mdp._compiled = copy.copy(self._compiled).bind(params)
        return mdp

    @property
    def _model(self) -> Model:  # type: ignore[override]
        """Every solver reads this, so it is where a changed global is refused."""
        self._compiled.functions.require_unchanged()
        return self._compiled.model

    @property
    def num_states(self) -> int:
        return self._compiled.pairs.states

    @property
    def num_actions(self) -> int:
        return self._compiled.pairs.actions

    @cached_property
    def _materialized(self) -> MDP:
        mdp = MDP._of_table(*self._compiled.tabulate(), time_limit=self.time_limit)
        mdp._shape, mdp._start = self._shape, self._start
        return mdp

    def materialize(self) -> MDP:
        self._compiled.functions.require_unchanged()
        return self._materialized

    @property
    def rewards(self) -> Floats:
        return self._model.score(np.zeros(self.num_states), 0, True).reshape(self.num_states, -1)

    def __reduce__(self) -> Any:
        outcomes = self._compiled
        space = {"shape": outcomes.space, "num_actions": self.num_actions, "params": outcomes.given}
        episodes = {"start": self._start, "time_limit": self.time_limit}
        function = outcomes.functions.portable()["function"]
        return operator.methodcaller("from_function", function, **space, **episodes), (MDP,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier versions pickled the attributes."""
        from fastrl._numba.params import as_plain_arrays

        state = state | {"_given": as_plain_arrays(state["_given"])}
        names = "_function", "_space", "_actions", "_given", "_start", "_time_limit"
        FunctionMDP.__init__(self, *(state[name] for name in names))


def require_mdp(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        hint = "; see MDP.from_gymnasium" if hasattr(mdp, "unwrapped") else ""
        raise TypeError(f"mdp: must be an MDP, not {type(mdp).__name__}{hint}")
    return mdp
