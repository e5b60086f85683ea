from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

def solve_ilqr(
    callbacks: NDArray[np.uint64],
    params: int,
    x0: _Floats,
    states: _Floats,
    controls: _Floats,
    gains: _Floats,
    u_min: _Floats,
    u_max: _Floats,
    tolerance: float,
    max_iterations: int,
    report: Callable[..., None] | None,
    /,
) -> tuple[_Floats, _Floats, _Floats, _Floats, str]: ...
def absorb(
    n: int,
    m: int,
    affine: bool,
    factor: _Floats,
    states: _Floats,
    controls: _Floats,
    next_states: _Floats,
    forgetting: float,
    /,
) -> _Floats | None: ...
def solve_fit(
    n: int, m: int, affine: bool, factor: _Floats, weight: float, explored: bool, /
) -> tuple[int, _Floats, _Floats, _Floats]: ...
