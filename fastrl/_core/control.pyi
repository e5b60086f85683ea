from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

STABLE: int
MARGINAL: int
UNSTABILISABLE: int
STABILITY_MARGIN: float

def explain(verdict: int, /) -> str: ...
def solve_one(A: object, B: object, Q: object, R: object, N: object, /) -> _Floats | None: ...
def solve_all(
    A: object, B: object, Q: object, R: object, N: object, want_gain: bool, /
) -> tuple[_Floats, _Floats, bytes] | None: ...
def solve_steps(
    A: object, B: object, Q: object, R: object, N: object, final_cost: _Floats, horizon: int, /
) -> tuple[_Floats, _Floats]: ...
def solve_on_schur_form(A: _Floats, Q: _Floats, T: _Floats, Z: _Floats, /) -> _Floats | None: ...
