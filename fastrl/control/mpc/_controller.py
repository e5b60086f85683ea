"""The MPC class: its arguments, errors and pickles. The solver is in csrc/control/mpc/."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._base.errors import ConvergenceError
from fastrl._base.sealed import Sealed
from fastrl._core.mpc import INFEASIBLE, LARGEST, SOLVED, Problem, Solver
from fastrl.control import _arguments, _matrices
from fastrl.control.mpc import _migration
from fastrl.control.riccati import solve_dare


class InfeasibleError(ValueError):
    """No inputs within their bounds keep the states within theirs."""


@dataclass(frozen=True, eq=False)
class Forecast:
    """The best path over MPC's horizon of T steps, which `MPC.plan` returns.

    Attributes:
        states: From the present state on, (T + 1, n).
        controls: The inputs, (T, m).
        cost: Their total cost, with that of the last state.
    """

    states: Floats
    controls: Floats
    cost: float


class MPC(Sealed):
    """A model predictive controller for x <- Ax + Bu + drift, with bounds on inputs and states.

    Each call plans T = `horizon` steps, by an active-set method that starts from the last plan.
    With e = x - x_ref and v = u - u_ref, a step costs e'Qe + v'Rv + 2e'Nv, and the last state costs
    e' final_cost e. The options are fixed once the controller is built. Threads can share it.

    Args:
        A: The dynamics, (n, n).
        B: The effect of the inputs, (n, m).
        Q: The weights of the states, (n, n).
        R: The weights of the inputs, (m, m).
        N: The cross weights, (n, m). The default is 0.
        horizon: The number of steps in a plan. Time and memory are linear in it.
        final_cost: The weights of the last state, (n, n). The default is the Riccati solution, with
            which the controller is the LQR wherever no bound is met.
        u_min: The inputs' lower bound, a number or (m,). An entry may be None or infinite.
        u_max: The upper bound, in the same form.
        x_min: The states' lower bound, a number or (n,), which holds from step 1 to T.
        x_max: The upper bound, in the same form.
        x_ref: The states to track, (n,) or (T + 1, n). The default is 0.
        u_ref: The inputs to track, (m,) or (T, m). The default is 0.
        drift: (n,). The default is 0.

    Raises:
        numpy.linalg.LinAlgError: The cost is not strictly convex in the inputs, or there is no
            Riccati solution for `final_cost` to default to.

    Example:
        >>> MPC(1, 1, 1, 1, horizon=10, u_min=-1, u_max=1).act(5)
        array([-1.])
    """

    __slots__ = "__weakref__", "_idle", "_n", "_problem", "_reference", "_settings", "_weights"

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
        self._n = n
        self._weights = _arguments.joint_weights(Q, R, N, n, m)
        Q, R, N = _arguments.split_weights(self._weights, n)
        limits = _arguments.bounds("x", x_min, x_max, n), _arguments.bounds("u", u_min, u_max, m)
        lower, upper = np.hstack(limits)
        lower[lower < -LARGEST], upper[upper > LARGEST] = -np.inf, np.inf
        drift = np.zeros(n) if drift is None else _arguments.vector("drift", drift, n).copy()
        _require_moderate("drift", drift)
        if final_cost is None:
            final_cost = _riccati_cost(A, B, Q, R, N)
        final_cost = _arguments.weight("final_cost", final_cost, n)

        self._problem = Problem(horizon, A, B, Q, R, N, final_cost, drift, lower, upper)
        self._idle: list[Solver] = []  # A call takes one out, so threads never share a solver.
        # The clean arguments, from which a pickle builds the controller again.
        self._settings: dict[str, Any] = {"A": A.copy(), "B": B, "Q": Q, "R": R, "N": N}
        self._settings |= {"horizon": horizon, "final_cost": final_cost, "drift": drift}
        self._settings |= {"x_min": lower[:n], "x_max": upper[:n]}
        self._settings |= {"u_min": lower[n:], "u_max": upper[n:]}
        self._reference: Floats = np.zeros((horizon + 1, n + m))
        self._reference = self._reference_for(x_ref, u_ref)

    def act(
        self, x: ArrayLike, *, x_ref: ArrayLike | None = None, u_ref: ArrayLike | None = None
    ) -> Floats:
        """Plan from the state x, and return the first input.

        Args:
            x: The present state, (n,). The bounds do not apply to it.
            x_ref: The states to track in this call alone, (n,) or (T + 1, n).
            u_ref: The inputs to track in this call alone, (m,) or (T, m).

        Returns:
            The input (m,), within its bounds.

        Raises:
            InfeasibleError: No plan keeps the bounds. The controller stays usable.
            fastrl.ConvergenceError: The plant runs so far away that float64 cannot hold the plan.

        Example:
            >>> controller = MPC(1, 1, 1, 1, horizon=10, u_min=-1, u_max=1)
            >>> controller.act(5), controller.act(5, x_ref=9)
            (array([-1.]), array([1.]))
        """
        solver = self._solve(x, self._reference_for(x_ref, u_ref))
        u = solver.first_input()
        self._idle.append(solver)
        return u

    @checks.in_range("x, x_ref, u_ref")
    def plan(
        self, x: ArrayLike, *, x_ref: ArrayLike | None = None, u_ref: ArrayLike | None = None
    ) -> Forecast:
        """Return the whole plan that `act` takes the first input of.

        Args:
            x: The present state, (n,). The bounds do not apply to it.
            x_ref: The states to track in this call alone, (n,) or (T + 1, n).
            u_ref: The inputs to track in this call alone, (m,) or (T, m).

        Returns:
            A `Forecast`, with the `states` (T + 1, n), the `controls` (T, m) and their `cost`.

        Raises:
            InfeasibleError: No plan keeps the bounds. The controller stays usable.
            fastrl.ConvergenceError: The plant runs so far away that float64 cannot hold the plan.

        Example:
            >>> forecast = MPC(1, 1, 1, 1, horizon=3, u_min=-1, u_max=1).plan(5)
            >>> forecast.states.ravel().round(6).tolist()
            [5.0, 4.0, 3.0, 2.0]
        """
        reference, n = self._reference_for(x_ref, u_ref), self._n
        x = _arguments.vector("x", x, n)
        solver = self._solve(x, reference)
        path = solver.path()
        path[0, :n] = x  # The solver's copy was moved to another origin and back.
        self._idle.append(solver)
        errors, last = path[:-1] - reference[:-1], path[-1, :n] - reference[-1, :n]
        cost = np.sum(errors @ self._weights * errors) + last @ self._settings["final_cost"] @ last
        return Forecast(path[:, :n].copy(), path[:-1, n:].copy(), float(cost))

    def _reference_for(self, x_ref: Any, u_ref: Any) -> Floats:
        """The controller's reference (T + 1, n + m), or a copy with the given parts replaced."""
        if x_ref is None and u_ref is None:
            return self._reference
        reference, n = self._reference.copy(), self._n
        states, inputs = reference[:, :n], reference[:-1, n:]
        for name, value, part in ("x_ref", x_ref, states), ("u_ref", u_ref, inputs):
            if value is not None:
                part[...] = _arguments.per_step(name, value, *part.shape)
                _require_moderate(name, part)
        return reference

    def _solve(self, x: Any, reference: Floats) -> Solver:
        try:
            solver = self._idle.pop()
        except IndexError:
            solver = Solver(self._problem)
        status = solver.solve(x, reference)
        if status < 0:  # The solver reads only a clean x of moderate size.
            x = _arguments.vector("x", x, self._n).copy()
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
        x_ref, u_ref = np.hsplit(self._reference, [self._n])
        arguments = self._settings | {"x_ref": x_ref, "u_ref": u_ref[:-1]}
        return {"arguments": arguments, "attributes": getattr(self, "__dict__", {})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_paths" in state:
            state = _migration.migrate(state)
        MPC.__init__(self, **state["arguments"])
        getattr(self, "__dict__", {}).update(state["attributes"])


def _require_moderate(name: str, values: Floats) -> None:
    checks.require(name, values, np.abs(values) < LARGEST, f"must be within {LARGEST} of 0")


def _riccati_cost(*problem: Floats) -> Floats:
    try:
        return solve_dare(*problem)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(f"final_cost: must be given, since {error}") from None
