"""Rows of outcomes and the pairs that own them: the one form that every kind of input takes.

A pair is an allowed (state, action). Pairs are numbered state by state, and inside this package a
policy is the number of the pair `chosen` in each state.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Flags, Floats, Indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_STATES = 2**31 - 1

# In place of a next state, a draw from the start distribution, as in csrc/planning/sampler.h. A
# table lists such an outcome once, not once for each start.
RESTART = 2**31 - 1


def require_room(what: str, pairs: float, outcomes: float = 0) -> None:
    """Refuse to build a model that is too large for the machine. Every builder comes here first.

    At its peak, building holds about eight 8-byte numbers for each pair and for each outcome.
    """
    memory.require(what, 64 * (pairs + outcomes))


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

    @staticmethod
    def of_dense(rows: Floats) -> Table:
        filled = rows != 0
        return Table(offsets(np.count_nonzero(filled, axis=1)), filled.nonzero()[1], rows[filled])

    @staticmethod
    def of_sparse(matrix: Any) -> Table:
        """The rows of a SciPy matrix in any format. They may share its memory."""
        if matrix.dtype != np.float64 and matrix.dtype.kind in "biuf":
            matrix = matrix.astype(np.float64)  # Before repeated entries are added up.
        matrix = matrix.tocsr()
        entries = matrix.indptr[-1]
        return Table(
            checks.integers("transitions", matrix.indptr),
            checks.clean(matrix.indices[:entries], matrix.indices.dtype),
            checks.floats("transitions", matrix.data[:entries]),
        )

    def entry_rows(self) -> Indices:
        """The row that each entry is in."""
        return np.repeat(np.arange(len(self)), np.diff(self.first))

    def take(self, rows: Indices) -> Table:
        """A copy of the given rows."""
        lengths = self.first[rows + 1] - self.first[rows]
        first = offsets(lengths)
        require_room(f"a table of {first[-1]} outcomes", 0, int(first[-1]))
        index = np.repeat(self.first[rows] - first[:-1], lengths)
        index += np.arange(first[-1])
        return self._entries(first, index)

    def where(self, keep: Flags) -> Table:
        """The same rows, with only the entries to `keep`."""
        return self._entries(offsets(keep)[self.first], keep)

    def _entries(self, first: Indices, index: Indices | Flags) -> Table:
        taken: list[Any] = [None if column is None else column[index] for column in self.columns()]
        return Table(first, *taken)

    def columns(self) -> list[Any]:
        return [self.next, self.probability, self.reward, self.terminated]

    def layout(self) -> tuple[Indices, Indices, Floats, Floats | None, Flags | None]:
        """The offsets and the columns, for `Model` and `Sampler`."""
        return self.first, self.next, self.probability, self.reward, self.terminated

    def __add__(self, other: Table) -> Table:
        """These rows, then the other's. A column that only one has is 0 in the other."""
        columns: list[Any] = []
        for a, b in zip(self.columns(), other.columns(), strict=True):
            if a is not None or b is not None:
                a = np.zeros(len(self.next), b.dtype) if a is None else a
                b = np.zeros(len(other.next), a.dtype) if b is None else b
            columns.append(None if a is None else np.concatenate([a, b]))
        return Table(np.concatenate([self.first[:-1], other.first + self.first[-1]]), *columns)

    def reduce(self, operation: np.ufunc, entries: NDArray[Any]) -> NDArray[Any]:
        """Each row's `entries` combined by `operation`. An empty row gives 0."""
        result, filled = np.zeros(len(self), entries.dtype), np.diff(self.first) > 0
        result[filled] = operation.reduceat(entries, self.first[:-1][filled])
        return result

    def matrix(self, columns: int) -> csr_array:
        """The probabilities, as a matrix that shares no memory with the table."""
        from scipy.sparse import csr_array

        parts = self.probability, self.next, self.first
        matrix = csr_array(parts, (len(self), columns), copy=True)
        matrix.eliminate_zeros()
        return matrix


