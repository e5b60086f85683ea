"""Model predictive control of a linear plant with bounds."""

import importlib.util
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastrl import _checks
from fastrl._errors import ConvergenceError
from fastrl.control import _arguments, _matrices
from fastrl.control._condensing import Paths, Program
from fastrl.control._matrices import Floats
from fastrl.control._mpc_solver import LARGEST, Solver, is_clean
from fastrl.control._riccati import solve_dare

# A plant that rides a bound on its state crosses it by rounding. So before a problem is refused,
# those bounds give way by these shares of the state's size.
_LEEWAYS = (0, 1e-10, 1e-8, 1e-6)


class InfeasibleError(ValueError):
    """No inputs within their bounds keep the states within theirs."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """The best path over MPC's horizon of T steps."""

    states: Floats  # (T + 1, n)
    controls: Floats  # (T, m)
    cost: float


class MPC:
    """At each call, plans T = `horizon` steps of x <- Ax + Bu + drift within bounds.

    With e = x - x_ref and v = u - u_ref, a step costs e'Qe + v'Rv + 2e'Nv, and the last state costs
    e' final_cost e. That matrix defaults to the Riccati solution, so away from the bounds the
    controller is the LQR. Each bound is a number or a vector; those on x hold from step 1 to T.
    x_ref is (n,) or (T + 1, n), u_ref is (m,) or (T, m), and both default to 0.

    DAQP solves the quadratic program, starting from its last answer.
    """

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike,
        Q: ArrayLike,
        R: ArrayLike,
        N: ArrayLike | None = None,
        *,
        horizon: int,
        final_cost: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        x_ref: ArrayLike | None = None,
        u_ref: ArrayLike | None = None,
        drift: ArrayLike | None = None,
    ) -> None:
        if importlib.util.find_spec("daqp") is None:
            raise ImportError("MPC needs the package daqp, which the extra `mpc` installs")
        horizon = _checks.integer("horizon", horizon, 1)
        A = _arguments.single("A", _matrices.square("A", A))
        B = _arguments.matrix("B", B, len(A), None)
        n, m = B.shape
        self._n = n
        weights = _arguments.joint_weights(Q, R, N, n, m)
        limits = _arguments.bounds("x", x_min, x_max, n), _arguments.bounds("u", u_min, u_max, m)
        drift = np.zeros(n) if drift is None else _arguments.vector("drift", drift, n)
        _require_moderate("drift", drift)
        if final_cost is None:
            final_cost = _riccati_cost(A, B, weights)
        final_cost = _arguments.weight("final_cost", final_cost, n)

        self._paths = Paths(A, B, drift, weights, final_cost, horizon)
        low, high = np.hstack(limits)
        low[low < -LARGEST], high[high > LARGEST] = -np.inf, np.inf  # The largest float, for none.
        with _checks.in_range("x_min, x_max, u_min, u_max"):
            self._program = Program(self._paths, low, high)
        self._reference = np.zeros((horizon + 1, n + m))
        self._reference, _, self._offsets = self._aim(x_ref, u_ref)
        self._idle: list[Solver] = []  # A call takes one out, so threads never share a solver.

    def act(
        self, x: ArrayLike, *, x_ref: ArrayLike | None = None, u_ref: ArrayLike | None = None
    ) -> Floats:
        """The first input (m,) of the best plan from x. A reference given here is for this call.

        Raises InfeasibleError if no plan keeps the bounds.
        """
        offsets = self._offsets if x_ref is None and u_ref is None else self._aim(x_ref, u_ref)[2]
        solver = self._solve(x, offsets)
        u = solver.first_input()
        self._idle.append(solver)
        return u

    @_checks.in_range("x, x_ref, u_ref")
    def plan(
        self, x: ArrayLike, *, x_ref: ArrayLike | None = None, u_ref: ArrayLike | None = None
    ) -> Forecast:
        """The whole plan that `act` takes the first input of."""
        x, n, program = _arguments.vector("x", x, self._n), self._n, self._program
        reference, base, offsets = self._aim(x_ref, u_ref)
        solver = self._solve(x, offsets)
        z = solver.departures()
        self._idle.append(solver)
        path = base + self._paths.from_state @ x + self._paths.from_departures[..., : len(z)] @ z
        controls = path[:-1, n:].clip(program.u_min, program.u_max)
        cost = np.vdot(path - reference, self._paths.weigh(path - reference))
        return Forecast(path[:, :n].copy(), controls, float(cost))

    def _aim(self, x_ref: Any, u_ref: Any) -> tuple[Floats, Floats, Floats]:
        """The reference, the best path from x = 0 without bounds, and the program's offsets."""
        reference, n = self._reference.copy(), self._n
        for name, value, part in [
            ("x_ref", x_ref, reference[:, :n]),
            ("u_ref", u_ref, reference[:-1, n:]),
        ]:
            if value is not None:
                part[...] = _arguments.per_step(name, value, *part.shape)
                _require_moderate(name, part)
        base = self._paths.tracking(reference)
        return reference, base, self._program.outputs(base)

    def _solve(self, x: Any, offsets: Floats) -> Solver:
        if not is_clean(x, self._n):
            x = _arguments.vector("x", x, self._n)
            _require_moderate("x", x)
        program = self._program
        try:
            solver = self._idle.pop()
        except IndexError:
            solver = Solver(program)
        if solver.solve(x, offsets, program.lower, program.upper):
            return solver

        free = (x @ program.responses + offsets)[: len(program.lower)]
        if not np.isfinite(free).all():
            raise ValueError("x: is so large that the predictions overflow")
        give = self._state_sizes(x, free)
        for leeway in _LEEWAYS:
            slack = _LEEWAYS[-1] * give  # Where no input can use it up.
            slack[: program.movable] = leeway * give[: program.movable]
            if solver.solve(x, offsets, program.lower - slack, program.upper + slack):
                return solver
        self._explain(free, give)

    def _state_sizes(self, x: Floats, free: Floats) -> Floats:
        """For each bounded output, the size of its state in the output's units, or 0.

        It tapers along the horizon, so that a plan that uses up its leeway still fits a step later.
        """
        program, size = self._program, self._reference.shape[1]
        steps, axes = np.divmod(program.entries[: len(free)], size)
        units = program.units[: len(free)]
        nearest = np.minimum(np.abs(program.lower), np.abs(program.upper))
        sizes = np.zeros(size)
        np.maximum.at(sizes, axes, units * np.where(nearest > 0, nearest, np.abs(free)))
        sizes[: self._n], sizes[self._n :] = np.maximum(sizes[: self._n], np.abs(x)), 0
        return sizes[axes] / units * (1 - steps / (2 * len(self._reference)))

    def _explain(self, free: Floats, give: Floats) -> NoReturn:
        """DAQP also calls an ill-conditioned problem infeasible, so a linear program decides."""
        if give.any() and (missed := _least_violation(self._program, free, give)):
            row, side = missed
            step, axis = divmod(int(self._program.entries[row]), self._reference.shape[1])
            raise InfeasibleError(
                f"x: from here, no inputs keep all the bounds; the hardest is {side} on state "
                f"{axis} at step {step}"
            )
        raise ConvergenceError(
            "the plan is too ill-conditioned to solve, as when an unstable plant runs away from "
            "inputs that are held at their bounds: start nearer, or shorten the horizon"
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}


