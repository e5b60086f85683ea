"""Model predictive control of a linear plant with bounds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastrl import _core
from fastrl._base import checks
from fastrl._base.errors import ConvergenceError
from fastrl._base.sealed import Sealed
from fastrl._core.mpc import INFEASIBLE, LARGEST, SOLVED, Solver
from fastrl.control import _arguments, _matrices
from fastrl.control._matrices import Floats
from fastrl.control.mpc import _condensing
from fastrl.control.riccati._horizon import finite_horizon_lqr
from fastrl.control.riccati._regulator import solve_dare


class InfeasibleError(ValueError):
    """No inputs within their bounds keep the states within theirs."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """The best path over MPC's horizon of T steps."""

    states: Floats  # (T + 1, n)
    controls: Floats  # (T, m)
    cost: float


class _Problem(NamedTuple):
    """The solver's arguments, which csrc/control/mpc/problem.h describes."""

    plant: Floats
    drift: Floats
    gains: Floats
    costs_to_go: Floats
    roots: Floats
    lower: Floats
    upper: Floats
    units: Floats
    reach: Floats


class MPC(Sealed):
    """At each call, plans T = `horizon` steps of x <- Ax + Bu + drift within bounds.

    With e = x - x_ref and v = u - u_ref, a step costs e'Qe + v'Rv + 2e'Nv, and the last state costs
    e' final_cost e. The options are fixed once the controller is built. Threads can share it.

    Args:
        A: The dynamics, (n, n).
        B: The effect of the inputs, (n, m).
        Q: The weights of the states, (n, n).
        R: The weights of the inputs, (m, m).
        N: The cross weights, (n, m). The default is 0.
        horizon: The number of steps in a plan. Time and memory are linear in it.
        final_cost: (n, n). The default is the Riccati solution, with which the controller is the
            LQR wherever no bound is met.
        u_min: A number or (m,). An entry may be None or infinite.
        u_max: Likewise.
        x_min: A number or (n,), which holds from step 1 to T.
        x_max: Likewise.
        x_ref: (n,) or (T + 1, n). The default is 0.
        u_ref: (m,) or (T, m). The default is 0.
        drift: (n,). The default is 0.

    Raises:
        numpy.linalg.LinAlgError: The cost is not strictly convex in the inputs, or there is no
            Riccati solution for `final_cost` to default to.

    Example:
        >>> MPC(1, 1, 1, 1, horizon=10, u_min=-1, u_max=1).act(5)
        array([-1.])
    """

    __slots__ = "__weakref__", "_idle", "_problem", "_reference", "_weights"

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
        horizon = checks.integer("horizon", horizon, 1)
        A = _arguments.single("A", _matrices.square("A", A))
        B = _arguments.matrix("B", B, len(A), None)
        n, m = B.shape
        _core.require_memory(48.0 * horizon * (n + m + 4) ** 2, "a horizon of this length")
        self._weights = _arguments.joint_weights(Q, R, N, n, m)
        Q, R, N = _arguments.split_weights(self._weights, n)
        limits = _arguments.bounds("x", x_min, x_max, n), _arguments.bounds("u", u_min, u_max, m)
        lower, upper = np.hstack(limits)
        lower[lower < -LARGEST], upper[upper > LARGEST] = -np.inf, np.inf
        drift = np.zeros(n) if drift is None else _arguments.vector("drift", drift, n).copy()
        _require_moderate("drift", drift)
        self._reference = _with_references(np.zeros((horizon + 1, n + m)), n, x_ref, u_ref)
        if final_cost is None:
            final_cost = _riccati_cost(A, B, Q, R, N)
        final_cost = _arguments.weight("final_cost", final_cost, n)

        free = finite_horizon_lqr(A, B, Q, R, N, horizon=horizon, final_cost=final_cost)
        roots = _curvature_roots(B, R, free.cost_to_go)
        responses = _impulse_responses(A, B, free.gain[0], min(n, horizon))
        units = np.abs(responses @ np.linalg.inv(roots[0])).max((0, 2))
        units[units == 0] = 1
        reach = np.abs(responses).max(0)
        self._problem = _Problem(
            np.hstack([A, B]), drift, free.gain, free.cost_to_go, roots, lower, upper, units, reach
        )
        self._idle: list[Solver] = []  # A call takes one out, so threads never share a solver.

    def act(
        self, x: ArrayLike, *, x_ref: ArrayLike | None = None, u_ref: ArrayLike | None = None
    ) -> Floats:
        """Plan from the state x, and return the first input.

        Args:
            x: The present state, (n,). The bounds do not apply to it.
            x_ref: A reference for this call alone, in place of the controller's.
            u_ref: Likewise.

        Returns:
            The input (m,), within its bounds.

        Raises:
            InfeasibleError: No plan keeps the bounds. The controller stays usable.
            fastrl.ConvergenceError: The plant runs so far away that float64 cannot hold the plan.
        """
        solver = self._solve(x, self._reference_for(x_ref, u_ref))
        u = solver.first_input()
        self._idle.append(solver)
        return u

    @checks.in_range("x, x_ref, u_ref")
    def plan(
        self, x: ArrayLike, *, x_ref: ArrayLike | None = None, u_ref: ArrayLike | None = None
    ) -> Forecast:
        """Return the whole plan that `act` takes the first input of, for the same arguments.

        Returns:
            A Forecast, with the `states` (T + 1, n), the `controls` (T, m) and their `cost`.

        Raises:
            InfeasibleError: No plan keeps the bounds. The controller stays usable.
            fastrl.ConvergenceError: The plant runs so far away that float64 cannot hold the plan.
        """
        reference, n = self._reference_for(x_ref, u_ref), len(self._problem.plant)
        x = _arguments.vector("x", x, n)
        solver = self._solve(x, reference)
        path = solver.path()
        path[0, :n] = x  # The solver's copy was moved to another origin and back.
        self._idle.append(solver)
        errors, last = path[:-1] - reference[:-1], path[-1, :n] - reference[-1, :n]
        cost = np.sum(errors @ self._weights * errors) + last @ self._problem.costs_to_go[-1] @ last
        return Forecast(path[:, :n].copy(), path[:-1, n:].copy(), float(cost))

    def _reference_for(self, x_ref: Any, u_ref: Any) -> Floats:
        if x_ref is None and u_ref is None:
            return self._reference
        return _with_references(self._reference, len(self._problem.plant), x_ref, u_ref)

    def _solve(self, x: Any, reference: Floats) -> Solver:
        try:
            solver = self._idle.pop()
        except IndexError:
            solver = Solver(*self._problem)
        status = solver.solve(x, reference)
        if status < 0:
            x = _arguments.vector("x", x, len(self._problem.plant)).copy()
            _require_moderate("x", x)
            status = solver.solve(x, reference)
        if status == SOLVED:
            return solver
        if status == INFEASIBLE:
            step, state, upper = solver.conflict()
            raise InfeasibleError(
                "x: from here, no inputs keep all the bounds; the hardest is "
                f"{'x_max' if upper else 'x_min'} on state {state} at step {step}"
            )
        raise ConvergenceError(
            "the plan is beyond the range or the precision of float64, as when an unstable plant "
            "runs away for hundreds of steps: start nearer, or shorten the horizon"
        )

    def __getstate__(self) -> dict[str, Any]:
        """The arguments that build this controller again, and a subclass's attributes."""
        problem, n = self._problem, len(self._problem.plant)
        arguments = dict(zip("QRN", _arguments.split_weights(self._weights, n), strict=True)) | {
            "A": problem.plant[:, :n],
            "B": problem.plant[:, n:],
            "horizon": len(problem.gains),
            "final_cost": problem.costs_to_go[-1],
            "u_min": problem.lower[n:],
            "u_max": problem.upper[n:],
            "x_min": problem.lower[:n],
            "x_max": problem.upper[:n],
            "x_ref": self._reference[:, :n],
            "u_ref": self._reference[:-1, n:],
            "drift": problem.drift,
        }
        return {"arguments": arguments, "attributes": getattr(self, "__dict__", {})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_paths" in state:
            state = _condensing.migrate(state)
        MPC.__init__(self, **state["arguments"])
        getattr(self, "__dict__", {}).update(state["attributes"])


def _require_moderate(name: str, values: Floats) -> None:
    checks.require(name, values, np.abs(values) < LARGEST, f"must be within {LARGEST} of 0")


def _with_references(reference: Floats, n: int, x_ref: Any, u_ref: Any) -> Floats:
    """A copy of `reference` (T + 1, n + m), with the parts that are given replaced."""
    reference = reference.copy()
    for name, value, part in [
        ("x_ref", x_ref, reference[:, :n]),
        ("u_ref", u_ref, reference[:-1, n:]),
    ]:
        if value is not None:
            part[...] = _arguments.per_step(name, value, *part.shape)
            _require_moderate(name, part)
    return reference


def _riccati_cost(*problem: Floats) -> Floats:
    try:
        return solve_dare(*problem)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(f"final_cost: must be given, since {error}") from None


def _curvature_roots(B: Floats, R: Floats, costs_to_go: Floats) -> Floats:
    """For each step, the upper triangular U with U'U = R + B'XB."""
    try:
        return np.ascontiguousarray(np.linalg.cholesky(R + B.T @ costs_to_go[1:] @ B).mT, float)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "the cost is not strictly convex in the inputs: R + B'XB must be positive definite"
        ) from None


@checks.in_range("A, B, Q, R")
def _impulse_responses(A: Floats, B: Floats, gain: Floats, steps: int) -> Floats:
    """How the inputs and the next states follow a unit of each input under the LQR's feedback.

    The shape is (steps, n + m, m), with the states first.
    """
    states, inputs, responses = np.zeros(B.shape), np.eye(B.shape[1]), []
    for _ in range(steps):
        states = A @ states + B @ inputs
        responses.append(np.vstack([states, inputs]))
        inputs = -gain @ states
    return np.array(responses)
