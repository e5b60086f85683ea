"""Reads the pairs and rows of a compiled `Model`, and derives other models from them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import memory
from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._models.tables import Pairs, Table, mask_of, offsets


def first_pairs(model: Model) -> Indices:
    """Each state's first pair, (S,)."""
    first = model.first_pair
    return np.arange(model.states) * model.actions if first is None else first[:-1]


def pair_states(model: Model) -> Indices:
    """The state of each pair."""
    counts = model.actions if model.first_pair is None else np.diff(model.first_pair)
    return np.repeat(np.arange(model.states), counts)


def pairs_of(model: Model) -> Pairs:
    flat = None if model.action is None else pair_states(model) * model.actions + model.action
    return Pairs(model.states, model.actions, flat, model.row_of)


def best_pairs(model: Model, scores: Floats) -> Indices:
    """Each state's first pair with the highest of the pairs' `scores`."""
    first = first_pairs(model)
    if model.first_pair is None:
        return first + scores.reshape(model.states, -1).argmax(1)
    beaten = scores < np.repeat(np.maximum.reduceat(scores, first), np.diff(model.first_pair))
    best = np.flatnonzero(~beaten)
    return best[np.searchsorted(best, first)]


def actions_of(model: Model, chosen: Indices) -> NDArray[np.int64]:
    """The action of the pair `chosen` in each state."""
    actions = chosen - first_pairs(model) if model.action is None else model.action[chosen]
    return actions.astype(np.int64, copy=False)


def by_state_and_action(model: Model, per_pair: NDArray[Any], missing: Any) -> NDArray[Any]:
    """One value per pair, spread into shape (S, A), with `missing` where an action is forbidden."""
    if model.first_pair is None:
        return per_pair.reshape(model.states, model.actions)
    spread = memory.zeros("an (S, A) array", (model.states, model.actions), per_pair.dtype)
    spread.fill(missing)
    spread[pair_states(model), model.action] = per_pair
    return spread


def stored_rows(model: Model) -> tuple[Table, Floats]:
    """A model's distinct rows, which may hold zeros, and each one's probability of terminating."""
    first, successors, probability, exits = model.sparse_rows()
    table = Table(first, successors, probability)
    return table, np.zeros(len(table)) if exits is None else exits


def pair_rows(model: Model) -> tuple[Table, Floats]:
    """As `stored_rows`, with one row for each pair."""
    table, exits = stored_rows(model)
    rows = model.row_of
    return (table, exits) if rows is None else (table.take(rows), exits[rows])


def pair_exits(model: Model) -> Floats:
    """Each pair's probability of terminating."""
    exits = stored_rows(model)[1]
    return exits if model.row_of is None else exits[model.row_of]


def derived_model(pairs: Pairs, table: Table, exits: Floats, roundings: int) -> Model:
    """A model, still without rewards, on rows that are not normalised again.

    `roundings` is the most that a probability has been through, which error bounds allow for.
    """
    return Model.from_table(pairs.layout(), table.layout(), exits, max(roundings, 1))


def keep_pairs(model: Model, keep: Flags) -> tuple[Model, Indices]:
    """The model with only the pairs to `keep`, and the pair that each of its own was.

    A state that is left with none gets one that stays put at no reward, whose origin is -1.
    """
    pairs, emptied = pairs_of(model), ~mask_of(pair_states(model)[keep], model.states)
    filler = mask_of(first_pairs(model)[emptied], model.pairs)
    origin = np.where(keep, np.arange(model.pairs), -1)[keep | filler]
    rewards = np.append(model.rewards, 0)[origin]
    if not emptied.any():
        kept = model if keep.all() else model.with_pairs(pairs.where(keep).layout())
        return kept.with_rewards(rewards, *model.reward_error), origin
    (table, exits), staying = stored_rows(model), np.flatnonzero(emptied).astype(np.int32)
    row_of = pairs.rows().astype(np.int64)
    row_of[filler] = len(table) + np.arange(len(staying))
    table += Table(np.arange(len(staying) + 1), staying, np.ones(len(staying)))
    pairs, exits = replace(pairs, row_of=row_of), np.append(exits, np.zeros(len(staying)))
    kept = derived_model(pairs.where(keep | filler), table, exits, model.roundings)
    return kept.with_rewards(rewards, *model.reward_error), origin


def closed_part(
    model: Model, rows: Table, pairs: Indices, owners: Indices
) -> tuple[Model, Indices]:
    """The model of some `pairs` that lead only to their own states, `owners`, and those states.

    `rows` are the model's `stored_rows`.
    """
    states, owners = np.unique(owners, return_inverse=True)
    table = rows.take(pairs if model.row_of is None else model.row_of[pairs])
    table = replace(table, next=states.searchsorted(table.next))
    part = derived_model(ragged_pairs(owners), table, np.zeros(len(pairs)), model.roundings)
    return part.with_rewards(model.rewards[pairs], *model.reward_error), states


def ragged_pairs(owners: Indices, row_of: Indices | None = None) -> Pairs:
    """Pairs that belong to the sorted `owners`, with each state's actions numbered from 0."""
    counts = np.bincount(owners)
    flat = owners * counts.max() + np.arange(len(owners)) - offsets(counts)[owners]
    return Pairs(len(counts), counts.max(), flat, row_of)
