"""Two solvers of `scipy.linalg`, with checked answers. Leading axes are batches, as there."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import solve_discrete_are as _original_solve

from fastrl import control as _control
from fastrl._base import checks

__all__ = ["solve_discrete_are", "solve_discrete_lyapunov"]

_Array = NDArray[Any]

# Dividing the plant by a descriptor matrix up to this condition number costs three digits at most.
_WORST_CONDITION = 1e3

# How far SciPy's answer may be off before it is no solution. Rounding moves a double pole by 1e-8.
_SLACK = 1e-5


def solve_discrete_are(
    a: ArrayLike,
    b: ArrayLike,
    q: ArrayLike,
    r: ArrayLike,
    e: ArrayLike | None = None,
    s: ArrayLike | None = None,
    balanced: bool = True,
) -> _Array:
    """Solve E'XE = Q + A'XA - (A'XB + S)(R + B'XB)^-1 (B'XA + S'), where ' also conjugates.

    Args:
        a: (..., n, n). Each matrix may be real or complex.
        b: (..., n, m).
        q: (..., n, n), Hermitian.
        r: (..., m, m), Hermitian.
        e: (..., n, n). The default is the identity.
        s: (..., n, m). The default is 0.
        balanced: Passed on to SciPy, which solves the problems whose `e` is ill-conditioned.

    Returns:
        The stabilising solution X, (..., n, n), in double precision.

    Raises:
        numpy.linalg.LinAlgError: There is none.

    Example:
        >>> solve_discrete_are([[1]], [[1]], [[1]], [[1]]).round(6)
        array([[1.618034]])
    """
    if e is not None:
        return _solve_descriptor(_matrices(a=a, b=b, q=q, r=r, e=e, s=s), balanced)
    try:
        return _control.solve_dare(a, b, q, r, s)
    except TypeError:
        if not any(m is not None and np.iscomplexobj(m) for m in (a, b, q, r, s)):
            raise
    problem = _matrices(a=a, b=b, q=q, r=r, s=s)
    return _complex_form(_control.solve_dare(*map(_real_form, problem)))


def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> _Array:
    """Solve X = AXA' + Q, where ' also conjugates.

    Args:
        a: (..., n, n), real or complex. It need not be stable.
        q: (..., n, n), real or complex.
        method: "direct", "bilinear" or None. All give the same answer.

    Returns:
        X, (..., n, n), in double precision.

    Raises:
        numpy.linalg.LinAlgError: There is no single solution.

    Example:
        >>> solve_discrete_lyapunov([[0.5]], [[3]]).round(6)
        array([[4.]])
    """
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"method: must be 'direct', 'bilinear' or None, not {method!r}")
    if not np.iscomplexobj(a):
        if not np.iscomplexobj(q):
            return _control.solve_lyapunov(a, q)
        q = np.asarray(q)
        return _control.solve_lyapunov(a, q.real) + 1j * _control.solve_lyapunov(a, q.imag)
    a, q = _matrices(a=a, q=q)
    try:
        return _complex_form(_control.solve_lyapunov(_real_form(a), _real_form(q)))
    except np.linalg.LinAlgError:
        # The real form also has the conjugate eigenvalues, whose products may be 1 by coincidence.
        # A phase on A moves those products, and does not change the equation.
        return _complex_form(_control.solve_lyapunov(_real_form(np.exp(1j) * a), _real_form(q)))


def _matrices(**given: Any) -> list[Any]:
    """Finite matrices, all float64 or all complex128, or None where None was given."""
    dtype = complex if any(map(np.iscomplexobj, given.values())) else float

    def read(name: str, value: Any) -> _Array:
        for part in np.real(value), np.imag(value):
            checks.finite(name, part)
        return np.array(value, dtype, ndmin=2)

    return [value if value is None else read(name, value) for name, value in given.items()]


def _real_form(z: Any) -> Any:
    """[[Re, -Im], [Im, Re]], which keeps sums, products and conjugate transposes."""
    return z if z is None else np.block([[z.real, -z.imag], [z.imag, z.real]])


def _complex_form(x: _Array) -> _Array:
    n = x.shape[-1] // 2
    return (x[..., :n, :n] + x[..., n:, n:]) / 2 + 0.5j * (x[..., n:, :n] - x[..., :n, n:])


def _adjoint(matrices: _Array) -> _Array:
    return matrices.conj().mT


def _solve_descriptor(problem: list[Any], balanced: bool) -> _Array:
    """Divide the plant by a well-conditioned E, or else ask SciPy and check its answer."""
    a, b, q, r, e, s = problem
    if not e.shape[-2:] == a.shape[-2:] == (b.shape[-2],) * 2:
        shapes = f"a has {a.shape}, b has {b.shape} and e has {e.shape}"
        raise ValueError(f"e: must be square like a, with as many rows as b, but {shapes}")
    inverse = np.linalg.inv(e)
    # This is the condition number of E in the best units for its rows and columns.
    if np.abs(np.linalg.eigvals(np.abs(inverse) @ np.abs(e))).max() <= _WORST_CONDITION:
        x = _adjoint(inverse) @ solve_discrete_are(inverse @ a, inverse @ b, q, r, s=s) @ inverse
        return (x + _adjoint(x)) / 2
    # Bound at import, since a user may have put the drop-in in SciPy's place.
    x = _original_solve(*problem, balanced)
    _require_solution(x, *problem)
    return x


def _require_solution(x: _Array, *problem: Any) -> None:
    """Raise LinAlgError unless `x` is the stabilising solution for A, B, Q, R, E and S."""
    a, b, q, r, e, s = problem
    cross = _adjoint(a) @ x @ b + (0 if s is None else s)
    gain = np.linalg.solve(r + _adjoint(b) @ x @ b, _adjoint(cross))
    if not np.abs(np.linalg.eigvals(np.linalg.solve(e, a - b @ gain))).max() <= 1 + _SLACK:
        raise np.linalg.LinAlgError("no solution stabilises the loop: is (A, B) stabilisable?")

    terms = q, _adjoint(a) @ x @ a, -cross @ gain, -_adjoint(e) @ x @ e
    sizes = sum(np.abs(term.diagonal(0, -2, -1)) for term in terms)
    # Each state is judged on its own scale. One without a cost may have only the others' rounding.
    costless = q.diagonal(0, -2, -1) == 0
    roots = np.sqrt(sizes + 1e-10 * costless * np.max(sizes, -1, keepdims=True))
    if not (np.abs(sum(terms)) <= _SLACK * roots[..., None] * roots[..., None, :]).all():
        raise np.linalg.LinAlgError("the matrix found is no solution, and there may be none")
