"""Iterative LQR on a user's own dynamics and costs."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._base.sealed import Sealed, read_only
from fastrl._core import trajectories as _kernels
from fastrl.control import _arguments

Function = Callable[..., Any]

_NOTHING = np.empty(0)
_FUNCTIONS = "dynamics", "cost", "final_cost"
_ROLES = *_FUNCTIONS, *(f"{name}_derivatives" for name in _FUNCTIONS)  # In the kernel's order.


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A path of T steps, and the feedback u = controls[t] - gain[t] @ (x - states[t]) about it.

    Attributes:
        states: (T + 1, n).
        controls: (T, m).
        gain: (T, m, n). It is 0 for an input that is held at a bound.
        cost: The total along the path.
        iterations: The steps that the search took.
        history: The cost of the guess, and after each iteration, (iterations + 1,).
    """

    states: Floats
    controls: Floats
    gain: Floats
    cost: float
    iterations: int
    history: Floats

    def shifted(self, steps: int = 1) -> "Trajectory":
        """Make the guess for a later solve, by dropping the start and repeating the end.

        Args:
            steps: How many steps later, from 0 to T.

        Returns:
            A path of T steps. Its cost and history are still those of this one.

        Example:
            >>> planner = ILQR(lambda x, u: x + u, lambda x, u: x @ x + u @ u)
            >>> plan = planner.solve([5.0], np.zeros((3, 1)))
            >>> plan.states[:, 0].round(3).tolist(), plan.shifted().states[:, 0].round(3).tolist()
            ([5.0, 2.0, 1.0, 1.0], [2.0, 1.0, 1.0, 1.0])
        """
        horizon = len(self.controls)
        later = np.arange(horizon + 1) + checks.integer("steps", steps, 0, horizon)
        held = np.minimum(later[:-1], horizon - 1)
        states = self.states[np.minimum(later, horizon)]
        return replace(self, states=states, controls=self.controls[held], gain=self.gain[held])


def _function(name: str) -> Any:
    return property(lambda self: self._functions.given.get(name))


