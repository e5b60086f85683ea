"""From a table of outcomes to a model: expected rewards, forbidden actions and terminal states."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastrl._core.planning import Model
from fastrl.planning._restarts import spread_restarts
from fastrl.planning._table import ROUNDOFF, Flags, Floats, Indices, Outcomes, Pairs, Table

# Smaller dense arrays are copied, which costs nothing and leaves the caller free to change them.
LARGEST_COPY = 4 * 2**20


@dataclass(frozen=True)
class Terminal:
    """The terminal states, and the reward that each still pays if rewards are on states."""

    mask: Flags
    reward: Floats


def dense_table(rows: Floats) -> Table:
    filled = rows != 0
    first = np.concatenate([[0], np.count_nonzero(filled, axis=1).cumsum()])
    return Table(first, filled.nonzero()[1], rows[filled])


def assemble(
    pairs: Pairs,
    rows: Table | Floats,
    rewards: Floats | None,
    terminal: Terminal | None,
    restart: Floats | None = None,
) -> tuple[Model, Outcomes | None]:
    """A model on dense or compressed `rows`, with `rewards` per pair or else per outcome.

    A table with a column of rewards or terminations may be kept, so it must not be a caller's.
    `restart` is the distribution that a next state of RESTART stands for.
    """
    if rewards is None:
        assert isinstance(rows, Table)
        rows = rows if rows.probability.all() else rows.where(rows.probability != 0)
    if terminal is not None:
        rows = rows if isinstance(rows, Table) else dense_table(rows)
        pairs, rows, rewards = _with_terminal_states(pairs, rows, rewards, terminal)

    error = (0.0, 0.0)
    if rewards is None:
        assert isinstance(rows, Table)
        rewards, error = expected_rewards(pairs, rows)
    if np.fmin.reduce(rewards) == -np.inf:
        allowed = rewards != -np.inf
        pairs, rewards = pairs.where(allowed), rewards[allowed]

    if isinstance(rows, Table):
        model = _compressed_model(pairs, rows, restart)
        return model.with_rewards(rewards, *error), outcomes_to_keep(pairs, rows)
    shape = (pairs.states, pairs.actions, *pairs.layout())
    borrowed = rows.nbytes > LARGEST_COPY
    model = Model(*shape, None, None, rows if borrowed else rows.copy(), borrowed=borrowed)
    return model.with_rewards(rewards, *error), None


def _compressed_model(pairs: Pairs, rows: Table, restart: Floats | None) -> Model:
    if restart is not None:
        rows, place = spread_restarts(rows, restart)
        pairs = replace(pairs, row_of=place[pairs.rows()])
    shape = (pairs.states, pairs.actions, *pairs.layout())
    return Model(*shape, rows.first, rows.next, rows.probability, rows.terminated)


def expected_rewards(pairs: Pairs, table: Table) -> tuple[Floats, tuple[float, float]]:
    """Each pair's mean reward, and a relative and an absolute bound on its rounding error."""
    assert table.reward is not None
    rows = pairs.rows()
    least, most = (table.reduce(f, table.reward)[rows] for f in (np.minimum, np.maximum))
    if not (most < np.inf).all():
        pair = int((most < np.inf).argmin())
        raise ValueError(
            f"rewards: {pairs.name(pair)} has {most[pair]}; a reward is finite, or -inf for a "
            "forbidden action"
        )
    varies = (least != most) & (least > -np.inf)
    if not varies.any():
        return least, (0.0, 0.0)

    with np.errstate(all="ignore"):  # A row that is no distribution is named once it is built.
        terms = table.probability * table.reward
        total, mean, size = (
            table.reduce(np.add, x)[rows[varies]] for x in (table.probability, terms, abs(terms))
        )
        mean, size = mean / total, size / total
        relative = 2 * (np.diff(table.first)[rows[varies]].max() + 1) * ROUNDOFF
        mean[abs(mean) <= relative * size] = 0  # A fair bet is fair, whatever rounding says.
        least[varies] = mean
        return least, (relative, 2 * relative * (size - abs(mean)).max())


def outcomes_to_keep(pairs: Pairs, table: Table) -> Outcomes | None:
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
    """Entering a terminal state terminates, and so does each of its actions, at once.

    One with a reward to pay is entered as any other state is, so that the reward is collected.
    """
    ends = (terminal.mask & (terminal.reward == 0)).take(table.next, mode="clip")
    table = replace(table, terminated=ends if table.terminated is None else ends | table.terminated)

    given = pairs.indices()
    flat = given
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
