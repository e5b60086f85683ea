"""The discrete algebraic Riccati equation, and the regulator that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._core import riccati as _kernels
from fastrl.control import _matrices
from fastrl.control.riccati import _batches
from fastrl.control.riccati._batches import Errors, Solutions


@dataclass(frozen=True, eq=False)
class Regulator:
    """The optimal feedback u = -gain @ x, which `lqr` returns.

    Attributes:
        gain: K, (..., m, n).
        cost_to_go: X, (..., n, n). The least cost from a state x is x @ X @ x.
        closed_loop: A - B @ gain, (..., n, n).
        stable: Whether every pole is inside the unit circle by 1e-8 or more: a bool, or (...).
    """

    gain: Floats
    cost_to_go: Floats
    closed_loop: Floats
    stable: Any

    @cached_property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues (..., n) of the closed loop, slowest first."""
        return _matrices.poles(self.closed_loop)


def solve_dare(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    *,
    errors: Errors = "raise",
) -> Floats:
    """Solve the discrete-time algebraic Riccati equation, and check the answer.

        X = Q + A'XA - (A'XB + N)(R + B'XB)^-1 (B'XA + N')

    Q and R may be singular or indefinite. Where poles must stay on the unit circle, X is the
    solution that leaves none outside, and `lqr(...).stable` is false.

    Args:
        A: The dynamics, (..., n, n). Leading axes broadcast, in all the matrices.
        B: The effect of the inputs, (..., n, m). A number or a vector passes where it can only be
            one row or one column.
        Q: The weights of the states, (..., n, n), symmetric.
        R: The weights of the inputs, (..., m, m), symmetric.
        N: The cross weights, (..., n, m). The default is 0.
        errors: "raise", or "nan" to give NaN to each problem of a batch that has no solution.

    Returns:
        The stabilising solution X, (..., n, n).

    Raises:
        numpy.linalg.LinAlgError: There is none. The message gives the likely cause.

    Example:
        >>> solve_dare(1, 1, 1, 1).round(6)  # The golden ratio.
        array([[1.618034]])
    """
    if errors == "raise" and (X := _kernels.solve_one(A, B, Q, R, N)) is not None:
        return X
    return _solve(A, B, Q, R, N, False, errors).X


def lqr(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    *,
    discount: float | None = None,
    errors: Errors = "raise",
) -> Regulator:
    """Find the linear-quadratic regulator of the plant x <- Ax + Bu.

        minimise the sum over t of discount**t (x'Qx + u'Ru + 2x'Nu)

    Args:
        A: The dynamics, (..., n, n). Leading axes broadcast, in all the matrices.
        B: The effect of the inputs, (..., n, m). A number or a vector passes where it can only be
            one row or one column.
        Q: The weights of the states, (..., n, n), symmetric.
        R: The weights of the inputs, (..., m, m), symmetric.
        N: The cross weights, (..., n, m). The default is 0.
        discount: From 0 to 1, or None for 1. With a discount, the best feedback may let the state
            grow, and `stable` says so.
        errors: "raise", or "nan" to give NaN to each problem of a batch that has no solution.

    Returns:
        A `Regulator`, with the `gain` (..., m, n) of u = -gain @ x, the `cost_to_go`, the
        `closed_loop`, its `poles`, and whether it is `stable`.

    Raises:
        numpy.linalg.LinAlgError: There is no optimal feedback. The message gives the likely cause.

    Example:
        >>> regulator = lqr([[1, 0.1], [0, 1]], [0.005, 0.1], np.eye(2), 1)  # A pushed mass.
        >>> regulator.gain.round(3), regulator.stable
        (array([[0.917, 1.636]]), True)
    """
    A, B = checks.floats("A", A), checks.floats("B", B)
    root = _matrices.root_of(discount)
    if root < 1 or A.ndim < 2 or B.ndim < 2:
        A, B = _matrices.plant(A, B)
    solutions = _solve(*((A, B) if root == 1 else (root * A, root * B)), Q, R, N, True, errors)
    loop = A - B @ solutions.gain
    if root == 1:
        return Regulator(solutions.gain, solutions.X, loop, solutions.stable())
    inside = np.abs(_matrices.poles(loop)) < 1 - _kernels.STABILITY_MARGIN
    stable = inside.all(-1) & solutions.stable()
    return Regulator(solutions.gain, solutions.X, loop, stable if stable.ndim else bool(stable))


def _solve(A: Any, B: Any, Q: Any, R: Any, N: Any, want_gain: bool, errors: Errors) -> Solutions:
    # The kernel reads clean arrays where they lie, and returns None if any needs converting.
    if found := _kernels.solve_all(A, B, Q, R, N, want_gain):
        solutions = Solutions(*found)
    else:
        solutions = _batches.solve(_matrices.lq_problem(A, B, Q, R, N), want_gain)
    solutions.report(errors)
    return solutions
