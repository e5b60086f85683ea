"""Tabular update rules, on arrays of transitions and in place. Each returns the TD errors.

`rates` are `learning_rate` and `discount`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Table = NDArray[np.floating[Any]]
Errors = NDArray[np.float64]


def q_update(
    q: Table,
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    **rates: float,
) -> Errors:
    """Q-learning."""
    columns = state, action, reward, next_state, terminated
    return _update(q, columns, lambda s, i: q[s].max(), **rates)


def sarsa_update(
    q: Table,
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    next_action: ArrayLike,
    terminated: ArrayLike,
    **rates: float,
) -> Errors:
    """SARSA."""
    columns, following = (state, action, reward, next_state, terminated), np.ravel(next_action)
    return _update(q, columns, lambda s, i: q[s, following[i]], **rates)


def expected_sarsa_update(
    q: Table,
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    epsilon: float,
    **rates: float,
) -> Errors:
    """Expected SARSA under the epsilon-greedy policy."""

    def mean(s: int, i: int) -> Any:
        allowed = q[s, q[s] > -np.inf].astype(np.float64)
        return (1 - epsilon) * allowed.max() + epsilon * allowed.mean()

    return _update(q, (state, action, reward, next_state, terminated), mean, **rates)


def double_q_update(
    q: Table,
    other: Table,
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    **rates: float,
) -> Errors:
    """One side of double Q-learning."""
    columns = state, action, reward, next_state, terminated
    return _update(q, columns, lambda s, i: other[s, q[s].argmax()], **rates)


def td_update(
    values: Table,
    state: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    **rates: float,
) -> Errors:
    """TD(0)."""
    action = np.zeros_like(state)
    return q_update(values[:, None], state, action, reward, next_state, terminated, **rates)


def _update(
    q: Table,
    columns: Sequence[ArrayLike],
    worth: Callable[[int, int], Any],
    *,
    learning_rate: float,
    discount: float,
) -> Errors:
    """This is a loop because each update may read what the one before it wrote."""
    lists = [np.ravel(column).tolist() for column in columns]
    errors = np.empty(len(lists[0]))
    for i, (s, a, r, s_next, ended) in enumerate(zip(*lists, strict=True)):
        target = r if ended else r + discount * float(worth(s_next, i))
        errors[i] = target - float(q[s, a])
        q[s, a] += learning_rate * errors[i]
    return errors
