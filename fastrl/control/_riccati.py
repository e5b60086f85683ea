"""The discrete algebraic Riccati equation, and the regulator that it gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastrl._core import control as _kernels
from fastrl.control import _matrices
from fastrl.control._matrices import Floats


@dataclass(frozen=True, eq=False)
class Regulator:
    """The optimal feedback u = -gain @ x, whose cost from x is x @ cost_to_go @ x."""

    gain: Floats  # (..., m, n)
    cost_to_go: Floats  # (..., n, n)


def solve_dare(
    A: ArrayLike, B: ArrayLike, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None
) -> Floats:
    """The stabilising solution of X = Q + A'XA - (A'XB + N)(R + B'XB)^-1 (B'XA + N').

    A and Q are (..., n, n), B and N are (..., n, m), and R is (..., m, m). Leading axes broadcast.
    The answer is checked, and a problem without one raises LinAlgError with the cause.
    """
    X = _kernels.solve_one(A, B, Q, R, N)
    return X if X is not None else _solve(_matrices.lq_problem(A, B, Q, R, N), False)[0]


def lqr(
    A: ArrayLike, B: ArrayLike, Q: ArrayLike, R: ArrayLike, N: ArrayLike | None = None
) -> Regulator:
    """The feedback that minimises the sum of x'Qx + u'Ru + 2x'Nu along x <- Ax + Bu.

    Shapes and errors are those of `solve_dare`.
    """
    X, gain = _solve(_matrices.lq_problem(A, B, Q, R, N), True)
    return Regulator(gain, X)


def _solve(problem: dict[str, Floats], want_gain: bool) -> tuple[Floats, Floats]:
    batch = _matrices.batch_shape(problem)
    A, B, Q, R, N = (_matrices.stack(problem[k], batch) if k in problem else None for k in "ABQRN")
    answer = _kernels.solve_all(A, B, Q, R, N, want_gain)
    assert answer is not None
    X, gain, verdicts = answer
    if failure := verdicts.lstrip(bytes([_kernels.STABLE, _kernels.MARGINAL])):
        where = f"problem {len(verdicts) - len(failure)}: " if batch else ""
        raise np.linalg.LinAlgError(where + _kernels.explain(failure[0]))
    return X.reshape(batch + X.shape[-2:]), gain.reshape(batch + gain.shape[-2:])
