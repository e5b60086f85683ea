"""Puts new rewards on the rows of a model that is already built."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fastrl._core.planning import Model
from fastrl.planning import _inputs
from fastrl.planning._assemble import Terminal, expected_rewards, outcomes_to_keep
from fastrl.planning._stored import stored_rows
from fastrl.planning._table import Floats, Outcomes, Pairs, Table


def replace_rewards(
    model: Model, outcomes: Outcomes | None, terminal: Terminal | None, given: Any
) -> tuple[Model, Outcomes | None, Terminal | None]:
    pairs, error = Pairs.of(model), (0.0, 0.0)
    on, given = _inputs.read_rewards(given, pairs.states, pairs.actions)
    state = pairs.indices() // pairs.actions
    stops = np.zeros(len(state), bool) if terminal is None else terminal.mask[state]
    if terminal is not None:
        terminal = _repaid(terminal, given if on == "states" else np.zeros(pairs.states))

    if on == "transitions":
        table = _every_outcome(model, outcomes)
        rows = table.entry_rows()
        found = np.asarray(given[pairs.indices()[rows], table.next], np.float64).ravel()
        table = replace(table, reward=np.where(stops[rows], 0, found))
        own_rows = replace(pairs, row_of=None)
        (rewards, error), outcomes = (
            expected_rewards(own_rows, table),
            outcomes_to_keep(own_rows, table),
        )
    else:
        rewards = given[state] if on == "states" else _of_allowed_pairs(pairs, given, terminal)
        if terminal is not None:
            rewards = np.where(stops, terminal.reward[state], rewards)
        outcomes = outcomes and replace(outcomes, table=replace(outcomes.table, reward=None))

    allowed = rewards != -np.inf
    if not allowed.all():
        first, action, row_of = pairs.where(allowed).layout()
        assert row_of is not None
        model, rewards = model.with_pairs(first, action, row_of), rewards[allowed]
        if outcomes is not None:
            kept = np.flatnonzero(allowed[outcomes.pairs])
            outcomes = Outcomes(
                allowed.cumsum()[outcomes.pairs[kept]] - 1, outcomes.table.take(kept)
            )
    return model.with_rewards(rewards, *error), outcomes, terminal


def _repaid(terminal: Terminal, paid: Floats) -> Terminal:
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
            "forbidden and has no transitions, so its reward must be -inf"
        )
    return rewards[pairs.flat]


def _every_outcome(model: Model, outcomes: Outcomes | None) -> Table:
    """A row for each pair, with the outcomes that terminate put back."""
    table, _ = stored_rows(model)
    row_of = Pairs.of(model).rows().astype(np.int64)
    if outcomes is not None:
        row_of[outcomes.pairs] = len(table) + np.arange(len(outcomes.pairs))
        table += outcomes.table
    return table.where(table.probability > 0).take(row_of)
