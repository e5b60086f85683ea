"""The update rules as Numba kernels, which inline into the caller's loop.

Each has the same checks, and gives the same bits, as its namesake in `fastrl.updates`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._numba import uncounted

_rule = uncounted(forceinline=True)

Table = NDArray[np.floating[Any]]


@_rule
def q_update(
    q: Table,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    learning_rate: float,
    discount: float,
) -> float:
    """Apply `fastrl.q_update` to one transition, whose target uses the best next value.

    Args:
        q: The table, (S, A), which is changed in place.
        state, action, reward, next_state: The transition.
        terminated: Whether it ended the episode, so that nothing is bootstrapped.
        learning_rate, discount: From 0 to 1.

    Returns:
        The TD error.

    Example:
        >>> from numba import njit
        >>> njit(lambda q: q_update(q, 0, 1, 2.0, 1, False, 0.1, 0.5))(np.ones((2, 2)))
        1.5
    """
    _check(q, state, action, next_state)
    future = _best(q, next_state)
    return _move(q, (state, action), reward, future, terminated, learning_rate, discount)


@_rule
def sarsa_update(
    q: Table,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_action: int,
    terminated: bool,
    learning_rate: float,
    discount: float,
) -> float:
    """Apply `fastrl.sarsa_update` to one transition, whose target uses the next action's value.

    Args:
        q: The table, (S, A), which is changed in place.
        state, action, reward, next_state: The transition.
        next_action: The action taken in `next_state`.
        terminated: Whether it ended the episode, so that nothing is bootstrapped.
        learning_rate, discount: From 0 to 1.

    Returns:
        The TD error.

    Example:
        >>> from numba import njit
        >>> njit(lambda q: sarsa_update(q, 0, 1, 2.0, 1, 0, False, 0.1, 0.5))(np.ones((2, 2)))
        1.5
    """
    _check(q, state, action, next_state)
    if not 0 <= next_action < q.shape[1]:
        raise IndexError("next_action: is out of range for q")
    future = np.float64(q[next_state, next_action])
    return _move(q, (state, action), reward, future, terminated, learning_rate, discount)


@_rule
def expected_sarsa_update(
    q: Table,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    epsilon: float,
    learning_rate: float,
    discount: float,
) -> float:
    """Apply `fastrl.expected_sarsa_update` to one transition, under an epsilon-greedy policy.

    Args:
        q: The table, (S, A), which is changed in place.
        state, action, reward, next_state: The transition.
        terminated: Whether it ended the episode, so that nothing is bootstrapped.
        epsilon: The probability of a uniformly random allowed action.
        learning_rate, discount: From 0 to 1.

    Returns:
        The TD error.

    Example:
        >>> from numba import njit
        >>> update = njit(lambda q: expected_sarsa_update(q, 0, 1, 2.0, 1, False, 0.2, 0.1, 0.5))
        >>> update(np.ones((2, 2)))
        1.5
    """
    _check(q, state, action, next_state)
    if not 0 <= epsilon <= 1:
        raise ValueError("epsilon: must be from 0 to 1")
    total, allowed = 0.0, 0
    for other in range(q.shape[1]):
        if q[next_state, other] != -np.inf:
            total, allowed = total + q[next_state, other], allowed + 1
    future = (1 - epsilon) * _best(q, next_state) + epsilon * (total / max(allowed, 1))
    return _move(q, (state, action), reward, future, terminated, learning_rate, discount)


@_rule
def double_q_update(
    q: Table,
    other: Table,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    learning_rate: float,
    discount: float,
) -> float:
    """Apply `fastrl.double_q_update` to one transition.

    Args:
        q: The table, (S, A), which is changed in place.
        other: The table that values the next action that `q` prefers, (S, A).
        state, action, reward, next_state: The transition.
        terminated: Whether it ended the episode, so that nothing is bootstrapped.
        learning_rate, discount: From 0 to 1.

    Returns:
        The TD error.

    Example:
        >>> from numba import njit
        >>> update = njit(lambda q, other: double_q_update(q, other, 0, 1, 2.0, 1, False, 0.1, 0.5))
        >>> update(np.ones((2, 2)), np.full((2, 2), 3.0))
        2.5
    """
    _check(q, state, action, next_state)
    if other.shape != q.shape:
        raise ValueError("other: must have the shape of q")
    best, first = _best(q, next_state), 0
    for a in range(q.shape[1] - 1, -1, -1):
        first = a if q[next_state, a] >= best else first
    future = np.float64(other[next_state, first]) if math.isfinite(best) else best
    return _move(q, (state, action), reward, future, terminated, learning_rate, discount)


@_rule
def td_update(
    values: Table,
    state: int,
    reward: float,
    next_state: int,
    terminated: bool,
    learning_rate: float,
    discount: float,
) -> float:
    """Apply `fastrl.td_update` to one transition.

    Args:
        values: The table, (S,), which is changed in place.
        state, reward, next_state: The transition.
        terminated: Whether it ended the episode, so that nothing is bootstrapped.
        learning_rate, discount: From 0 to 1.

    Returns:
        The TD error.

    Example:
        >>> from numba import njit
        >>> njit(lambda values: td_update(values, 0, 2.0, 1, False, 0.1, 0.5))(np.ones(2))
        1.5
    """
    if not 0 <= state < len(values):
        raise IndexError("state: is out of range for values")
    if not 0 <= next_state < len(values):
        raise IndexError("next_state: is out of range for values")
    future = np.float64(values[next_state])
    return _move(values, state, reward, future, terminated, learning_rate, discount)


@_rule
def _check(q: Table, state: int, action: int, next_state: int) -> None:
    states, actions = q.shape
    if not 0 <= state < states:
        raise IndexError("state: is out of range for q")
    if not 0 <= action < actions:
        raise IndexError("action: is out of range for q")
    if not 0 <= next_state < states:
        raise IndexError("next_state: is out of range for q")


@_rule
def _best(q: Table, state: int) -> float:
    best = total = np.float64(q[state, 0])
    for other in range(1, q.shape[1]):
        value = q[state, other]
        best = value if value > best else best
        total += value  # The cheapest way to notice a NaN, which the comparison skips.
    return total if math.isnan(total) else best


@_rule
def _move(
    q: Table,
    entry: Any,
    reward: float,
    future: float,
    terminated: bool,
    learning_rate: float,
    discount: float,
) -> float:
    if not 0 <= learning_rate <= 1:
        raise ValueError("learning_rate: must be from 0 to 1")
    if not 0 <= discount <= 1:
        raise ValueError("discount: must be from 0 to 1")
    before = np.float64(q[entry])
    error = reward + (0.0 if terminated else discount * future) - before
    after = q.dtype.type(before + learning_rate * error)
    if not math.isfinite(after):
        if not math.isfinite(reward):
            raise ValueError("reward: must be finite")
        raise ValueError("q: the update reads or makes a value that is not finite")
    q[entry] = after
    return error
