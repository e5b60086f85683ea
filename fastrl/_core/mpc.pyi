from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

LARGEST: float
SOLVED: int
INFEASIBLE: int

class Solver:
    def __init__(
        self,
        plant: _Floats,
        drift: _Floats,
        gains: _Floats,
        costs_to_go: _Floats,
        roots: _Floats,
        lower: _Floats,
        upper: _Floats,
        units: _Floats,
        reach: _Floats,
        /,
    ) -> None: ...
    def solve(self, x: object, reference: _Floats, /) -> int: ...
    def first_input(self) -> _Floats: ...
    def path(self) -> _Floats: ...
    def conflict(self) -> tuple[int, int, bool]: ...