def _require_moderate(name: str, values: Floats) -> None:
    _checks.require(name, values, np.abs(values) < LARGEST, f"must be within {LARGEST} of 0")


def _riccati_cost(A: Floats, B: Floats, weights: Floats) -> Floats:
    try:
        return solve_dare(A, B, *_arguments.split_weights(weights, len(A)))
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(f"final_cost: must be given, since {error}") from None


def _least_violation(program: Program, free: Floats, give: Floats) -> tuple[int, str] | None:
    """The bound that most resists, if the states' bounds must give way by more than the leeway."""
    from scipy.optimize import linprog

    # The unknowns are z and the share that the bounds give. All are scaled to be near 1.
    movable, count = program.movable, len(free)
    span = np.maximum(np.abs(free), give)[:movable].max(initial=0) or 1.0
    units = np.where(give > 0, give, span)
    effects = program.effects[:, :count].T * (span / units[:, None])
    effects[movable:] = 0
    shares = (give / units)[:, None]
    matrix = np.block([[effects, -shares], [-effects, -shares]])
    room = np.concatenate([(program.upper - free) / units, (free - program.lower) / units])
    rows = np.flatnonzero(np.isfinite(room))
    objective = np.append(np.zeros(effects.shape[1]), 1)
    limits = [(None, None)] * effects.shape[1] + [(0, None)]
    best = linprog(objective, matrix[rows], room[rows], bounds=limits)
    if not best.success or best.fun < _LEEWAYS[-1] / 2:
        return None
    side, row = divmod(int(rows[(best.ineqlin.marginals * matrix[rows, -1]).argmax()]), count)
    return row, ("x_max", "x_min")[side]
