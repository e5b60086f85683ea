"""Reads a policy, and makes the chain that following it gives.

Nothing that is done in a terminal state matters, so there any action stands for the first.
"""

from collections.abc import Hashable, Mapping
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._accuracy import ROUNDOFF, Rewards
from fastrl.planning._models.arguments import require_indices
from fastrl.planning._models.base import by_state
from fastrl.planning._models.compiled import first_pairs, pairs_of
from fastrl.planning._models.labels import Axis, arrange, is_missing
from fastrl.planning._models.mdp import MDP
from fastrl.planning._models.names import naming
from fastrl.planning._models.tables import Pairs, mask_of


def read_policy(mdp: MDP, policy: Any) -> NDArray[Any]:
    """Integer actions (S,), or float probabilities (S, A): the `policy` of the functions below."""
    given = by_state("policy", mdp, _with_numbers(mdp, policy))
    states, actions = mdp.num_states, mdp.num_actions
    if given.shape == (states, actions) and not (actions == 1 and mdp.shape == given.shape):
        return checks.floats("policy", given)
    if given.shape in ((states,), mdp.shape):
        return checks.integers("policy", given).ravel()
    raise ValueError(
        f"policy: must have shape {(states,)}, or {(states, actions)} if it is stochastic, not "
        f"{given.shape}"
    )


def _with_numbers(mdp: MDP, policy: Any) -> Any:
    """Each state's action by its number, if the policy is a dict or holds names. Else, as it is."""
    labels = mdp._labels()
    states, actions = labels.states.of_names(), labels.actions.of_names()
    if isinstance(policy, Mapping):
        chosen = {states.position("policy", state): action for state, action in policy.items()}
        require_indices("policy", np.array(list(chosen), int), mdp.num_states, "states")
        items = [chosen.get(state) for state in range(mdp.num_states)]
    elif _holds_names(policy, actions):
        items = policy.tolist() if hasattr(policy, "tolist") else policy
        if len(items) != mdp.num_states:
            raise ValueError(f"policy: must have {mdp.num_states} actions, not {len(items)}")
        items = [items[i] for i in arrange("policy", policy, np.arange(len(items)), states)]
    else:
        return policy
    for state, item in enumerate(items):
        if is_missing(item) and (mdp._terminal is None or not mdp._terminal.mask[state]):
            raise ValueError(f"policy: has no action for state {states.label(state)!r}")
    return [0 if is_missing(item) else actions.position("policy", item) for item in items]


def _holds_names(policy: Any, actions: Axis) -> bool:
    """An array's numbers are positions. In a list or a series, they may be names."""
    if actions.names is None or not (isinstance(policy, list | tuple) or np.ndim(policy) == 1):
        return False
    items = [item for item in policy if isinstance(item, Hashable) and not is_missing(item)]
    if not all(isinstance(item, Real) for item in items):
        return any(isinstance(item, str) or actions.has(item) for item in items)
    if not (items and all(map(actions.has, items))) or isinstance(policy, np.ndarray):
        return False
    positions = range(len(actions.names))
    if all(x in positions for x in items) and any(actions.position("", x) != x for x in items):
        raise ValueError(
            "policy: its entries could be the names or the positions of the actions; pass a dict "
            "of names, as from .to_dict(), or a NumPy array of positions"
        )
    return True


def chosen_pairs(mdp: MDP, actions: Indices) -> Indices:
    model = mdp._model
    require_indices("policy", actions, model.actions, "actions")
    wanted = np.arange(model.states) * model.actions + actions
    if model.action is None:
        return wanted
    flat = pairs_of(model).indices()
    if mdp._terminal is not None:
        wanted[mdp._terminal.mask] = flat[first_pairs(model)[mdp._terminal.mask]]
    chosen = np.searchsorted(flat, wanted).clip(max=len(flat) - 1)
    _refuse_forbidden(mdp, flat[chosen] != wanted, actions)
    return chosen


def _refuse_forbidden(mdp: MDP, forbidden: Flags, actions: Indices) -> None:
    if forbidden.any():
        state = forbidden.argmax()
        _refuse(mdp, f"state {state}, action {actions[state]} is forbidden")


def _refuse(mdp: MDP, reason: str) -> NoReturn:
    with naming(mdp._labels()):
        raise ValueError(f"policy: {reason}")


def pair_weights(mdp: MDP, policy: NDArray[Any]) -> Floats:
    """The probability that the policy gives each pair of a stored model."""
    model = mdp._model
    if policy.ndim == 1:
        return mask_of(chosen_pairs(mdp, policy), model.pairs).astype(np.float64)
    checks.require("policy", policy, (policy >= 0) & (policy < 2), "must be from 0 to 1")
    sums = policy.sum(1)
    if (abs(sums - 1) > 1e-5).any():
        state = (abs(sums - 1) > 1e-5).argmax()
        _refuse(mdp, f"state {state} sums to {sums[state]:.9g}, not 1")
    flat, weights = pairs_of(model).indices(), (policy / sums[:, None]).ravel()
    if model.action is not None and mdp._terminal is not None:
        weights.reshape(policy.shape)[mdp._terminal.mask] = 0
        weights[flat[first_pairs(model)[mdp._terminal.mask]]] = 1
    if np.count_nonzero(weights[flat]) < np.count_nonzero(weights):
        state, action = divmod(np.setdiff1d(np.flatnonzero(weights), flat)[0], model.actions)
        _refuse(mdp, f"state {state}, action {action} is forbidden")
    return weights[flat]


def chain_of(mdp: MDP, policy: NDArray[Any]) -> Model:
    """The model with one action that following the policy makes."""
    if policy.ndim == 1:
        chain = mdp._model.follow(chosen_pairs(mdp, policy))
        if not mdp._model.stored:  # A function's pairs include the forbidden ones.
            _refuse_forbidden(mdp, chain.score(np.zeros(chain.states), 0, True) == -np.inf, policy)
        return chain

    mdp = mdp.materialize()
    model, weights = mdp._model, pair_weights(mdp, policy)
    roundings = 2 * int(np.diff(first_pairs(model), append=model.pairs).max()) + 2
    terms = weights * model.rewards
    mean, size = (np.add.reduceat(x, first_pairs(model)) for x in (terms, abs(terms)))
    relative, absolute = model.reward_error
    relative += roundings * ROUNDOFF
    mean[abs(mean) <= relative * size] = 0  # Rounding must not tilt a fair bet.
    absolute += 2 * relative * (size - abs(mean)).max()
    return model.mix(weights).with_rewards(mean, relative, absolute)


def stored_for(mdp: MDP, policy: NDArray[Any]) -> MDP:
    """A stored model to follow the policy in. Of a model of choices, it has only those pairs."""
    if mdp._model.stored or policy.ndim > 1 or not (chain := chain_of(mdp, policy)).stored:
        return mdp.materialize()
    pairs = Pairs(mdp.num_states, mdp.num_actions, chosen_pairs(mdp, policy), chain.row_of)
    model = chain.with_pairs(pairs.layout()).with_rewards(chain.rewards)
    return mdp._with_parts((model, None, None))


def rewards_of_chain(mdp: MDP, policy: NDArray[Any], chain: Model) -> Rewards:
    """The rewards of `chain_of(mdp, policy)`, for a stored model."""
    terms = pair_weights(mdp, policy) * mdp._pair_rewards().size
    return Rewards.rounded(chain, np.add.reduceat(terms, first_pairs(mdp._model)))