class ILQR(Sealed):
    """A planner of inputs that locally minimise a cost along nonlinear dynamics.

        minimise sum_t cost(x_t, u_t) + final_cost(x_T), where x_{t+1} = dynamics(x_t, u_t)

    The functions are plain Python, which Numba compiles at the first solve, and may call your own
    helpers. They must be smooth. Each may go on to take the step's index, in an argument named `t`,
    and last `params`. Put there whatever will change: a solve refuses a changed global.

    The search is that of Tassa, Mansard and Todorov, "Control-limited differential dynamic
    programming". Its result is checked against the first- and second-order conditions for a
    minimum, on derivatives that are measured afresh.

    Args:
        dynamics: `dynamics(x, u)` returns the next state, as a tuple or an array.
        cost: `cost(x, u)` returns a number.
        final_cost: `final_cost(x)` returns a number.
        u_min: The least input: a number, or a vector of shape (m,).
        u_max: The greatest input.
        dynamics_derivatives: Returns f_x (n, n) and f_u (n, m), to spare the search its finite
            differences. So do the next two, and each takes its function's arguments.
        cost_derivatives: Returns l_x (n,), l_u (m,), l_xx (n, n), l_uu (m, m) and l_xu (n, m).
        final_cost_derivatives: Returns l_x (n,) and l_xx (n, n).
        params: What the functions get as `params`. No other option can be assigned later.

    Raises:
        TypeError: A function is not one that is written in Python.

    Example:
        >>> planner = ILQR(lambda x, u: x + u, lambda x, u: x @ x + u @ u, u_min=-1)
        >>> planner.solve([2.0], np.zeros((2, 1))).controls[0].round(3).tolist()
        [-1.0]
    """

    _assignable = ("params",)
    dynamics = _function("dynamics")
    cost = _function("cost")
    final_cost = _function("final_cost")
    dynamics_derivatives = _function("dynamics_derivatives")
    cost_derivatives = _function("cost_derivatives")
    final_cost_derivatives = _function("final_cost_derivatives")
    u_min = property(lambda self: _read_only(self._limits[0]))
    u_max = property(lambda self: _read_only(self._limits[1]))

    def __init__(
        self,
        dynamics: Function,
        cost: Function,
        final_cost: Function | None = None,
        *,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        dynamics_derivatives: Function | None = None,
        cost_derivatives: Function | None = None,
        final_cost_derivatives: Function | None = None,
        params: Any = None,
    ) -> None:
        from fastrl._numba import Functions  # Only now, as it loads Numba.

        if final_cost is None and final_cost_derivatives is not None:
            raise ValueError("final_cost_derivatives: needs final_cost")
        functions = dynamics, cost, _no_cost if final_cost is None else final_cost
        derivatives = dynamics_derivatives, cost_derivatives, final_cost_derivatives
        given = dict(zip(_ROLES, functions + derivatives, strict=True))
        self._functions = Functions(given, required=_FUNCTIONS)
        self.params = params
        self._limits: tuple[Any, Any] = copy.deepcopy((u_min, u_max))
        self._compiled: dict[Any, Any] = {}  # What `_compile` gave for each size and type.

    def solve(
        self,
        x0: ArrayLike,
        controls: ArrayLike | Trajectory,
        *,
        tol: float = 1e-9,
        max_iterations: int = 1000,
        params: Any = None,
        progress: bool = False,
    ) -> Trajectory:
        """Find a local minimum, starting from a guess.

        Args:
            x0: The first state, (n,).
            controls: The guess, (T, m), which sets the horizon. An earlier Trajectory is a warm
                start, and is followed with its feedback.
            tol: No step from the result promises to save more than this share of the cost.
            max_iterations: The most steps of a search.
            params: Stands in for the attribute of that name.
            progress: Whether to show a progress bar.

        Returns:
            The path, its cost, and the feedback about it.

        Raises:
            ConvergenceError: No minimum was confirmed, for the reason in the message, such as a
                kink in a function. Its `last` is the best trajectory so far.
            ValueError: The search ended at a jump in a function, as of a wrapped angle, the guess
                leads to numbers that are not finite, or a variable that a function reads has
                changed since the planner was built.
            TypeError: Numba cannot compile a function.

        Example:
            >>> planner = ILQR(lambda x, u: x + u, lambda x, u: x @ x + u @ u)
            >>> plan = planner.solve([5.0], np.zeros((3, 1)))
            >>> round(plan.cost, 3), plan.gain[0].round(3).tolist()
            (40.0, [[0.6]])
        """
        x0 = _arguments.vector("x0", x0)
        guess = _read_guess(controls, len(x0))
        tol = checks.number("tol", tol, 0)
        max_iterations = checks.integer("max_iterations", max_iterations, 0)
        packed = self._functions.prepare(self.params if params is None else params)
        key = len(x0), guess[1].shape[1], packed.type
        if key not in self._compiled:
            self._compiled[key] = self._compile(*key[:2], packed)
        addresses, (low, high) = self._compiled[key]

        problem = addresses, packed.address, x0, guess, low, high, tol, max_iterations
        if progress:
            with progress_bar(True, " iterations") as report:
                answer = _kernels.solve_ilqr(*problem, report)
        else:  # Even an idle bar shows in the time of a small problem.
            answer = _kernels.solve_ilqr(*problem, None)
        states, inputs, gains, history, shortfall = answer
        cost, iterations = float(history[-1]), len(history) - 1
        trajectory = Trajectory(states, inputs, gains, cost, iterations, history)
        if shortfall:
            raise ConvergenceError(shortfall, trajectory)
        return trajectory

    def _compile(self, n: int, m: int, params: Any) -> Any:
        """The callbacks' addresses and the input bounds, for n states and m inputs."""
        from fastrl.control.ilqr._loops import evaluating

        try:
            limits = _arguments.bounds("u", *self._limits, m)
        except ValueError as error:
            error.add_note(f"controls is taken to be (steps, inputs), with {m} inputs")
            raise
        addresses = np.zeros(len(_ROLES), np.uint64)
        for i, name in enumerate(_ROLES):
            if name in self._functions.given:
                addresses[i] = self._functions.callback(evaluating, (name,), params, name, n, m)
        return addresses, limits

    def __getstate__(self) -> dict[str, Any]:
        functions = self._functions.portable()
        if functions["final_cost"].py_func is _no_cost:  # A pickle names nothing private.
            del functions["final_cost"]
        return vars(self) | {"_functions": functions, "_compiled": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from fastrl._numba import Functions

        functions = Functions({"final_cost": _no_cost} | state["_functions"])
        vars(self).update(state, _functions=functions)


def _read_only(limit: Any) -> Any:
    """A copy that refuses the edits which would not reach the planner."""
    return limit if limit is None or np.isscalar(limit) else read_only(np.array(limit))


def _no_cost(x: Floats) -> float:
    return 0.0


def _read_guess(guess: ArrayLike | Trajectory, n: int) -> tuple[Floats, Floats, Floats]:
    """States, controls and gains. The first and last are empty if there is no feedback."""
    controls = checks.finite("controls", guess.controls if isinstance(guess, Trajectory) else guess)
    if controls.ndim not in (1, 2) or not controls.size:
        raise ValueError(f"controls: must have shape (steps, inputs), not {controls.shape}")
    controls = controls.reshape(len(controls), -1)
    if not isinstance(guess, Trajectory):
        return _NOTHING, controls, _NOTHING

    states, gains = checks.finite("states", guess.states), checks.finite("gain", guess.gain)
    wanted = (len(controls) + 1, n), (*controls.shape, n)
    if (states.shape, gains.shape) != wanted:
        raise ValueError(
            f"controls: a trajectory's states and gain must have shapes {wanted[0]} and "
            f"{wanted[1]}, not {states.shape} and {gains.shape}"
        )
    return states, controls, gains
