from typing import Any

from numpy.typing import NDArray

DISCOUNTED: int
N_STEP: int
LAMBDA: int
GAE: int
VTRACE: int

def estimate(
    estimator: int,
    rewards: NDArray[Any],
    values: NDArray[Any] | None,
    next_values: NDArray[Any],
    ratios: NDArray[Any] | None,
    terminated: NDArray[Any],
    truncated: NDArray[Any],
    returns: NDArray[Any] | None,
    advantages: NDArray[Any] | None,
    discount: float,
    trace_decay: float,
    n_step: int,
    max_ratio: float,
    max_trace_ratio: float,
    /,
) -> bool: ...
def targets(
    rewards: NDArray[Any],
    next_q: NDArray[Any],
    choosing_q: NDArray[Any] | None,
    terminated: NDArray[Any],
    discounts: NDArray[Any] | None,
    discount: float,
    out: NDArray[Any],
    /,
) -> bool: ...
