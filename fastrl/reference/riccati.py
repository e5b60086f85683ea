"""Riccati solves and linear-quadratic control. Leading axes are batches, and nothing is checked."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def solve_dare(A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats | None = None) -> Floats:
    """Solve the discrete Riccati equation by structure-preserving doubling.

    After k steps, X is the least cost of 2**k stages. R must be invertible, and Q must see every
    unstable mode.

    Args:
        A, B, Q, R, N: As in `fastrl.solve_dare`.

    Returns:
        X, (..., n, n).

    Example:
        >>> one = np.eye(1)
        >>> solve_dare(one, one, one, one).round(3)
        array([[1.618]])
    """
    n = A.shape[-1]
    G, X = B @ np.linalg.solve(R, B.mT), Q
    if N is not None:
        offset = np.linalg.solve(R, N.mT)
        A, X = A - B @ offset, Q - N @ offset
    if A.ndim > 2 or G.ndim > 2:
        A, G = np.broadcast_arrays(A, G)
    for _ in range(64):
        damped = np.linalg.solve(np.eye(n) + G @ X, np.concatenate([A, G], axis=-1))
        added = A.mT @ X @ damped[..., :n]
        A, G, X = A @ damped[..., :n], G + A @ damped[..., n:] @ A.mT, X + added
        if np.abs(added).max() <= 1e-15 * np.abs(X).max():
            break
    return X


def solve_care(A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats | None = None) -> Floats:
    """Solve the continuous Riccati equation by the stable eigenvectors of its Hamiltonian matrix.

    Args:
        A, B, Q, R, N: As in `fastrl.solve_care`.

    Returns:
        X, (..., n, n).

    Example:
        >>> one = np.eye(1)
        >>> solve_care(0 * one, one, 4 * one, one).round(3)
        array([[2.]])
    """
    n = A.shape[-1]
    if N is not None:
        offset = np.linalg.solve(R, N.mT)
        A, Q = A - B @ offset, Q - N @ offset
    A, G, Q = np.broadcast_arrays(A, B @ np.linalg.solve(R, B.mT), Q)
    poles, vectors = np.linalg.eig(np.block([[A, -G], [-Q, -A.mT]]))
    stable = np.take_along_axis(vectors, np.argsort(poles.real)[..., None, :n], -1)
    return np.linalg.solve(stable[..., :n, :].mT, stable[..., n:, :].mT).real


def lqr(
    A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats | None = None, *, continuous: bool = False
) -> tuple[Floats, Floats]:
    """Find the linear-quadratic regulator, from the Riccati solution.

    Args:
        A, B, Q, R, N, continuous: As in `fastrl.lqr`.

    Returns:
        The gain K (..., m, n) of u = -Kx, and the cost-to-go X (..., n, n).

    Example:
        >>> one = np.eye(1)
        >>> lqr(one, one, one, one)[0].round(3)
        array([[0.618]])
    """
    X = (solve_care if continuous else solve_dare)(A, B, Q, R, N)
    curvature, slope = (R, B.mT @ X) if continuous else (R + B.mT @ X @ B, B.mT @ X @ A)
    return np.linalg.solve(curvature, slope if N is None else slope + N.mT), X


def solve_lyapunov(A: Floats, Q: Floats, *, continuous: bool = False) -> Floats:
    """Solve X = AXA' + Q for a stable A, by squaring: after k steps, X is the sum of 2**k terms.

    Args:
        A, Q, continuous: As in `fastrl.control.solve_lyapunov`.

    Returns:
        X, (..., n, n).

    Example:
        >>> fastrl.reference.riccati.solve_lyapunov(np.eye(1) / 2, 3 * np.eye(1)).round(3)
        array([[4.]])
    """
    if continuous:  # The Cayley transform gives a discrete equation with the same solution.
        eye = np.eye(A.shape[-1])
        inverse = np.linalg.inv(eye - A)
        A, Q = 2 * inverse - eye, 2 * inverse @ Q @ inverse.mT
    X = Q
    for _ in range(64):
        added = A @ X @ A.mT
        A, X = A @ A, X + added
        if np.abs(added).max() <= 1e-16 * np.abs(X).max():
            break
    return X


def kalman(
    A: Floats, C: Floats, W: Floats, V: Floats, *, continuous: bool = False
) -> tuple[Floats, Floats]:
    """Find the steady Kalman filter, as the regulator of the transposed plant.

    Args:
        A, C, W, V, continuous: As in `fastrl.control.kalman`.

    Returns:
        The gain (..., n, p), and the covariance P (..., n, n) of the prediction's error.

    Example:
        >>> one = np.eye(1)
        >>> fastrl.reference.riccati.kalman(one, one, one, 2 * one)[0].round(3)
        array([[0.5]])
    """
    P = (solve_care if continuous else solve_dare)(A.mT, C.mT, W, V)
    return np.linalg.solve(V if continuous else C @ P @ C.mT + V, C @ P).mT, P


def finite_horizon_lqr(
    A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats, final_cost: Floats
) -> tuple[Floats, Floats]:
    """Run the Riccati recursion backwards from a final cost.

    Args:
        final_cost: As in `fastrl.control.finite_horizon_lqr`.
        A, B, Q, R, N: The same, but each must have a first axis of T steps.

    Returns:
        The gains (T, m, n) and the costs-to-go (T + 1, n, n).

    Example:
        >>> stages = np.ones((4, 2, 1, 1))  # A, B, Q and R for two steps.
        >>> fastrl.reference.riccati.finite_horizon_lqr(*stages, 0 * stages[0], 1)[0].ravel()
        array([0.6, 0.5])
    """
    T, n, m = B.shape
    gain, X = np.empty((T, m, n)), np.empty((T + 1, n, n))
    X[T] = final_cost
    for t in reversed(range(T)):
        XA = X[t + 1] @ A[t]
        slope = B[t].T @ XA + N[t].T
        gain[t] = np.linalg.solve(R[t] + B[t].T @ X[t + 1] @ B[t], slope)
        cost = Q[t] + A[t].T @ XA - slope.T @ gain[t]
        X[t] = (cost + cost.T) / 2
    return gain, X
