"""Two solvers of `scipy.linalg`, with checked answers. Leading axes are batches, as there."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import (
    get_lapack_funcs,
    solve_discrete_are as _scipy_are,
    solve_discrete_lyapunov as _scipy_lyapunov,
)

from fastrl.control import solve_dare, solve_lyapunov

__all__ = ["solve_discrete_are", "solve_discrete_lyapunov"]

# How far SciPy's answer may be off before it is no solution. Rounding moves a double pole by 1e-8.
_SLACK = 1e-5

_LAPACK = {
    kind: get_lapack_funcs(("gesv", "geev", "lange"), dtype=dtype)
    for kind, dtype in [("f", np.float64), ("c", np.complex128)]
}


def solve_discrete_are(
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike | None = None,
    s: ArrayLike | None = None,
    balanced: bool = True,
) -> NDArray[Any]:
    """The stabilising solution of E'XE = Q + A'XA - (A'XB + S)(R + B'XB)^-1 (B'XA + S').

    Complex problems and those with `e` go to SciPy, and only they use `balanced`. Either way, a
    problem without a solution raises LinAlgError.
    """
    if e is None and not np.iscomplexobj(a):
        try:
            return solve_dare(a, b, q, r, s)
        except TypeError:
            if not any(m is not None and np.iscomplexobj(m) for m in (b, q, r, s)):
                raise
    x = _scipy_are(a, b, q, r, e, s, balanced)
    require_solution(x, a, b, q, r, e, s)
    return x


def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> NDArray[Any]:
    """The solution of X = AXA' + Q. Complex problems go to SciPy, and only they use `method`."""
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"method: must be 'direct', 'bilinear' or None, not {method!r}")
    if np.iscomplexobj(a) or np.iscomplexobj(q):
        return _scipy_lyapunov(a, q, method)
    return solve_lyapunov(a, q)


def require_solution(x: Any, *problem: Any) -> None:
    """Raise LinAlgError unless `x` is the stabilising solution for A, B, Q, R, E and S."""
    matrices: Any = [m if m is None else np.array(m, ndmin=2, copy=None) for m in problem]
    if x.ndim > 2:
        batch = x.shape[:-2]
        stacks = [m if m is None else np.broadcast_to(m, batch + m.shape[-2:]) for m in matrices]
        for index in np.ndindex(batch):
            require_solution(x[index], *(m if m is None else m[index] for m in stacks))
        return

    # Through NumPy's wrappers of LAPACK, or with `@`, the check would show in a small solve's time.
    a, b, q, r, e, s = matrices
    solve, eigenvalues, norm = _LAPACK[x.dtype.kind]
    ax = a.conj().T.dot(x)
    cross = ax.dot(b) if s is None else ax.dot(b) + s
    *_, gain, singular = solve(r + b.conj().T.dot(x).dot(b), cross.conj().T)
    loop = a - b.dot(gain)
    if e is not None:
        x, loop = e.conj().T.dot(x).dot(e), solve(e, loop)[2]
    *poles, _, _, failed = eigenvalues(loop, compute_vl=False, compute_vr=False)
    radii = map(math.hypot, *poles) if len(poles) == 2 else map(abs, poles[0].tolist())
    if singular or failed or not all(radius <= 1 + _SLACK for radius in radii):
        raise np.linalg.LinAlgError("no solution stabilises the loop: is (A, B) stabilisable?")
    onward = q + ax.dot(a)
    size = norm("M", onward) + norm("M", q) + norm("M", x)
    if not norm("M", onward - cross.dot(gain) - x) <= _SLACK * size:
        raise np.linalg.LinAlgError("the matrix found is no solution, and there may be none")
