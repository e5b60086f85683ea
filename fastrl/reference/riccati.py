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
