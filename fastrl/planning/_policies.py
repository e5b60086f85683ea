"""Reads a policy, and makes the chain that following it gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._core.planning import Model
from fastrl.planning._inputs import require_indices
from fastrl.planning._mdp import MDP, by_state
from fastrl.planning._scales import Rewards
from fastrl.planning._stored import derived_model, stored_rows
from fastrl.planning._table import (
    ROUNDOFF,
    Flags,
    Floats,
    Indices,
    Pairs,
    Table,
    first_pairs,
    pair_states,
)


def read_policy(mdp: MDP, policy: Any) -> Indices | Floats:
    """Integers, one choice for each state, or floats, one probability for each pair.

    Nothing that is done in a terminal state matters, so there any action stands for the first.
    """
    given = by_state("policy", mdp, policy)
    states, actions = mdp.num_states, mdp.num_actions
    ended = np.zeros(0, np.int64) if mdp._terminal is None else np.flatnonzero(mdp._terminal.mask)
    if given.shape == (states, actions) and not (actions == 1 and mdp.shape == given.shape):
        return _weights(mdp.materialize()._model, checks.floats("policy", given), ended)
    if given.shape in ((states,), mdp.shape):
        return _choices(mdp._model, checks.integers("policy", given).ravel(), ended)
    raise ValueError(
        f"policy: must have shape {(states,)}, or {(states, actions)} if it is stochastic, not "
        f"{given.shape}"
    )


def _choices(model: Model, actions: Indices, ended: Indices) -> Indices:
    require_indices("policy", actions, model.actions, "actions")
    if model.action is None:
        return actions.astype(np.int32)
    flat, wanted = Pairs.of(model).indices(), np.arange(model.states) * model.actions + actions
    wanted[ended] = flat[first_pairs(model)[ended]]
    found = np.searchsorted(flat, wanted).clip(max=len(flat) - 1)
    _refuse_forbidden(flat[found] != wanted, actions)
    return (found - first_pairs(model)[:-1]).astype(np.int32)


def _refuse_forbidden(forbidden: Flags, actions: Indices) -> None:
    if forbidden.any():
        state = forbidden.argmax()
        raise ValueError(f"policy: state {state}, action {actions[state]} is forbidden")


def _weights(model: Model, chances: Floats, ended: Indices) -> Floats:
    checks.require("policy", chances, (chances >= 0) & (chances < 2), "must be from 0 to 1")
    sums = chances.sum(1)
    if (abs(sums - 1) > 1e-5).any():
        state = (abs(sums - 1) > 1e-5).argmax()
        raise ValueError(f"policy: state {state} sums to {sums[state]:.9g}, not 1")
    flat, weights = Pairs.of(model).indices(), (chances / sums[:, None]).ravel()
    if model.action is not None:
        weights.reshape(chances.shape)[ended] = 0
        weights[flat[first_pairs(model)[ended]]] = 1
    if np.count_nonzero(weights[flat]) < np.count_nonzero(weights):
        state, action = divmod(np.setdiff1d(np.flatnonzero(weights), flat)[0], model.actions)
        raise ValueError(f"policy: state {state}, action {action} is forbidden")
    return weights[flat]


def as_weights(model: Model, policy: Any) -> Floats:
    """The probability of each pair, under a result of `read_policy`."""
    if policy.dtype.kind == "f":
        return policy
    weights = np.zeros(model.pairs)
    weights[first_pairs(model)[:-1] + policy] = 1
    return weights


def chain_of(mdp: MDP, policy: Any) -> Model:
    """The model with one action that a result of `read_policy` makes."""
    if policy.dtype.kind != "f":
        chain = mdp._model.follow(policy)
        if not chain.stored:
            forbidden = chain.score(np.zeros(chain.states), 0, True) == -np.inf
            _refuse_forbidden(forbidden, policy)
        return chain
    from scipy.sparse import csr_array

    model = mdp.materialize()._model
    table, exits = stored_rows(model)
    state, rows = pair_states(model), Pairs.of(model).rows()
    mixing = csr_array((policy, (state, rows)), (model.states, len(table)))
    mixed = mixing @ table.matrix(model.states)

    # Dividing the weights by their sum and adding up the rows each round once per action.
    roundings = 2 * int(np.diff(first_pairs(model)).max()) + 2
    rows_of_chain = Table(mixed.indptr.astype(np.int64), mixed.indices, mixed.data)
    longest = int(np.diff(mixed.indptr).max())
    depth = model.roundings + roundings + min(longest, longest // 8 + 16)
    chain = derived_model(Pairs(model.states, 1), rows_of_chain, mixing @ exits, depth)

    terms = policy * model.rewards
    mean, size = (np.add.reduceat(x, first_pairs(model)[:-1]) for x in (terms, abs(terms)))
    relative, absolute = model.reward_error
    relative += roundings * ROUNDOFF
    mean[abs(mean) <= relative * size] = 0
    return chain.with_rewards(mean, relative, absolute + 2 * relative * (size - abs(mean)).max())


def rewards_of_chain(mdp: MDP, policy: Any, chain: Model) -> Rewards:
    """For the result of `chain_of` on a stored model."""
    terms = as_weights(mdp._model, policy) * Rewards.of(mdp).size
    return Rewards.rounded(chain, np.add.reduceat(terms, first_pairs(mdp._model)[:-1]))
