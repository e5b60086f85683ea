"""Tabular update rules."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def q_update(
    q: NDArray[np.floating[Any]],
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    learning_rate: float,
    discount: float,
) -> NDArray[np.float64]:
    """Q-learning on arrays of transitions, in place. Returns the TD errors.

    This is a loop because each update may read what the one before it wrote.
    """
    columns = [np.ravel(x).tolist() for x in (state, action, reward, next_state, terminated)]
    errors = np.empty(len(columns[0]))
    for i, (s, a, r, s_next, ended) in enumerate(zip(*columns, strict=True)):
        target = r if ended else r + discount * float(q[s_next].max())
        errors[i] = target - float(q[s, a])
        q[s, a] += learning_rate * errors[i]
    return errors
