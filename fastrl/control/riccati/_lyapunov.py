"""The discrete Lyapunov equation, which is the Riccati equation of a plant without inputs."""

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks
from fastrl._core import control as _kernels
from fastrl.control import _matrices
from fastrl.control._matrices import Floats
from fastrl.control.riccati import _batches
from fastrl.control.riccati._batches import Answers, Errors

_WORKSPACE = 160  # Doubles a state, which lets LAPACK work in blocks.


def solve_lyapunov(A: ArrayLike, Q: ArrayLike, *, errors: Errors = "raise") -> Floats:
    """The solution of X = AXA' + Q, for A and Q of shape (..., n, n).

    If A is stable, X is the steady covariance of x <- Ax + w with E[ww'] = Q. But A may be unstable
    and Q asymmetric. X is unique unless two eigenvalues of A multiply to 1, which is an error that
    is reported as in `solve_dare`.
    """
    raises = _batches.raises(errors)
    A = _matrices.square("A", A)
    Q = _matrices.matrix("Q", Q, A.shape[-1], A.shape[-1])
    symmetric = Q if Q.tobytes() == Q.mT.tobytes() else Q / 2 + Q.mT / 2
    answers = _sum_costs(A.mT, symmetric)
    X, done = answers.X, np.asarray(answers.stable())
    if symmetric is not Q:
        done = done & (np.abs(Q - symmetric) <= 1e-15 * _entry_scales(X)).all((-2, -1))
    if X.ndim > 2:
        A, Q = np.broadcast_arrays(A, Q)
    for flat in (~done).ravel().nonzero()[0]:
        index = np.unravel_index(flat, done.shape) if done.ndim else ()
        found = _solve_any(A[index], Q[index])
        if raises and found is None:
            cause = "two eigenvalues of A multiply to 1, or nearly, so X is not determined"
            raise _batches.failure(cause, int(flat), done.shape)
        X[index] = np.nan if found is None else found
    return X


@checks.in_range("gain, A, B, Q, R, N")
def gain_cost(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    *,
    gain: ArrayLike,
    discount: float | None = None,
    errors: Errors = "raise",
) -> Floats:
    """The matrix X for which x @ X @ x is the cost in `lqr` of following u = -gain @ x.

    `gain` is (..., m, n). One that leaves the loop unstable is reported as in `solve_dare`.
    """
    problem = _matrices.lq_problem(A, B, Q, R, N)
    n, m = problem["B"].shape[-2:]
    K = _matrices.matrix("gain", gain, m, n)
    _matrices.batch_shape(problem | {"gain": K})
    root = _matrices.root_of(discount)
    stage = (
        _matrices.symmetric("Q", problem["Q"]) + K.mT @ _matrices.symmetric("R", problem["R"]) @ K
    )
    if N is not None:
        stage = stage - 2 * problem["N"] @ K
    answers = _sum_costs(root * (problem["A"] - problem["B"] @ K), stage / 2 + stage.mT / 2)
    answers.report(errors, lambda _: "the gain leaves the loop unstable")
    return answers.X


def _sum_costs(A: Floats, Q: Floats) -> Answers:
    """X = A'XA + Q, for symmetric Q and an A that does not grow."""
    B, R = np.empty((A.shape[-1], 0)), np.empty((0, 0))
    if found := _kernels.solve_all(np.ascontiguousarray(A), B, Q, R, None, False):
        return Answers(*found)
    return _batches.solve({"A": A, "B": B, "Q": Q, "R": R}, False)


def _entry_scales(X: Floats) -> Floats:
    roots = np.sqrt(np.abs(X.diagonal(0, -2, -1)))
    return roots[..., None] * roots[..., None, :]


def _solve_any(A: Floats, Q: Floats) -> Floats | None:
    """One equation on the Schur form of A, refined until it holds. None if it is singular."""
    from scipy.linalg import lapack

    A, _, _, units, _ = lapack.dgebal(A, scale=1)
    units = units[:, None] * units
    T, _, _, _, Z, _, failed = lapack.dgees(lambda *_: False, A, lwork=_WORKSPACE * len(A))
    X = None if failed else _kernels.solve_on_schur_form(A, Q / units, T, Z)
    return None if X is None else X * units
