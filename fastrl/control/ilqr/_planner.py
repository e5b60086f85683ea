"""Iterative LQR on a user's own dynamics and costs."""

import copy
import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base import checks
from fastrl._base.errors import ConvergenceError
from fastrl._base.progress import progress_bar
from fastrl._base.sealed import Sealed
from fastrl._core import trajectories as _kernels
from fastrl.control import _arguments
from fastrl.control._matrices import Floats

Function = Callable[..., Any]

_NOTHING = np.empty(0)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A path of T steps, and the feedback u = controls[t] - gain[t] @ (x - states[t]) about it."""

    states: Floats  # (T + 1, n)
    controls: Floats  # (T, m)
    gain: Floats  # (T, m, n)
    cost: float
    iterations: int
    history: Floats  # (iterations + 1,): the cost of the guess, and after each iteration

    def shifted(self, steps: int = 1) -> "Trajectory":
        """The guess for a solve `steps` later: the start is dropped and the end repeated.

        The cost and history are still those of the solve that it came from.
        """
        horizon = len(self.controls)
        later = np.arange(horizon + 1) + checks.integer("steps", steps, 0, horizon)
        held = np.minimum(later[:-1], horizon - 1)
        states = self.states[np.minimum(later, horizon)]
        return replace(self, states=states, controls=self.controls[held], gain=self.gain[held])


def _function(name: str) -> Any:
    return property(lambda self: self._functions[name])


class ILQR(Sealed):
    """Finds inputs that locally minimise sum_t cost(x_t, u_t) + final_cost(x_T).

    The functions are plain Python, which Numba compiles at the first solve, and again if a global
    that they read has changed. They must be smooth. Each may go on to take the step's index, in an
    argument named `t`, and last `params`.

    The search is that of Tassa, Mansard and Todorov, "Control-limited differential dynamic
    programming". Its result is checked against the first- and second-order conditions for a
    minimum, on derivatives that are measured afresh.

    Args:
        dynamics: `dynamics(x, u)` returns the next state, as a tuple or an array.
        cost: `cost(x, u)` returns a number.
        final_cost: `final_cost(x)` returns a number.
        u_min: The least input: a number, or a vector of shape (m,).
        u_max: The greatest input.
        params: What the functions get as `params`. No other option can be assigned later.
        dynamics_derivatives: Returns f_x (n, n) and f_u (n, m), to spare the search its finite
            differences. So do the next two, and each takes its function's arguments.
        cost_derivatives: Returns l_x (n,), l_u (m,), l_xx (n, n), l_uu (m, m) and l_xu (n, m).
        final_cost_derivatives: Returns l_x (n,) and l_xx (n, n).

    Raises:
        TypeError: A function is not callable.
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
        params: Any = None,
        dynamics_derivatives: Function | None = None,
        cost_derivatives: Function | None = None,
        final_cost_derivatives: Function | None = None,
    ) -> None:
        if final_cost is None and final_cost_derivatives is not None:
            raise ValueError("final_cost_derivatives: needs final_cost")
        self._functions = {  # In the kernel's order.
            "dynamics": dynamics,
            "cost": cost,
            "final_cost": _no_cost if final_cost is None else final_cost,
            "dynamics_derivatives": dynamics_derivatives,
            "cost_derivatives": cost_derivatives,
            "final_cost_derivatives": final_cost_derivatives,
        }
        for name, function in self._functions.items():
            if not callable(function) and (function is not None or name in ("dynamics", "cost")):
                raise TypeError(f"{name}: must be a function, not {type(function).__name__}")
        self.params = params
        self._limits: tuple[Any, Any] = copy.deepcopy((u_min, u_max))
        self._compiled: dict[Any, Any] = {}

    def solve(
        self,
        x0: ArrayLike,
        controls: ArrayLike | Trajectory,
        *,
        params: Any = None,
        tol: float = 1e-9,
        max_iterations: int = 1000,
        progress: bool = False,
    ) -> Trajectory:
        """Find a local minimum, starting from a guess.

        Args:
            x0: The first state, (n,).
            controls: The guess, (T, m), which sets the horizon. An earlier Trajectory is a warm
                start, and is followed with its feedback.
            params: Stands in for the attribute of that name.
            tol: No step from the result promises to save more than this share of the cost.
            max_iterations: The most steps of a search.
            progress: Whether to show a progress bar.

        Returns:
            The path, its cost, and the feedback about it.

        Raises:
            ConvergenceError: No minimum was confirmed, for the reason in the message, such as a
                kink in a function. Its `last` is the best trajectory so far.
            ValueError: The search ended at a jump in a function, as of a wrapped angle, or the
                guess leads to numbers that are not finite.
            TypeError: Numba cannot compile a function.
        """
        x0 = _arguments.vector("x0", x0)
        guess = _read_guess(controls, len(x0))
        tol = checks.number("tol", tol, 0)
        max_iterations = checks.integer("max_iterations", max_iterations, 0)
        params = self.params if params is None else params
        packed = _no_params() if params is None else _user_functions().Params(params)
        addresses, (low, high), _ = self._compile(len(x0), guess[1].shape[1], packed.type)

        problem = addresses, packed.address, x0, *guess, low, high, tol, max_iterations
        if progress:
            with progress_bar(True, " iterations") as report:
                answer = _kernels.solve_ilqr(*problem, report)
        else:  # Even an idle bar shows in the time of a small problem.
            answer = _kernels.solve_ilqr(*problem, None)
        if isinstance(answer, bytes):
            _reraise(answer)
        states, inputs, gains, history, shortfall = answer
        trajectory = Trajectory(
            states, inputs, gains, float(history[-1]), len(history) - 1, history
        )
        if shortfall:
            raise ConvergenceError(shortfall, trajectory)
        return trajectory

    def _compile(self, n: int, m: int, params_type: Any) -> Any:
        """The callbacks' addresses, the input bounds, and the callbacks, which must be kept."""
        key = n, m, params_type
        frozen, compiled = self._compiled.get(key, (None, None))
        if frozen is None or frozen.changed():
            from fastrl.control.ilqr._callbacks import compile_callback

            try:
                limits = _arguments.bounds("u", *self._limits, m)
            except ValueError as error:
                error.add_note(f"controls is taken to be (steps, inputs), with {m} inputs")
                raise
            frozen = _user_functions().Globals(self._functions.values())
            callbacks = [
                function and compile_callback(name, function, n, m, params_type)
                for name, function in self._functions.items()
            ]
            addresses = np.array([each.address if each else 0 for each in callbacks], np.uint64)
            compiled = addresses, limits, callbacks
            self._compiled[key] = frozen, compiled
        return compiled

    def __getstate__(self) -> dict[str, Any]:
        functions = {name: _user_functions().portable(f) for name, f in self._functions.items()}
        return vars(self) | {"_functions": functions, "_compiled": {}}


@functools.cache
def _user_functions() -> Any:
    """It loads Numba, which the rest of this package does without."""
    from fastrl import _numba

    return _numba


@functools.cache
def _no_params() -> Any:
    return _user_functions().Params(None)


def _reraise(words: bytes) -> NoReturn:
    """Raise the exception that a callback left these words for."""
    from fastrl._numba import Failure

    failure = Failure()
    ctypes.memmove(failure.address, words, len(words))
    failure.reraise()


def _read_only(limit: Any) -> Any:
    """A copy that refuses the edits which would not reach the planner."""
    if limit is None or np.isscalar(limit):
        return limit
    copied = np.array(limit)
    copied.flags.writeable = False
    return copied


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
