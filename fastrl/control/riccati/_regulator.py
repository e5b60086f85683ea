"""The discrete algebraic Riccati equation, and the regulator that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._base import checks
from fastrl._core import control as _kernels
from fastrl.control import _matrices
from fastrl.control._matrices import Floats
from fastrl.control.riccati import _batches
from fastrl.control.riccati._batches import Answers, Errors


@dataclass(frozen=True, eq=False)
class Regulator:
    """The optimal feedback u = -gain @ x, whose cost from x is x @ cost_to_go @ x."""

    gain: Floats  # (..., m, n)
    cost_to_go: Floats  # (..., n, n)
    closed_loop: Floats  # (..., n, n): A - B @ gain
    stable: Any  # (...) of bool: whether every pole is inside the unit circle by 1e-8 or more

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
    """The stabilising solution of X = Q + A'XA - (A'XB + N)(R + B'XB)^-1 (B'XA + N').

    A and Q are (..., n, n), B and N are (..., n, m), and R is (..., m, m). Leading axes broadcast.
    Q and R may be singular or indefinite. Where poles must stay on the unit circle, X is the
    solution that leaves none outside, and `lqr(...).stable` is false.

    The answer is checked. A problem without one raises LinAlgError with the cause, or with
    errors="nan" gets a matrix of NaN.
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
    """The feedback that minimises the sum of discount**t (x'Qx + u'Ru + 2x'Nu) along x <- Ax + Bu.

    Shapes and errors are those of `solve_dare`. With a discount, the best feedback may let the
    state grow, and `stable` says so.
    """
    A, B = checks.floats("A", A), checks.floats("B", B)
    root = _matrices.root_of(discount)
    if root < 1 or A.ndim < 2 or B.ndim < 2:
        A, B = _matrices.plant(A, B)
    answers = _solve(*((A, B) if root == 1 else (root * A, root * B)), Q, R, N, True, errors)
    loop = A - B @ answers.gain
    if root == 1:
        return Regulator(answers.gain, answers.X, loop, answers.stable())
    inside = np.abs(_matrices.poles(loop)) < 1 - _kernels.STABILITY_MARGIN
    stable = inside.all(-1) & answers.stable()
    return Regulator(answers.gain, answers.X, loop, stable if stable.ndim else bool(stable))


def _solve(A: Any, B: Any, Q: Any, R: Any, N: Any, want_gain: bool, errors: Errors) -> Answers:
    if found := _kernels.solve_all(A, B, Q, R, N, want_gain):
        answers = Answers(*found)
    else:
        answers = _batches.solve(_matrices.lq_problem(A, B, Q, R, N), want_gain)
    answers.report(errors)
    return answers
