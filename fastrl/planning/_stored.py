"""Takes the rows out of a compiled model, and builds another on rows as they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrl._core import require_memory
from fastrl._core.planning import Model
from fastrl.planning._table import Floats, Pairs, Table


def stored_rows(model: Model) -> tuple[Table, Floats]:
    """A model's distinct rows, which may hold zeros, and each one's chance of terminating."""
    first, successors, probability, exits = model.sparse_rows()
    if successors is None or probability is None:
        successors, probability = np.zeros(0, np.int32), np.zeros(0)
    table = Table(first, successors, probability)
    return table, np.zeros(len(table)) if exits is None else exits


def pair_rows(model: Model) -> tuple[Table, Floats]:
    """As `stored_rows`, with one row for each pair."""
    table, exits = stored_rows(model)
    if model.row_of is None:
        return table, exits
    require_memory(32.0 * model.pairs * model.row_length, "a row for every state-action pair")
    return table.take(model.row_of), exits[model.row_of]


def derived_model(pairs: Pairs, table: Table, exits: Floats, roundings: int) -> Model:
    """A model, still without rewards, on rows that are taken as they are."""
    return Model(
        pairs.states,
        pairs.actions,
        *pairs.layout(),
        table.first,
        table.next,
        table.probability,
        exit=exits,
        roundings=max(roundings, 1),
    )


def take_apart(model: Model) -> tuple[Any, ...]:
    """Plain arrays from which `put_together` makes a model that gives the very same results."""
    dense = model.dense_rows()
    rows = (*stored_rows(model), model.roundings) if dense is None else dense
    return Pairs.of(model), rows, model.rewards, model.reward_error


def put_together(pairs: Pairs, rows: Any, rewards: Floats, error: tuple[float, float]) -> Model:
    if isinstance(rows, tuple):
        model = derived_model(pairs, *rows)
    else:
        model = Model(pairs.states, pairs.actions, *pairs.layout(), None, None, rows)
    return model.with_rewards(rewards, *error)
