"""Dynamic programming on arrays.

`transitions` is dense (S, A, S) or sparse (S*A, S), and what a row lacks of 1 terminates. `rewards`
is (S, A), with -inf where an action is forbidden.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def q_values(transitions: Any, rewards: Floats, values: Floats, *, discount: float) -> Floats:
    """Q(s, a) = R(s, a) + discount * sum over s' of P(s'|s, a) V(s'), of shape (S, A)."""
    expected = transitions.reshape(rewards.size, -1) @ values
    return rewards + discount * expected.reshape(rewards.shape)


def bellman(transitions: Any, rewards: Floats, values: Floats, *, discount: float) -> Floats:
    """Back up `values` once, as `fastrl.bellman` does.

    Args:
        transitions: Dense (S, A, S) or sparse (S*A, S). What a row lacks of 1 terminates.
        rewards: (S, A), with -inf where an action is forbidden.
        values: (S,).
        discount: From 0 to 1.

    Returns:
        The best Q-value in each state, (S,).

    Example:
        >>> bellman(np.ones((1, 2, 1)), np.array([[1.0, 3.0]]), np.array([4.0]), discount=0.5)
        array([5.])
    """
    # NumPy reduces a short last axis slowly, so the actions go first.
    return np.ascontiguousarray(q_values(transitions, rewards, values, discount=discount).T).max(0)


def value_iteration(
    transitions: Any, rewards: Floats, *, discount: float, tol: float = 1e-8
) -> tuple[Floats, NDArray[np.int64]]:
    """Iterate until MacQueen's bounds meet, as `fastrl.value_iteration` does.

    Args:
        transitions: Dense (S, A, S) or sparse (S*A, S). What a row lacks of 1 terminates.
        rewards: (S, A), with -inf where an action is forbidden.
        discount: From 0 to below 1.
        tol: The most that a value may be off by.

    Returns:
        The optimal values (S,), and a greedy policy (S,).

    Example:
        >>> value_iteration(np.ones((1, 2, 1)), np.array([[1.0, 3.0]]), discount=0.5)
        (array([6.]), array([1]))
    """
    sums = transitions.sum(-1).ravel()[rewards.ravel() > -np.inf]
    terminates = not np.allclose(sums, 1, 0, 1e-12)
    horizon, values = discount / (1 - discount), np.zeros(len(rewards))
    while True:
        change = bellman(transitions, rewards, values, discount=discount) - values
        values += change
        low, high = change.min(), change.max()
        if terminates:
            low, high = min(low, 0), max(high, 0)
        if horizon * (high - low) / 2 <= tol:
            policy = q_values(transitions, rewards, values, discount=discount).argmax(1)
            return values + horizon * (low + high) / 2, policy


def evaluate_policy(transitions: Any, rewards: Floats, policy: Any, *, discount: float) -> Floats:
    """The solution of V = R + discount * P V for the actions `policy` (S,)."""
    from scipy import sparse
    from scipy.sparse.linalg import spsolve

    states = np.arange(len(rewards))
    chain = transitions.reshape(rewards.size, -1)[states * rewards.shape[1] + policy]
    if sparse.issparse(chain):
        return spsolve(sparse.eye_array(len(states)) - discount * chain, rewards[states, policy])
    system = np.eye(len(states)) - discount * chain
    return np.linalg.solve(system, rewards[states, policy]).astype(float)


def policy_iteration(
    transitions: Any, rewards: Floats, *, discount: float
) -> tuple[Floats, NDArray[np.int64]]:
    """The optimal values and a policy. An action stays unless another is clearly better."""
    policy = rewards.argmax(1)
    while True:
        values = evaluate_policy(transitions, rewards, policy, discount=discount)
        q = q_values(transitions, rewards, values, discount=discount)
        beaten = q.max(1) > q[np.arange(len(q)), policy] + 1e-13 * abs(values).max()
        if not beaten.any():
            return values, policy
        policy = np.where(beaten, q.argmax(1), policy)


def finite_horizon(
    transitions: Any, rewards: Floats, *, horizon: int, discount: float
) -> tuple[Floats, NDArray[np.int64]]:
    """The values before each step and after the last, (horizon + 1, S), and each step's actions."""
    states = np.arange(len(rewards))
    values = np.zeros((horizon + 1, len(states)))
    policy = np.zeros((horizon, len(states)), np.int64)
    for t in reversed(range(horizon)):
        q = q_values(transitions, rewards, values[t + 1], discount=discount)
        policy[t] = q.argmax(1)
        values[t] = q[states, policy[t]]
    return values, policy


def average_reward(transitions: Any, rewards: Floats, *, tol: float = 1e-8) -> tuple[float, Floats]:
    """The gain within `tol` and the bias, by relative value iteration. Half steps break periods."""
    bias = np.zeros(len(rewards))
    while True:
        change = bellman(transitions, rewards, bias, discount=1) - bias
        if np.ptp(change) / 2 <= tol:
            return (change.min() + change.max()) / 2, bias
        bias += (change - change[0]) / 2


def gains(transitions: Any, rewards: Floats) -> Floats:
    """Each state's best average reward, by the linear program for several recurrent classes."""
    from scipy import sparse
    from scipy.optimize import linprog

    own, ahead, allowed = _flows(transitions, rewards)
    constraints = sparse.block_array([[ahead - own, None], [-own, ahead - own]])
    bounds = np.r_[np.zeros(allowed.sum()), -rewards[allowed]]
    objective = np.repeat([1.0, 0.0], len(rewards))
    return linprog(objective, constraints, bounds, bounds=(None, None)).x[: len(rewards)]


def solve_soft(
    transitions: Any, rewards: Floats, *, discount: float, temperature: float
) -> tuple[Floats, Floats]:
    """The soft values (S,) and the actions' probabilities (S, A), by Newton's method."""
    from scipy import sparse
    from scipy.special import logsumexp

    values, (states, actions) = np.zeros(len(rewards)), rewards.shape
    while True:
        q = q_values(transitions, rewards, values, discount=discount)
        soft = temperature * logsumexp(q / temperature, 1)
        probabilities = np.exp((q - soft[:, None]) / temperature)
        if abs(soft - values).max() <= 1e-13 * (abs(soft).max() + temperature):
            return soft, probabilities
        entries = probabilities.ravel(), np.arange(q.size), np.arange(states + 1) * actions
        chain = sparse.csr_array(entries) @ transitions.reshape(q.size, -1)
        residual = (soft - values)[:, None]
        values = values + evaluate_policy(chain, residual, 0, discount=discount)


def solve_constrained(
    transitions: Any,
    rewards: Floats,
    costs: Floats,
    budgets: Floats,
    start: Floats,
    *,
    discount: float,
) -> tuple[float, Floats] | None:
    """The best value and the multipliers, by the linear program over visits. None if infeasible."""
    from scipy.optimize import linprog

    own, ahead, allowed = _flows(transitions, rewards)
    balance = (own - discount * ahead).T
    best = linprog(-rewards[allowed], costs[:, allowed], budgets, balance, start)
    return (-best.fun, -best.ineqlin.marginals) if best.success else None


def _flows(transitions: Any, rewards: Floats) -> tuple[Any, Any, NDArray[np.bool_]]:
    """Two sparse matrices with a row for each allowed pair: its own state, and its next states."""
    from scipy import sparse

    allowed = rewards > -np.inf
    own = sparse.eye_array(len(rewards), format="csr")[allowed.nonzero()[0]]
    return own, sparse.csr_array(transitions.reshape(rewards.size, -1))[allowed.ravel()], allowed


def choices_q_values(rewards: Floats, shocks: Floats, values: Floats, *, discount: float) -> Floats:
    """For `MDP.from_choices`: Q (L, Z, L), from rewards (L, Z, L), shocks (Z, Z) and V (L, Z)."""
    return rewards + discount * shocks @ values.T
