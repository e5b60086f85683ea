"""LQR over a finite horizon, with time-varying matrices and affine terms."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks
from fastrl._core import control as _kernels
from fastrl.control import _arguments, _matrices
from fastrl.control._matrices import Floats


@dataclass(frozen=True, eq=False)
class Plan:
    """The optimal feedback u = offset[t] - gain[t] @ x for each of T steps."""

    gain: Floats  # (T, m, n)
    offset: Floats  # (T, m)
    cost_to_go: Floats  # (T + 1, n, n): the quadratic part of `cost`
    _x_ref: Floats = field(repr=False)  # (T + 1, n)
    _affine_cost: Floats = field(repr=False)  # (T + 1, n + 1): the slope and level at x_ref

    def act(self, x: ArrayLike, t: int) -> Floats:
        """The best input (..., m) in the states x (..., n) at step t."""
        t = _step(t, len(self.gain))
        with checks.in_range("x"):
            return self.offset[t] - self._states(x) @ self.gain[t].T

    @checks.in_range("x")
    def cost(self, x: ArrayLike, t: int = 0) -> Floats:
        """The least cost (...) from the states x (..., n) at step t to the end."""
        t = _step(t, len(self.cost_to_go))
        error = self._states(x) - self._x_ref[t]
        slope, level = self._affine_cost[t, :-1], self._affine_cost[t, -1]
        return ((error @ self.cost_to_go[t] + 2 * slope) * error).sum(-1) + level

    def _states(self, x: ArrayLike) -> Floats:
        return _arguments.rows("x", checks.finite("x", x), self.gain.shape[-1])


def finite_horizon_lqr(
    A: ArrayLike,
    B: ArrayLike,
    Q: ArrayLike,
    R: ArrayLike,
    N: ArrayLike | None = None,
    *,
    horizon: int,
    final_cost: ArrayLike | None = None,
    discount: float | None = None,
    drift: ArrayLike | None = None,
    x_ref: ArrayLike | None = None,
    u_ref: ArrayLike | None = None,
    q: ArrayLike | None = None,
    r: ArrayLike | None = None,
) -> Plan:
    """The best feedback over T = `horizon` steps of x <- Ax + Bu + drift.

    With e = x - x_ref and v = u - u_ref, step t costs discount**t times

        e'Qe + v'Rv + 2e'Nv + 2q'e + 2r'v,

    and the last state costs discount**T times e' final_cost e + 2q'e. What is left out is zero.
    Each term but `final_cost` is one for all steps, or has a first axis of T. For x_ref and q that
    axis is T + 1, as they also apply to the last state.
    """
    T = checks.integer("horizon", horizon, 1)
    problem = _matrices.lq_problem(A, B, Q, R, N)
    n, m = problem["B"].shape[-2:]
    _matrices.require_room((T + 1,), n + m + 1, n + 1)
    for name, values in problem.items():
        if values.shape[:-2] not in ((), (T,)):
            shape = values.shape[-2:]
            raise ValueError(
                f"{name}: must have shape {shape} or {(T, *shape)}, not {values.shape}"
            )
    final = (
        np.zeros((n, n)) if final_cost is None else _matrices.matrix("final_cost", final_cost, n, n)
    )
    if final.ndim > 2:
        raise ValueError(f"final_cost: must have shape {(n, n)}, not {final.shape}")
    root = _matrices.root_of(discount)

    if all(term is None for term in (drift, x_ref, u_ref, q, r)):
        gain, cost = _recurse(problem, final, T, root)
        return Plan(gain, np.zeros((T, m)), cost, np.zeros((T + 1, n)), np.zeros((T + 1, n + 1)))

    # Measured from the references, and with one more state that is always 1, all is linear again.
    x_ref, u_ref = _vectors("x_ref", x_ref, T + 1, n), _vectors("u_ref", u_ref, T, m)
    drift = _vectors("drift", drift, T, n) - x_ref[1:] + _apply(problem["A"], x_ref[:-1])
    drift += _apply(problem["B"], u_ref)
    q = _vectors("q", q, T + 1, n)
    problem = _with_constant_state(problem, drift, q[:-1], _vectors("r", r, T, m))
    gain, cost = _recurse(problem, _bordered("final_cost", final, q[-1]), T, root)
    offset = u_ref - gain[..., n] + _apply(gain[..., :n], x_ref[:-1])
    return Plan(
        gain[..., :n].copy(), offset, cost[:, :n, :n].copy(), x_ref.copy(), cost[:, n].copy()
    )


def _recurse(
    problem: dict[str, Floats], final: Floats, T: int, root: float
) -> tuple[Floats, Floats]:
    A, B, Q, R, N = (problem.get(name) for name in "ABQRN")
    if root < 1:
        A, B = root * problem["A"], root * problem["B"]
    return _kernels.solve_steps(A, B, Q, R, N, final, T)


def _with_constant_state(
    problem: dict[str, Floats], drift: Floats, q: Floats, r: Floats
) -> dict[str, Floats]:
    (T, n), m = drift.shape, r.shape[-1]
    A, N = np.zeros((T, n + 1, n + 1)), np.zeros((T, n + 1, m))
    B = np.zeros((*problem["B"].shape[:-2], n + 1, m))
    A[:, :n, :n], A[:, :n, n], A[:, n, n] = problem["A"], drift, 1
    B[..., :n, :] = problem["B"]
    N[:, :n], N[:, n] = problem.get("N", 0), r
    return {"A": A, "B": B, "Q": _bordered("Q", problem["Q"], q), "R": problem["R"], "N": N}


def _bordered(name: str, weights: Floats, slopes: Floats) -> Floats:
    """[[weights, slopes], [slopes', 0]]."""
    n = slopes.shape[-1]
    joint = np.zeros((*slopes.shape[:-1], n + 1, n + 1))
    joint[..., :n, :n] = _matrices.symmetric(name, weights)
    joint[..., :n, n] = joint[..., n, :n] = slopes
    return joint


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    return (
        vectors @ matrices.T if matrices.ndim == 2 else np.einsum("tij,tj->ti", matrices, vectors)
    )


def _vectors(name: str, value: Any, steps: int, size: int) -> Floats:
    """(steps, size), from that, from one vector for all steps, or from None for zeros."""
    values = _arguments.per_step(name, 0.0 if value is None else value, steps, size)
    return np.broadcast_to(values, (steps, size))


def _step(t: int, steps: int) -> int:
    t = checks.integer("t", t)
    if not 0 <= t < steps:
        raise IndexError(f"t: must be from 0 to {steps - 1}, not {t}")
    return t
