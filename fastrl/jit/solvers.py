"""The Bellman backup and the Riccati solve from Numba code."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from fastrl._numba.cache import cached
from fastrl.jit import _table
from fastrl.jit._handles import MDPHandle, address

Floats = NDArray[np.float64]


@cached
def bellman(mdp: MDPHandle, values: NDArray[Any], discount: float) -> Floats:
    """`fastrl.bellman`: one backup of `values` (S,), as a new array."""
    if values.shape != (mdp.num_states,):
        raise ValueError("values: must have one item for each state")
    out = np.empty(mdp.num_states)
    _table.call(_table.BELLMAN, (address(mdp.anchor), _clean(values), np.float64(discount), out))
    return out


@cached
def solve_dare(A: Any, B: Any, Q: Any, R: Any, N: Any = None) -> Floats:
    """`fastrl.solve_dare` on one problem: A and Q (n, n), B and N (n, m), R (m, m)."""
    return _solve(A, B, Q, R, N, None)


@cached
def lqr(A: Any, B: Any, Q: Any, R: Any, N: Any = None) -> tuple[Floats, Floats]:
    """The `gain` (m, n) and the `cost_to_go` (n, n) of `fastrl.lqr` on one problem."""
    gain = np.empty(B.shape[::-1])
    return gain, _solve(A, B, Q, R, N, gain)


@register_jitable
def _solve(A: Any, B: Any, Q: Any, R: Any, N: Any, gain: Floats | None) -> Floats:
    n, m = B.shape
    if A.shape != (n, n) or Q.shape != (n, n) or R.shape != (m, m):
        raise ValueError("with B of shape (n, m), A and Q must be (n, n), and R (m, m)")
    if N is not None and N.shape != (n, m):
        raise ValueError("N: must have the shape of B")
    cost_to_go = np.empty((n, n))
    problem = (n, m, _clean(A), _clean(B), _clean(Q), _clean(R), _clean(N))
    _table.call(_table.SOLVE_DARE, (problem, cost_to_go, gain))
    return cost_to_go


def _clean(array: Any) -> Any:
    """C-contiguous float64, or None for None."""


@overload(_clean, strict=False)
def _choose_cleaning(array: Any) -> Any:
    if array == types.none or (array.dtype == types.float64 and array.layout == "C"):
        return lambda array: array
    if isinstance(array.dtype, types.Integer | types.Float):
        return lambda array: array.copy().astype(np.float64)
    return None
