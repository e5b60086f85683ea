"""Reads a policy, and makes the chain that following it gives.

Nothing that is done in a terminal state matters, so there any action stands for the first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._accuracy import ROUNDOFF, Rewards
from fastrl.planning._models import compiled
from fastrl.planning._models.arguments import require_indices
from fastrl.planning._models.base import by_state
from fastrl.planning._models.compiled import first_pairs, pairs_of
from fastrl.planning._models.mdp import MDP
from fastrl.planning._models.tables import Pairs, Table, mask_of


def read_policy(mdp: MDP, policy: Any) -> NDArray[Any]:
    """Integer actions (S,), or float probabilities (S, A): the `policy` of the functions below."""
    given = by_state("policy", mdp, policy)
    states, actions = mdp.num_states, mdp.num_actions
    if given.shape == (states, actions) and not (actions == 1 and mdp.shape == given.shape):
        return checks.floats("policy", given)
    if given.shape in ((states,), mdp.shape):
        return checks.integers("policy", given).ravel()
    raise ValueError(
        f"policy: must have shape {(states,)}, or {(states, actions)} if it is stochastic, not "
        f"{given.shape}"
    )


def _chosen_pairs(mdp: MDP, actions: Indices) -> Indices:
    model = mdp._model
    require_indices("policy", actions, model.actions, "actions")
    wanted = np.arange(model.states) * model.actions + actions
    if model.action is None:
        return wanted
    flat = pairs_of(model).indices()
    if mdp._terminal is not None:
        wanted[mdp._terminal.mask] = flat[first_pairs(model)[mdp._terminal.mask]]
    chosen = np.searchsorted(flat, wanted).clip(max=len(flat) - 1)
    _refuse_forbidden(flat[chosen] != wanted, actions)
    return chosen


def _refuse_forbidden(forbidden: Flags, actions: Indices) -> None:
    if forbidden.any():
        state = forbidden.argmax()
        raise ValueError(f"policy: state {state}, action {actions[state]} is forbidden")


def pair_weights(mdp: MDP, policy: NDArray[Any]) -> Floats:
    """The probability that the policy gives each pair of a stored model."""
    model = mdp._model
    if policy.ndim == 1:
        return mask_of(_chosen_pairs(mdp, policy), model.pairs).astype(np.float64)
    checks.require("policy", policy, (policy >= 0) & (policy < 2), "must be from 0 to 1")
    sums = policy.sum(1)
    if (abs(sums - 1) > 1e-5).any():
        state = (abs(sums - 1) > 1e-5).argmax()
        raise ValueError(f"policy: state {state} sums to {sums[state]:.9g}, not 1")
    flat, weights = pairs_of(model).indices(), (policy / sums[:, None]).ravel()
    if model.action is not None and mdp._terminal is not None:
        weights.reshape(policy.shape)[mdp._terminal.mask] = 0
        weights[flat[first_pairs(model)[mdp._terminal.mask]]] = 1
    if np.count_nonzero(weights[flat]) < np.count_nonzero(weights):
        state, action = divmod(np.setdiff1d(np.flatnonzero(weights), flat)[0], model.actions)
        raise ValueError(f"policy: state {state}, action {action} is forbidden")
    return weights[flat]


def chain_of(mdp: MDP, policy: NDArray[Any]) -> Model:
    """The model with one action that following the policy makes."""
    if policy.ndim == 1:
        chain = mdp._model.follow(_chosen_pairs(mdp, policy))
        if not chain.stored:  # A function's pairs include the forbidden ones.
            _refuse_forbidden(chain.score(np.zeros(chain.states), 0, True) == -np.inf, policy)
        return chain
    from scipy.sparse import csr_array

    mdp = mdp.materialize()
    model, weights = mdp._model, pair_weights(mdp, policy)
    table, exits = compiled.stored_rows(model)
    state, rows = compiled.pair_states(model), pairs_of(model).rows()
    mixing = csr_array((weights, (state, rows)), (model.states, len(table)))
    mixed = mixing @ table.matrix(model.states)

    # Dividing the weights by their sum and adding up the rows each round once per action.
    roundings = 2 * int(np.diff(first_pairs(model), append=model.pairs).max()) + 2
    longest = int(np.diff(mixed.indptr).max())
    depth = model.roundings + roundings + min(longest, longest // 8 + 16)
    mixed_rows = Table.of_sparse(mixed)
    chain = compiled.derived_model(Pairs(model.states, 1), mixed_rows, mixing @ exits, depth)

    terms = weights * model.rewards
    mean, size = (np.add.reduceat(x, first_pairs(model)) for x in (terms, abs(terms)))
    relative, absolute = model.reward_error
    relative += roundings * ROUNDOFF
    mean[abs(mean) <= relative * size] = 0  # Rounding must not tilt a fair bet.
    return chain.with_rewards(mean, relative, absolute + 2 * relative * (size - abs(mean)).max())


def rewards_of_chain(mdp: MDP, policy: NDArray[Any], chain: Model) -> Rewards:
    """The rewards of `chain_of(mdp, policy)`, for a stored model."""
    terms = pair_weights(mdp, policy) * mdp._pair_rewards().size
    return Rewards.rounded(chain, np.add.reduceat(terms, first_pairs(mdp._model)))
