"""The update rules as Numba kernels, which inline into the caller's loop."""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

# The rules allocate nothing, and counting references to the table would cost more than they do.
_rule = numba.njit(forceinline=True, _nrt=False)


@_rule
def q_update(
    q: NDArray[np.floating[Any]],
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    learning_rate: float,
    discount: float,
) -> float:
    """`fastrl.q_update` on one transition: the same checks, the same bits, the same TD error."""
    states, actions = q.shape
    if not 0 <= state < states:
        raise IndexError("state: is out of range for q")
    if not 0 <= action < actions:
        raise IndexError("action: is out of range for q")
    if not 0 <= next_state < states:
        raise IndexError("next_state: is out of range for q")
    if not 0 <= learning_rate <= 1:
        raise ValueError("learning_rate: must be from 0 to 1")
    if not 0 <= discount <= 1:
        raise ValueError("discount: must be from 0 to 1")

    best = total = np.float64(q[next_state, 0])
    for other in range(1, actions):
        value = q[next_state, other]
        best = value if value > best else best
        total += value  # The cheapest way to notice a NaN, which the comparison skips.
    future = discount * (total if math.isnan(total) else best)

    before = np.float64(q[state, action])
    error = reward + (0.0 if terminated else future) - before
    after = q.dtype.type(before + learning_rate * error)
    if not math.isfinite(after):
        if not math.isfinite(reward):
            raise ValueError("reward: must be finite")
        raise ValueError("q: the update reads or makes a value that is not finite")
    q[state, action] = after
    return error
