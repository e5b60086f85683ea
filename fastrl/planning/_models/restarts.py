"""Outcomes that lead back to a random start, which a table lists once, not once for each start."""

from dataclasses import replace

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl.planning._models.tables import Table, offsets, require_room

RESTART = 2**31 - 1  # In place of a next state, as in csrc/planning/sampler.h.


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
