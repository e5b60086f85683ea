from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats

def solve_ilqr(
    callbacks: NDArray[np.uint64],
    params: int,
    x0: Floats,
    guess: tuple[Floats, Floats, Floats],
    u_min: Floats,
    u_max: Floats,
    tolerance: float,
    max_iterations: int,
    report: Callable[..., None] | None,
    /,
) -> tuple[Floats, Floats, Floats, Floats, str]: ...
def absorb(
    n: int, m: int, affine: bool, factor: Floats, data: tuple[Floats, ...], forgetting: float, /
) -> Floats | None: ...
def solve_fit(
    n: int, m: int, affine: bool, factor: Floats, weight: float, explored: bool, /
) -> tuple[int, Floats, Floats, Floats]: ...
