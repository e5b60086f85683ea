"""Riccati solves and linear-quadratic control. Leading axes are batches, and nothing is checked."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def solve_dare(A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats | None = None) -> Floats:
    """Structure-preserving doubling: after k steps, X is the least cost of 2**k stages.

    R must be invertible, and Q must see every unstable mode.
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


def lqr(
    A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats | None = None
) -> tuple[Floats, Floats]:
    """The gain K of u = -Kx, and the cost-to-go X."""
    X = solve_dare(A, B, Q, R, N)
    slope = B.mT @ X @ A if N is None else B.mT @ X @ A + N.mT
    return np.linalg.solve(R + B.mT @ X @ B, slope), X


def solve_lyapunov(A: Floats, Q: Floats) -> Floats:
    """X = AXA' + Q for a stable A, by squaring: after k steps, X is the sum of 2**k terms."""
    X = Q
    for _ in range(64):
        added = A @ X @ A.mT
        A, X = A @ A, X + added
        if np.abs(added).max() <= 1e-16 * np.abs(X).max():
            break
    return X


def kalman(A: Floats, C: Floats, W: Floats, V: Floats) -> tuple[Floats, Floats]:
    """The steady filter's gain, and the covariance P of its prediction's error."""
    P = solve_dare(A.mT, C.mT, W, V)
    return np.linalg.solve(C @ P @ C.mT + V, C @ P).mT, P


def finite_horizon_lqr(
    A: Floats, B: Floats, Q: Floats, R: Floats, N: Floats, final_cost: Floats
) -> tuple[Floats, Floats]:
    """The gains (T, m, n) and costs-to-go (T + 1, n, n). Here the first axis of A to N is time."""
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
