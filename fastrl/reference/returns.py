"""Returns, advantages and Q targets on (time, environment) arrays: a loop over time at most."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def discounted_returns(
    rewards: Array, next_values: Array, *, terminated: Array, truncated: Array, discount: float
) -> Array:
    """Sum the rewards to the end of the episode or the array, and add the value there.

    Args:
        rewards, next_values, terminated, truncated, discount: As in
            `fastrl.updates.discounted_returns`.

    Returns:
        The returns, of the shape of `rewards`.

    Example:
        >>> ones, no = np.ones(3), np.zeros(3, bool)
        >>> discounted_returns(ones, ones, terminated=no, truncated=no, discount=1).tolist()
        [4.0, 3.0, 2.0]
    """
    ended = _ended(terminated, truncated)
    final_values = np.where(ended & ~terminated, next_values, 0)
    return _scan_back(rewards + discount * final_values, discount * ~ended)


def n_step_returns(
    rewards: Array,
    next_values: Array,
    *,
    terminated: Array,
    truncated: Array,
    discount: float,
    n_step: int,
) -> Array:
    """Compute n-step returns, in rounds that each make every return one step longer.

    Args:
        rewards, next_values, terminated, truncated, discount, n_step: As in
            `fastrl.updates.n_step_returns`.

    Returns:
        The returns, of the shape of `rewards`.

    Example:
        >>> ones, no = np.ones(3), np.zeros(3, bool)
        >>> n_step_returns(ones, ones, terminated=no, truncated=no, discount=1, n_step=2)
        array([3., 3., 2.])
    """
    ended = _ended(terminated, truncated)
    one_step = returns = rewards + discount * np.where(terminated, 0, next_values)
    for _ in range(min(n_step, len(rewards)) - 1):
        returns = np.where(ended, one_step, rewards + discount * np.roll(returns, -1, 0))
    return returns


def lambda_returns(
    rewards: Array,
    next_values: Array,
    *,
    terminated: Array,
    truncated: Array,
    discount: float,
    trace_decay: float,
) -> Array:
    """Compute TD(lambda) targets, each a blend of the next value and the next return.

    Args:
        rewards, next_values, terminated, truncated, discount, trace_decay: As in
            `fastrl.updates.lambda_returns`.

    Returns:
        The returns, of the shape of `rewards`.

    Example:
        >>> ones, no = np.ones(3), np.zeros(3, bool)
        >>> lambda_returns(ones, ones, terminated=no, truncated=no, discount=1, trace_decay=0.5)
        array([2.75, 2.5 , 2.  ])
    """
    decay = trace_decay * ~_ended(terminated, truncated)
    next_values = np.where(terminated, 0, next_values)
    return _scan_back(rewards + discount * (1 - decay) * next_values, discount * decay)


def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    *,
    terminated: Array,
    truncated: Array,
    discount: float,
    trace_decay: float,
) -> Array:
    """Compute generalised advantage estimates, as decaying sums of TD errors.

    Args:
        rewards, values, next_values, terminated, truncated, discount, trace_decay: As in
            `fastrl.updates.gae`.

    Returns:
        The advantages, of the shape of `rewards`.

    Example:
        >>> ones, no = np.ones(3), np.zeros(3, bool)
        >>> gae(ones, ones, ones, terminated=no, truncated=no, discount=1, trace_decay=0.5)
        array([1.75, 1.5 , 1.  ])
    """
    errors = rewards + discount * np.where(terminated, 0, next_values) - values
    return _scan_back(errors, discount * trace_decay * ~_ended(terminated, truncated))


def vtrace(
    rewards: Array,
    values: Array,
    next_values: Array,
    ratios: Array,
    *,
    terminated: Array,
    truncated: Array,
    discount: float,
    trace_decay: float = 1.0,
    max_ratio: float = 1.0,
    max_trace_ratio: float = 1.0,
) -> tuple[Array, Array]:
    """Compute V-trace, from TD errors weighted by clipped ratios.

    Args:
        rewards, values, next_values, ratios: As in `fastrl.updates.vtrace`.
        terminated, truncated, discount, trace_decay, max_ratio, max_trace_ratio: The same.

    Returns:
        The targets and the advantages, each of the shape of `rewards`.

    Example:
        >>> ones, no = np.ones(3), np.zeros(3, bool)
        >>> vtrace(ones, ones, ones, ones / 2, terminated=no, truncated=no, discount=1)[0]
        array([1.875, 1.75 , 1.5  ])
    """
    errors = rewards + discount * np.where(terminated, 0, next_values) - values
    decay = discount * trace_decay * ~_ended(terminated, truncated)
    weights = np.minimum(ratios, max_ratio)
    corrections = _scan_back(weights * errors, decay * np.minimum(ratios, max_trace_ratio))
    return values + corrections, weights * (errors + decay * np.roll(corrections, -1, 0))


def dqn_targets(rewards: Array, next_q: Array, *, terminated: Array, discount: Any) -> Array:
    """Add the best next value to each reward.

    Args:
        rewards, next_q, terminated, discount: As in `fastrl.updates.dqn_targets`.

    Returns:
        The targets, of the shape of `rewards`.

    Example:
        >>> dqn_targets(np.ones(1), np.array([[2, 4]]), terminated=False, discount=0.5)
        array([3.])
    """
    return rewards + discount * np.where(terminated, 0, next_q.max(-1))


def double_dqn_targets(
    rewards: Array, next_q: Array, next_q_online: Array, *, terminated: Array, discount: Any
) -> Array:
    """Add to each reward the next value of the action that the online network prefers.

    Args:
        rewards, next_q, next_q_online, terminated, discount: As in
            `fastrl.updates.double_dqn_targets`.

    Returns:
        The targets, of the shape of `rewards`.

    Example:
        >>> next_q, online = np.array([[2, 4]]), np.array([[9, 0]])
        >>> double_dqn_targets(np.ones(1), next_q, online, terminated=False, discount=0.5)
        array([2.])
    """
    chosen = np.take_along_axis(next_q, next_q_online.argmax(-1)[..., None], -1)[..., 0]
    return rewards + discount * np.where(terminated, 0, chosen)


def _ended(terminated: Array, truncated: Array) -> Array:
    ended = terminated | truncated
    ended[-1:] = True
    return ended


def _scan_back(terms: Array, factors: Array) -> Array:
    """sums[t] = terms[t] + factors[t] * sums[t + 1]"""
    sums, later = np.empty(terms.shape), 0.0
    for t in reversed(range(len(terms))):
        sums[t] = later = terms[t] + factors[t] * later
    return sums
