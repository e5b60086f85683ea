from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats

def solve_ilqr(
    callbacks: NDArray[np.uint64],
    params: int,
    x0: Floats,
    guess: tuple[Floats, Floats, Floats, Floats],
    coordinates: tuple[Floats, Floats, NDArray[np.int64]],
    limits: tuple[float, float, int, float],
    report: Callable[..., None] | None,
    /,
) -> tuple[Floats, Floats, Floats, Floats, float, float, Floats, bool, str]: ...
def absorb(
    n: int, m: int, affine: bool, factor: Floats, data: tuple[Floats, ...], forgetting: float, /
) -> Floats | None: ...
def solve_fit(
    n: int, m: int, affine: bool, factor: Floats, weight: float, explored: bool, /
) -> tuple[int, Floats, Floats, Floats]: ...
