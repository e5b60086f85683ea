"""Reads a table with a line for each transition: a model's outcomes, or a log of steps."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Indices
from fastrl._core.planning import stable_order
from fastrl.planning._models import tables
from fastrl.planning._models.arguments import require_indices
from fastrl.planning._models.labels import Labels, align_columns
from fastrl.planning._models.tables import Pairs, Table, Terminal, mask_of

Columns = dict[str, NDArray[Any]]


def read_columns(
    given: dict[str, Any], num_states: Any, num_actions: Any
) -> tuple[Columns, int, int]:
    """Clean columns of one length, with indices in range, and the numbers of states and actions."""
    columns = {name: _read(name, column) for name, column in align_columns(given).items()}
    lines = columns["state"].shape
    if len(lines) != 1 or not lines[0]:
        raise ValueError(f"state: must list at least one transition, not have shape {lines}")
    for name, column in columns.items():
        if column.shape not in ((), lines):
            raise ValueError(f"{name}: must have shape {lines} as state does, not {column.shape}")
        columns[name] = np.broadcast_to(column, lines)

    state, action, successor = columns["state"], columns["action"], columns["next_state"]
    states = _count("num_states", num_states, max(state.max(), successor.max()))
    actions = _count("num_actions", num_actions, action.max())
    tables.require_room(f"a model with {states} states", states)
    require_indices("state", state, states, "states")
    require_indices("action", action, actions, "actions")
    require_indices("next_state", successor, states, "states")
    return columns, states, actions


def _read(name: str, column: Any) -> NDArray[Any]:
    if name in ("probability", "reward"):
        return checks.floats(name, column)
    if name in ("terminated", "truncated"):
        return checks.flags(name, column)
    try:
        return checks.integers(name, column)
    except TypeError as error:
        raise TypeError(f"{error}; number any names from 0, as numpy.unique can") from None


def _count(name: str, given: Any, largest: Any) -> int:
    count = max(largest, 0) + 1 if given is None else given
    return checks.integer(name, count, 1, tables.MOST_STATES)


@contextlib.contextmanager
def explaining_numbers(labels: Labels) -> Iterator[None]:
    """Adds a hint to the errors that come of taking numeric names, such as -5, for positions."""
    try:
        yield
    except (ValueError, IndexError) as error:
        unnamed = labels.actions if str(error).startswith("action:") else labels.states
        if unnamed.names is None and re.search(
            "no allowed|out of range|whole|states needs", str(error)
        ):
            hint = f"{unnamed.unit} are numbered from 0, without gaps, unless {unnamed.unit}= lists"
            error.args = (f"{error} ({hint} them)",)
        raise


def group_by_pair(columns: Columns, states: int, actions: int) -> tuple[Pairs, Table]:
    """The pairs that have lines, and each one's lines as a row."""
    tables.require_room(f"a model with {len(columns['state'])} outcomes", 0, len(columns["state"]))
    flat = columns["state"] * actions + columns["action"]
    order = stable_order(flat)
    flat = flat[order]
    first = tables.run_starts(flat)
    flat = flat[first[:-1]]
    successors = columns["next_state"].astype(np.int32)[order]
    rest = (_reorder(columns[name], order) for name in ("probability", "reward", "terminated"))
    return Pairs(states, actions, flat), Table(first, successors, *rest)


def _reorder(column: NDArray[Any], order: Indices) -> Any:
    return column.copy() if column.strides == (0,) else column.take(order)


def with_final_states(terminal: Terminal | None, columns: Columns, states: int) -> Terminal | None:
    """Add to `terminal` the states that have no lines, and that only terminating lines enter."""
    final = ~mask_of(columns["state"], states)
    if final.any():
        successor, ends = columns["next_state"], columns["terminated"]
        final &= mask_of(successor[ends], states) & ~mask_of(successor[~ends], states)
    if not final.any():
        return terminal
    return Terminal(final if terminal is None else final | terminal.mask, np.zeros(states))
