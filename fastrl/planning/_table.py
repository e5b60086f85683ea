"""Rows of outcomes and the pairs that own them: the one form that every kind of input takes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastrl._core import require_memory
from fastrl._core.planning import Model

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.integer[Any]]
Flags: TypeAlias = NDArray[np.bool_]

ROUNDOFF = 2.0**-53


@dataclass(frozen=True)
class Table:
    """Compressed rows: entries first[i] to first[i + 1] are the outcomes of row i."""

    first: Indices
    next: Indices
    probability: Floats
    reward: Floats | None = None
    terminated: Flags | None = None

    def __len__(self) -> int:
        return len(self.first) - 1

    def entry_rows(self) -> Indices:
        return np.repeat(np.arange(len(self)), np.diff(self.first))

    def take(self, rows: Indices) -> Table:
        """A copy of the given rows."""
        lengths = self.first[rows + 1] - self.first[rows]
        first = offsets(lengths)
        index = np.repeat(self.first[rows] - first[:-1], lengths)
        index += np.arange(first[-1])
        return self._entries(first, index)

    def where(self, keep: Flags) -> Table:
        """The same rows, with only the entries to `keep`."""
        return self._entries(offsets(keep)[self.first], keep)

    def _entries(self, first: Indices, index: Indices | Flags) -> Table:
        columns: list[Any] = [self.next, self.probability, self.reward, self.terminated]
        taken: list[Any] = [None if column is None else column[index] for column in columns]
        return Table(first, *taken)

    def __add__(self, other: Table) -> Table:
        """These rows, then the other's. A column that only one has is 0 in the other."""
        columns: list[Any] = []
        for name in "next", "probability", "reward", "terminated":
            a, b = getattr(self, name), getattr(other, name)
            if a is None and b is None:
                columns.append(None)
                continue
            a = np.zeros(len(self.next), b.dtype) if a is None else a
            b = np.zeros(len(other.next), a.dtype) if b is None else b
            columns.append(np.concatenate([a, b]))
        return Table(np.concatenate([self.first[:-1], other.first + self.first[-1]]), *columns)

    def reduce(self, operation: np.ufunc, entries: NDArray[Any]) -> NDArray[Any]:
        """Each row's `entries` combined by `operation`. An empty row gives 0."""
        result, filled = np.zeros(len(self), entries.dtype), np.diff(self.first) > 0
        result[filled] = operation.reduceat(entries, self.first[:-1][filled])
        return result

    def matrix(self, columns: int) -> csr_array:
        """The probabilities, as a matrix that shares no memory with the table."""
        from scipy.sparse import csr_array

        matrix = csr_array(
            (self.probability, self.next, self.first), (len(self), columns), copy=True
        )
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True)
class Pairs:
    """The allowed state-action pairs in order, and the row that each one has."""

    states: int
    actions: int
    flat: Indices | None = None  # state * actions + action. None if every pair is allowed.
    row_of: Indices | None = None  # None if pair i has row i.

    @staticmethod
    def of(model: Model) -> Pairs:
        flat = None
        if model.action is not None:
            flat = pair_states(model) * model.actions + model.action
        return Pairs(model.states, model.actions, flat, model.row_of)

    def indices(self) -> Indices:
        return np.arange(self.states * self.actions) if self.flat is None else self.flat

    def rows(self) -> Indices:
        return np.arange(len(self.indices())) if self.row_of is None else self.row_of

    def where(self, keep: Flags) -> Pairs:
        return replace(self, flat=self.indices()[keep], row_of=self.rows()[keep])

    def name(self, pair: int) -> str:
        return "state {}, action {}".format(*divmod(self.indices()[pair], self.actions))

    def layout(self) -> tuple[Indices | None, Indices | None, Indices | None]:
        """Each state's first pair, and each pair's action and row, as the kernels take them."""
        row_of = None if self.row_of is None else self.row_of.astype(np.int32)
        if self.flat is None or len(self.flat) == self.states * self.actions:
            return None, None, row_of
        state, action = np.divmod(self.flat, self.actions)
        counts = np.bincount(state, minlength=self.states)
        if not counts.all():
            raise ValueError(
                f"state {counts.argmin()} has no allowed action; give it one, or list it in "
                "terminal= (states are numbered from 0, without gaps)"
            )
        return offsets(counts), action.astype(np.int32), row_of


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of the pairs that terminate, or whose reward depends on the outcome.

    A backup needs neither the state that a termination lands in nor more than the mean reward, but
    a sampler does. Row i of the table belongs to pair pairs[i].
    """

    pairs: Indices
    table: Table


_NONE = np.zeros(0, np.int64)
NO_OUTCOMES = Outcomes(_NONE, Table(np.zeros(1, np.int64), _NONE, np.zeros(0)))


def offsets(lengths: NDArray[Any]) -> Indices:
    first = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=first[1:])
    return first


def first_pairs(model: Model) -> Indices:
    """Each state's first pair, and then the number of pairs."""
    first = model.first_pair
    return np.arange(model.states + 1) * model.actions if first is None else first


def pair_states(model: Model) -> Indices:
    return np.repeat(np.arange(model.states), np.diff(first_pairs(model)))


def best_pairs(model: Model, scores: Floats) -> Indices:
    """Each state's first pair with the highest score."""
    first = first_pairs(model)
    if model.first_pair is None:
        return first[:-1] + scores.reshape(model.states, -1).argmax(1)
    beaten = scores < np.repeat(np.maximum.reduceat(scores, first[:-1]), np.diff(first))
    best = np.flatnonzero(~beaten)
    return best[np.searchsorted(best, first[:-1])]


def follow_pairs(model: Model, chosen: Indices) -> Model:
    """The chain in which each state takes its `chosen` pair."""
    return model.follow((chosen - first_pairs(model)[:-1]).astype(np.int32))


def mask_of(indices: Indices, count: int) -> Flags:
    mask = np.zeros(count, bool)
    mask[indices] = True
    return mask


def actions_of(model: Model, choices: Indices) -> NDArray[np.int64]:
    """The actions that a kernel's policy stands for: it counts only a state's allowed ones."""
    if model.action is not None:
        choices = model.action[first_pairs(model)[:-1] + choices]
    return choices.astype(np.int64)


def by_state_and_action(model: Model, per_pair: NDArray[Any], missing: Any) -> NDArray[Any]:
    """One value per pair, spread into shape (S, A)."""
    if model.first_pair is None:
        return per_pair.reshape(model.states, model.actions)
    require_memory(float(model.states) * model.actions * per_pair.itemsize, "an (S, A) array")
    spread = np.full((model.states, model.actions), missing, per_pair.dtype)
    spread[pair_states(model), model.action] = per_pair
    return spread
