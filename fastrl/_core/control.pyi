import numpy as np
from numpy.typing import NDArray

STABLE: int
MARGINAL: int

def explain(verdict: int, /) -> str: ...
def solve_one(
    A: object, B: object, Q: object, R: object, N: object, /
) -> NDArray[np.float64] | None: ...
def solve_all(
    A: object, B: object, Q: object, R: object, N: object, want_gain: bool, /
) -> tuple[NDArray[np.float64], NDArray[np.float64], bytes] | None: ...
