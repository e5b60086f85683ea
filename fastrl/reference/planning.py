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
    """The best Q-value in each state."""
    # NumPy reduces a short last axis slowly, so the actions go first.
    return np.ascontiguousarray(q_values(transitions, rewards, values, discount=discount).T).max(0)


def value_iteration(
    transitions: Any, rewards: Floats, *, discount: float, tol: float = 1e-8
) -> tuple[Floats, NDArray[np.int64]]:
    """Values within `tol` of the optimum, and a greedy policy, by MacQueen's bounds."""
    terminates = not np.allclose(
        transitions.sum(-1).ravel()[rewards.ravel() > -np.inf], 1, 0, 1e-12
    )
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
