"""The discrete Lyapunov equation, which is the Riccati equation of a plant without inputs."""

import numpy as np
from numpy.typing import ArrayLike

from fastrl import _checks
from fastrl.control import _batches, _matrices
from fastrl.control._batches import Answers, Errors
from fastrl.control._matrices import Floats


def solve_lyapunov(A: ArrayLike, Q: ArrayLike, *, errors: Errors = "raise") -> Floats:
    """The solution of X = AXA' + Q, for A and Q of shape (..., n, n).

    If A is stable, X is the steady covariance of x <- Ax + w with E[ww'] = Q. But A may be unstable
    and Q asymmetric. X is unique unless two eigenvalues of A multiply to 1, which is an error that
    is reported as in `solve_dare`.
    """
    raises = _batches.raises(errors)
    A = _matrices.square("A", A)
    Q = _matrices.matrix("Q", Q, A.shape[-1], A.shape[-1])
    symmetric = Q if (Q.mT == Q).all() else Q / 2 + Q.mT / 2
    answers = _sum_costs(A.mT, symmetric)
    X, done = answers.X, np.asarray(answers.stable())
    if symmetric is not Q:
        done = done & (np.abs(Q - symmetric) <= 1e-15 * _entry_scales(X)).all((-2, -1))
    if not done.all():
        A, Q = np.broadcast_arrays(A, Q)
        for flat in np.flatnonzero(~done):
            index = np.unravel_index(flat, done.shape)
            X[index] = _solve_any(A[index], Q[index])
            if raises and np.isnan(X[index]).any():
                cause = "two eigenvalues of A multiply to 1, or nearly, so X is not determined"
                raise _batches.failure(cause, int(flat), done.shape)
    return X


@_checks.in_range("gain, A, B, Q, R, N")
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
    no_inputs = np.empty((A.shape[-1], 0))
    return _batches.solve({"A": A, "B": no_inputs, "Q": Q, "R": no_inputs[:0]}, False)


def _entry_scales(X: Floats) -> Floats:
    roots = np.sqrt(np.abs(X.diagonal(0, -2, -1)))
    return roots[..., None] * roots[..., None, :]


def _solve_any(A: Floats, Q: Floats) -> Floats:
    """One equation on the Schur form of A, refined until it holds. NaN if it is singular."""
    from scipy.linalg import lapack

    A, _, _, units, _ = lapack.dgebal(A, scale=1)
    units = units[:, None] * units
    T, _, real, imaginary, Z, _, failed = lapack.dgees(lambda *_: False, A)
    poles, identity = real + 1j * imaginary, np.eye(len(A))
    if failed or np.abs(poles[:, None] * poles - 1).min() <= 1e-14:
        return np.full_like(A, np.nan)

    # With M = (I + T)^-1 and C = M (I - T) / 2, Y = TYT' + S becomes CY + YC' = MSM'.
    M = lapack.dgesv(identity + T, identity)[2]
    C, into = M @ (identity - T) / 2, M @ Z.T
    X, Q = np.zeros_like(A), Q / units
    residual = Q
    for _ in range(4):
        Y, scale, _ = lapack.dtrsyl(C, C, into @ residual @ into.T, tranb="T")
        step = Z @ Y @ Z.T / scale
        X += step
        if np.abs(step).max() <= 1e-7 * np.abs(X).max():
            return X * units
        residual = A @ X @ A.T + Q - X
    return np.full_like(A, np.nan)
