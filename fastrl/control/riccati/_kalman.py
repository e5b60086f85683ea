"""The steady Kalman filter, which is the regulator of the transposed plant."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastrl._core import control as _kernels
from fastrl.control import _matrices
from fastrl.control._matrices import Floats
from fastrl.control.riccati import _batches
from fastrl.control.riccati._batches import Errors


@dataclass(frozen=True, eq=False)
class KalmanFilter:
    """The steady gains for a prediction x of the state, and the surprise e = y - C @ x.

    The state now is estimated as x + gain @ e, and the next as A @ x + B @ u + predictor_gain @ e.
    """

    gain: Floats  # (..., n, p)
    predictor_gain: Floats  # (..., n, p)
    covariance: Floats  # (..., n, n): of the prediction's error
    closed_loop: Floats  # (..., n, n): A - predictor_gain @ C, which that error follows
    stable: Any  # (...) of bool: whether that error dies away

    @cached_property
    def poles(self) -> NDArray[np.complex128]:
        """The eigenvalues (..., n) of the closed loop, slowest first."""
        return _matrices.poles(self.closed_loop)


def kalman(
    A: ArrayLike,
    C: ArrayLike,
    W: ArrayLike,
    V: ArrayLike,
    S: ArrayLike | None = None,
    *,
    errors: Errors = "raise",
) -> KalmanFilter:
    """The steady filter for x <- Ax + Bu + w, measured as y = Cx + v.

    The noises have covariances W = E[ww'] (..., n, n), V = E[vv'] (..., p, p) and S = E[wv']
    (..., n, p). Leading axes and errors are as in `solve_dare`.
    """
    A = _matrices.square("A", A)
    C = _matrices.matrix("C", C, None, A.shape[-1])
    p, n = C.shape[-2:]
    W, V = _matrices.matrix("W", W, n, n), _matrices.matrix("V", V, p, p)
    dual = {"A": A.mT, "C": C.mT, "W": W, "V": V}
    if S is not None:
        dual["S"] = _matrices.matrix("S", S, n, p)
    answers = _batches.solve(dual, True)
    answers.report(errors, _explain)
    P, predictor_gain = answers.X, answers.gain.mT
    CP = C @ P
    gain = np.asarray(np.linalg.solve(CP @ C.mT + V, CP), np.float64).mT
    return KalmanFilter(gain, predictor_gain, P, A - predictor_gain @ C, answers.stable())


def _explain(verdict: int) -> str:
    if verdict == _kernels.UNSTABILISABLE:
        return (
            "(A, C) is not detectable: a mode on or outside the unit circle does not show in the "
            "measurements, so the filter's error has no bound"
        )
    return (
        f"in the dual regulator, with B = C', Q = W, R = V and N = S, {_kernels.explain(verdict)}"
    )
