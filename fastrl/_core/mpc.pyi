from fastrl._base.arrays import Floats

LARGEST: float
SOLVED: int
INFEASIBLE: int

class Problem:
    def __init__(self, horizon: int, incremental: bool, /, *matrices: Floats) -> None:
        """`matrices` are A, B, Q, R, N, final_cost and C."""

class Solver:
    def __init__(self) -> None: ...
    def solve(
        self,
        x: object,
        u_prev: object,
        program: tuple[Problem, Floats, Floats, Floats, Floats, Floats | None],
        /,
    ) -> int: ...
    def first_input(self) -> Floats: ...
    def path(self) -> Floats: ...
    def excess(self) -> Floats: ...
    def conflict(self) -> tuple[int, int, bool]: ...
