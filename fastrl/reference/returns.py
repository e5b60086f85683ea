"""Returns, advantages and Q targets on (time, environment) arrays: a loop over time at most."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def discounted_returns(
    rewards: Array, next_values: Array, *, terminated: Array, truncated: Array, discount: float
) -> Array:
    """Rewards summed to the end of the episode or the array, and the value there."""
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
    """Each round makes every return one step longer."""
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
    """A blend of the next value and the next return."""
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
    """A decaying sum of TD errors."""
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
    """The targets and the advantages, from TD errors weighted by clipped ratios."""
    errors = rewards + discount * np.where(terminated, 0, next_values) - values
    decay = discount * trace_decay * ~_ended(terminated, truncated)
    weights = np.minimum(ratios, max_ratio)
    corrections = _scan_back(weights * errors, decay * np.minimum(ratios, max_trace_ratio))
    return values + corrections, weights * (errors + decay * np.roll(corrections, -1, 0))


def dqn_targets(rewards: Array, next_q: Array, *, terminated: Array, discount: Any) -> Array:
    """The reward and the best next value."""
    return rewards + discount * np.where(terminated, 0, next_q.max(-1))


def double_dqn_targets(
    rewards: Array, next_q: Array, next_q_online: Array, *, terminated: Array, discount: Any
) -> Array:
    """The reward and the next value of the action that the online network prefers."""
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
