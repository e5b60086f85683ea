from fastrl._base.arrays import Floats

STABLE: int
MARGINAL: int
UNSTABILISABLE: int
STABILITY_MARGIN: float
AXIS_MARGIN: float

def explain(status: int, /) -> str: ...
def solve_one(
    A: object, B: object, Q: object, R: object, N: object, continuous: bool, /
) -> Floats | None: ...
def solve_all(
    A: object, B: object, Q: object, R: object, N: object, continuous: bool, want_gain: bool, /
) -> tuple[Floats, Floats, bytes] | None: ...
def solve_steps(
    A: object, B: object, Q: object, R: object, N: object, final_cost: Floats, horizon: int, /
) -> tuple[Floats, Floats]: ...
def solve_on_schur_form(
    A: Floats, Q: Floats, T: Floats, Z: Floats, continuous: bool, /
) -> Floats | None: ...
