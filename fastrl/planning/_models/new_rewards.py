"""Puts new rewards on the rows of a model that is already built."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._models.arguments import read_rewards
from fastrl.planning._models.assembly import expected_rewards, outcomes_to_keep
from fastrl.planning._models.base import BaseMDP
from fastrl.planning._models.compiled import pairs_of, stored_rows
from fastrl.planning._models.tables import Outcomes, Pairs, Table, Terminal, spread_restarts


def replace_rewards(mdp: BaseMDP, origin: BaseMDP, given: Any) -> None:
    """Give new rewards to `mdp`, a fresh copy of a model that was first built as `origin`."""
    on, given = read_rewards(given, mdp.num_states, mdp.num_actions, mdp._labels())
    model, outcomes, terminal = mdp._model, mdp._outcomes, mdp._terminal
    if _may_allow_more(model, on, given):
        model, outcomes = _with_restorable_pairs(origin)
    pairs, error = pairs_of(model), (0.0, 0.0)
    state = pairs.indices() // pairs.actions
    stops = np.zeros(len(state), bool) if terminal is None else terminal.mask[state]
    if terminal is not None:
        terminal = _with_new_pay(terminal, given if on == "states" else np.zeros(pairs.states))

    if on == "transitions":
        table = _every_outcome(model, outcomes, mdp._start)
        rows = table.entry_rows()
        found = np.asarray(given[pairs.indices()[rows], table.next], np.float64).ravel()
        table = replace(table, reward=np.where(stops[rows], 0, found))
        own_rows = replace(pairs, row_of=None)
        rewards, error = expected_rewards(own_rows, table)
        outcomes = outcomes_to_keep(own_rows, table)
    else:
        rewards = given[state] if on == "states" else _of_allowed_pairs(pairs, given, terminal)
        if terminal is not None:
            rewards = np.where(stops, terminal.reward[state], rewards)
        outcomes = outcomes and replace(outcomes, table=replace(outcomes.table, reward=None))

    allowed = np.flatnonzero(rewards != -np.inf)
    if len(allowed) < len(rewards):
        model, outcomes = _select(model, outcomes, pairs.indices()[allowed], allowed)
        rewards = rewards[allowed]
    if not mdp._model.pairs == len(state) == model.pairs:
        mdp._origin = origin
    mdp._unpack((model.with_rewards(rewards, *error), outcomes, terminal))


def _may_allow_more(model: Model, on: str, given: Any) -> bool:
    """Whether new rewards may allow a pair that is forbidden. Rewards on states never do."""
    flat = pairs_of(model).flat
    if flat is None or on != "pairs":
        return flat is not None and on == "transitions"
    return bool((given != -np.inf).sum() > (given[flat] != -np.inf).sum())


def _with_restorable_pairs(mdp: BaseMDP) -> tuple[Model, Outcomes | None]:
    """Add each forbidden pair to which `row_of` gave the same row as an allowed one."""
    model, outcomes, terminal, row_of = mdp._model, mdp._outcomes, mdp._terminal, mdp._row_of
    if row_of is None:
        return model, outcomes
    flat, named = pairs_of(model).indices(), row_of.astype(np.int64)
    if terminal is not None:  # A terminal state's pairs were given rows of their own.
        named.reshape(model.states, -1)[terminal.mask] = -1
    user = np.full(named[flat].max() + 2, -1)  # For each row, an allowed pair that has it.
    user[named[flat]] = np.arange(len(flat))
    user[-1] = -1  # The last item stands for a row that is out of range.
    source = user[named.clip(-1, len(user) - 1)]
    source[flat] = np.arange(len(flat))
    held = np.flatnonzero(source >= 0)
    return _select(model, outcomes, held, source[held])


def _select(
    model: Model, outcomes: Outcomes | None, flat: Indices, source: Indices
) -> tuple[Model, Outcomes | None]:
    """A model, still without rewards, in which pair flat[i] moves as pair number source[i] did."""
    pairs = pairs_of(model)
    selected = replace(pairs, flat=flat, row_of=pairs.rows()[source])
    if outcomes is not None:
        listed = np.full(model.pairs, -1)
        listed[outcomes.pairs] = np.arange(len(outcomes.pairs))
        kept = np.flatnonzero(listed[source] >= 0)
        outcomes = Outcomes(kept, outcomes.table.take(listed[source[kept]]))
    return model.with_pairs(selected.layout()), outcomes


def _with_new_pay(terminal: Terminal, paid: Floats) -> Terminal:
    unreached = terminal.mask & (terminal.reward == 0) & (paid != 0)
    if unreached.any():
        raise ValueError(
            f"rewards: episodes end on entering terminal state {unreached.argmax()}, which paid "
            "nothing when the MDP was built; build a new one for it to pay"
        )
    return Terminal(terminal.mask, paid.copy())


def _of_allowed_pairs(pairs: Pairs, rewards: Floats, terminal: Terminal | None) -> Floats:
    if pairs.flat is None:
        return rewards
    revived = rewards != -np.inf
    revived[pairs.flat] = False
    if terminal is not None:
        revived.reshape(pairs.states, -1)[terminal.mask] = False
    if revived.any():
        raise ValueError(
            f"rewards: {Pairs(pairs.states, pairs.actions).name(int(revived.argmax()))} is "
            "forbidden and the model does not hold its row, so its reward must be -inf"
        )
    return rewards[pairs.flat]


def _every_outcome(model: Model, outcomes: Outcomes | None, start: Floats | None) -> Table:
    """A row for each pair, with the outcomes that terminate put back."""
    table, _ = stored_rows(model)
    row_of = pairs_of(model).rows().astype(np.int64)
    if outcomes is not None:
        listed = outcomes.table
        place: Indices = np.arange(len(listed))
        if start is not None:
            listed, place = spread_restarts(listed, start)
        row_of[outcomes.pairs] = len(table) + place
        table += listed
    return table.where(table.probability > 0).take(row_of)
