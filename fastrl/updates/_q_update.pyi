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
