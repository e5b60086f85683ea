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
    out: NDArray[np.floating[Any]] | None = None,
) -> Any: ...
def sarsa_update(
    q: NDArray[np.floating[Any]],
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    next_action: ArrayLike,
    terminated: ArrayLike,
    *,
    learning_rate: float,
    discount: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any: ...
def expected_sarsa_update(
    q: NDArray[np.floating[Any]],
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    epsilon: float,
    learning_rate: float,
    discount: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any: ...
def double_q_update(
    q: NDArray[np.floating[Any]],
    other: ArrayLike,
    state: ArrayLike,
    action: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    learning_rate: float,
    discount: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any: ...
def td_update(
    values: NDArray[np.floating[Any]],
    state: ArrayLike,
    reward: ArrayLike,
    next_state: ArrayLike,
    terminated: ArrayLike,
    *,
    learning_rate: float,
    discount: float,
    out: NDArray[np.floating[Any]] | None = None,
) -> Any: ...
