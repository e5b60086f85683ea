"""Builds a model from a table: its expected rewards, forbidden actions and terminal states."""

from dataclasses import replace

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._accuracy import ROUNDOFF
from fastrl.planning._models.tables import Outcomes, Pairs, Table, Terminal

# Smaller dense arrays are copied, which costs little and leaves the caller free to change them.
LARGEST_COPY = 4 * 2**20


Parts = tuple[Model, Outcomes | None, Terminal | None]


def assemble(
    pairs: Pairs, rows: Table | Floats, rewards: Floats | None, terminal: Terminal | None
) -> Parts:
    """A model on dense or compressed `rows`, with `rewards` per pair or else per outcome.

    A table with a column of rewards or terminations may be kept, so it must not be a caller's.
    """
    if rewards is None:
        assert isinstance(rows, Table)
        rows = rows if rows.probability.all() else rows.where(rows.probability != 0)
    if terminal is not None:
        rows = rows if isinstance(rows, Table) else Table.of_dense(rows)
        pairs, rows, rewards = _with_terminal_states(pairs, rows, rewards, terminal)

    error = (0.0, 0.0)
    if rewards is None:
        assert isinstance(rows, Table)
        rewards, error = expected_rewards(pairs, rows)
    if np.fmin.reduce(rewards) == -np.inf:
        allowed = rewards != -np.inf
        pairs, rewards = pairs.where(allowed), rewards[allowed]

    if isinstance(rows, Table):
        model = Model.from_table(pairs.layout(), rows.layout(), None, 0)
        return model.with_rewards(rewards, *error), outcomes_to_keep(pairs, rows), terminal
    borrowed = rows.nbytes > LARGEST_COPY
    model = Model.from_dense(pairs.layout(), rows if borrowed else rows.copy(), borrowed)
    return model.with_rewards(rewards, *error), None, terminal


def expected_rewards(pairs: Pairs, table: Table) -> tuple[Floats, tuple[float, float]]:
    """Each pair's mean reward, and a relative and an absolute bound on its rounding error."""
    assert table.reward is not None
    rows = pairs.rows()
    least, most = (table.reduce(f, table.reward)[rows] for f in (np.minimum, np.maximum))
    least[most == np.inf] = np.inf  # It is passed on, as NaN is, for `Model` to refuse.
    varies = (least != most) & np.isfinite(least)
    if not varies.any():
        return least, (0.0, 0.0)

    with np.errstate(all="ignore"):  # Building the model will name a row that is invalid.
        terms = table.probability * table.reward
        total, mean, size = (
            table.reduce(np.add, x)[rows[varies]] for x in (table.probability, terms, abs(terms))
        )
        mean, size = mean / total, size / total
        relative = 2 * (np.diff(table.first)[rows[varies]].max() + 1) * ROUNDOFF
        mean[abs(mean) <= relative * size] = 0  # Rounding must not tilt a fair bet.
        least[varies] = mean
        return least, (relative, 2 * relative * (size - abs(mean)).max())


def outcomes_to_keep(pairs: Pairs, table: Table) -> Outcomes | None:
    """The rows that say more than a `Model` holds: some outcome terminates, or rewards differ."""
    if table.reward is None and table.terminated is None:
        return None
    special = np.zeros(len(table), bool)
    if table.reward is not None:
        special |= table.reduce(np.minimum, table.reward) < table.reduce(np.maximum, table.reward)
    if table.terminated is not None:
        special |= table.reduce(np.logical_or, table.terminated)
    rows = pairs.rows()
    if pairs.row_of is None and special.all():
        return Outcomes(rows, table)
    kept = np.flatnonzero(special[rows])
    return Outcomes(kept, table.take(rows[kept])) if len(kept) else None


def _with_terminal_states(
    pairs: Pairs, table: Table, rewards: Floats | None, terminal: Terminal
) -> tuple[Pairs, Table, Floats | None]:
    """Make every step into a terminal state terminate, and every step from one.

    A terminal state with a reward to pay is entered like any other, so that it is collected.
    """
    ends = (terminal.mask & (terminal.reward == 0)).take(table.next, mode="clip")
    table = replace(table, terminated=ends if table.terminated is None else ends | table.terminated)

    flat = given = pairs.indices()
    if pairs.flat is not None:  # A table need not list any action for a terminal state.
        firsts = np.flatnonzero(terminal.mask) * pairs.actions
        missing = firsts[given.take(given.searchsorted(firsts), mode="clip") != firsts]
        flat = np.insert(given, given.searchsorted(missing), missing)
    source = np.searchsorted(given, flat).clip(max=len(given) - 1)
    state = flat // pairs.actions
    stops: Indices = np.flatnonzero(terminal.mask[state])

    row_of = pairs.rows()[source].astype(np.int64)
    row_of[stops] = len(table) + np.arange(len(stops))
    ones, staying = np.ones(len(stops)), state[stops].astype(table.next.dtype)
    table += Table(np.arange(len(stops) + 1), staying, ones, terminated=ones > 0)
    if rewards is not None:
        rewards = rewards[source]
        rewards[stops] = terminal.reward[state[stops]]
    return replace(pairs, flat=flat, row_of=row_of), table, rewards