@dataclass(frozen=True)
class Pairs:
    """The allowed state-action pairs in order, and the row that each one has."""

    states: int
    actions: int
    flat: Indices | None = None  # state * actions + action. None if every pair is allowed.
    row_of: Indices | None = None  # None if pair i has row i.

    def indices(self) -> Indices:
        """state * actions + action, for each pair."""
        return np.arange(self.states * self.actions) if self.flat is None else self.flat

    def rows(self) -> Indices:
        return np.arange(len(self.indices())) if self.row_of is None else self.row_of

    def where(self, keep: Flags) -> Pairs:
        return replace(self, flat=self.indices()[keep], row_of=self.rows()[keep])

    def name(self, pair: int) -> str:
        return "state {}, action {}".format(*divmod(self.indices()[pair], self.actions))

    def layout(self) -> tuple[int, int, Indices | None, Indices | None, Indices | None]:
        """The sizes, each state's first pair, and each pair's action and row, for `Model`."""
        row_of = None if self.row_of is None else self.row_of.astype(np.int32)
        if self.flat is None or len(self.flat) == self.states * self.actions:
            return self.states, self.actions, None, None, row_of
        state, action = np.divmod(self.flat, self.actions)
        counts = np.bincount(state, minlength=self.states)
        return self.states, self.actions, offsets(counts), action.astype(np.int32), row_of


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of the pairs that terminate, or whose reward depends on the outcome.

    A backup needs neither the state that a termination lands in nor more than the mean reward, but
    a sampler does. Row i of the table belongs to pair pairs[i].
    """

    pairs: Indices
    table: Table


@dataclass(frozen=True)
class Terminal:
    """The terminal states (S,), and the reward (S,) that each pays if rewards are on states."""

    mask: Flags
    reward: Floats


def offsets(lengths: NDArray[Any]) -> Indices:
    """Where each of the runs with these `lengths` begins, and then their total length."""
    first = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=first[1:])
    return first


def run_starts(keys: Indices) -> Indices:
    """Where each run of equal keys begins, and then the number of keys."""
    changes = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=changes[1:-1])
    return np.flatnonzero(changes)


def mask_of(indices: Indices, count: int) -> Flags:
    mask = np.zeros(count, bool)
    mask[indices] = True
    return mask


def spread_restarts(table: Table, start: Floats) -> tuple[Table, Indices]:
    """Replace each restart by the states of `start`, and drop the rewards.

    Returns the new table, and the row in it for each old row. Rows that only restart share one.
    """
    restarts, place = table.next == RESTART, np.arange(len(table))
    mass = table.reduce(np.add, table.probability * restarts)
    local = replace(table, reward=None).where(~restarts)
    certain = np.flatnonzero((np.diff(local.first) == 0) & (mass > 0))
    place[certain], mass[certain[1:]] = certain[:1], 0

    starts, spread = np.flatnonzero(start).astype(np.int32), np.flatnonzero(mass)
    entries = len(local.next) + len(spread) * len(starts)
    what = f"a model with {len(spread)} rows that each lead to {len(starts)} starts"
    require_room(what, len(table), entries)
    first = offsets(np.diff(local.first) + (mass > 0) * len(starts))
    next_state, probability = np.empty(entries, np.int32), np.empty(entries)
    terminated = np.zeros(entries, bool)

    kept = np.arange(len(local.next)) + np.repeat((first - local.first)[:-1], np.diff(local.first))
    next_state[kept], probability[kept] = local.next, local.probability
    terminated[kept] = False if local.terminated is None else local.terminated
    shares = start[starts]
    for row in spread:
        tail = slice(first[row + 1] - len(starts), first[row + 1])
        next_state[tail], probability[tail] = starts, mass[row] * shares
    return Table(first, next_state, probability, None, terminated), place
