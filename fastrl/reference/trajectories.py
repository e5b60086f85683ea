"""iLQR, and least-squares dynamics. Nothing is checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Function = Callable[..., Any]


def ilqr(
    dynamics: Function,
    cost: Function,
    final_cost: Function,
    x0: Floats,
    controls: Floats,
    *,
    tol: float = 1e-9,
    max_iterations: int = 500,
) -> tuple[Floats, Floats, Floats, float]:
    """Find a trajectory by iterative LQR, without bounds, for costs that are convex in (x, u).

    Args:
        x0, controls, tol, max_iterations: As in `fastrl.control.ILQR.solve`.
        dynamics, cost, final_cost: As in `fastrl.control.ILQR`. To take all differences at once,
            they also get x and u with further axes at the end.

    Returns:
        The states (T + 1, n), the controls (T, m), the gains (T, m, n) and the cost.

    Example:
        >>> functions = lambda x, u: x + u, lambda x, u: u[0] ** 2, lambda x: x[0] ** 2
        >>> ilqr(*functions, np.array([3.0]), np.zeros((2, 1)))[1].round(3).tolist()
        [[-1.0], [-1.0]]
    """
    n, (horizon, m) = len(x0), controls.shape

    def roll_out(states: Floats, controls: Floats, gains: Floats) -> tuple[Floats, Floats, float]:
        xs, us = np.tile(x0, (horizon + 1, 1)).astype(float), np.empty((horizon, m))
        for t in range(horizon):
            us[t] = controls[t] - gains[t] @ (xs[t] - states[t])
            xs[t + 1] = dynamics(xs[t], us[t])
        return xs, us, float(np.sum(cost(xs[:-1].T, us.T)) + final_cost(xs[-1]))

    gains, steps = np.zeros((horizon, m, n)), np.zeros((horizon, m))
    states, controls, total = roll_out(np.zeros((horizon, n)), controls, gains)
    for _ in range(max_iterations):
        points = np.hstack([states[:-1], controls]).T
        F = _slopes(lambda z: dynamics(z[:n], z[n:]))(points).transpose(2, 0, 1)
        gradient = _slopes(lambda z: cost(z[:n], z[n:]))
        gradients, hessians = gradient(points).T, _slopes(gradient)(points).T
        v = _slopes(final_cost)(states[-1:].T)[:, 0]
        V = _slopes(_slopes(final_cost))(states[-1:].T)[..., 0]

        promise = 0.0
        for t in reversed(range(horizon)):
            q, Q = gradients[t] + v @ F[t], hessians[t] + F[t].T @ V @ F[t]
            solved = np.linalg.solve(Q[n:, n:], np.column_stack([q[n:], Q[n:, :n]]))
            steps[t], gains[t] = -solved[:, 0], solved[:, 1:]
            v, V = q[:n] + Q[:n, n:] @ steps[t], Q[:n, :n] - Q[:n, n:] @ gains[t]
            V = (V + V.T) / 2
            promise -= steps[t] @ q[n:] / 2
        if promise <= tol * abs(total):
            return states, controls, gains, total

        for length in 0.5 ** np.arange(20):
            trial = roll_out(states, controls + length * steps, gains)
            if total - trial[2] > 0.1 * promise * length * (2 - length):
                states, controls, total = trial
                break
    raise RuntimeError("iLQR did not converge")


def constrained_ilqr(
    dynamics: Function,
    cost: Function,
    final_cost: Function,
    constraints: Function,
    final_constraints: Function,
    x0: Floats,
    controls: Floats,
    *,
    stiffness: float = 100,
    constraint_tol: float = 1e-4,
) -> tuple[Floats, Floats]:
    """Keep convex constraints by the method of multipliers, with `ilqr` for each minimum.

    Args:
        dynamics, cost, final_cost, x0, controls: As in `ilqr`.
        constraints, final_constraints: As in `fastrl.control.ILQR`. Each returns a tuple.
        stiffness: The weight of a squared violation in the cost.
        constraint_tol: It ends when no multiplier moves by more than this times the stiffness.

    Returns:
        The states (T + 1, n) and the controls (T, m).

    Example:
        >>> problem = lambda x, u: x + u, lambda x, u: u[0] ** 2, lambda x: 0 * x[0]
        >>> limits = lambda x, u: (u[0] - 9,), lambda x: (3 - x[0],)
        >>> constrained_ilqr(*problem, *limits, np.zeros(1), np.zeros((2, 1)))[1].round(3).tolist()
        [[1.5], [1.5]]
    """
    # Each multiplier over the stiffness, which shifts its constraint.
    shifts: Floats = np.zeros((len(constraints(x0, controls[0])), len(controls)))
    final_shifts: Floats = np.zeros(len(final_constraints(x0)))

    def shifted(values: Any, by: Floats) -> Floats:
        return np.maximum([value + shift for value, shift in zip(values, by, strict=True)], 0)

    def penalised(x: Floats, u: Floats) -> Any:
        return cost(x, u) + stiffness * np.sum(shifted(constraints(x, u), shifts) ** 2, 0)

    def final_penalised(x: Floats) -> Any:
        return final_cost(x) + stiffness * np.sum(
            shifted(final_constraints(x), final_shifts) ** 2, 0
        )

    for _ in range(1000):
        states, controls, _, _ = ilqr(dynamics, penalised, final_penalised, x0, controls)
        before = np.append(shifts, final_shifts)
        shifts = shifted(constraints(states[:-1].T, controls.T), shifts)
        final_shifts = shifted(final_constraints(states[-1]), final_shifts)
        if np.abs(np.append(shifts, final_shifts) - before).max() <= constraint_tol:
            return states, controls
    raise RuntimeError("the multipliers did not converge")


def _slopes(function: Function, step: float = 1e-4) -> Function:
    """Central differences. If `function` maps (k, T) to (..., T), the result gives (..., k, T)."""

    def slopes(points: Floats) -> Floats:
        moves = step * np.eye(len(points)).reshape(len(points), -1, *[1] * (points.ndim - 1))
        above, below = function(points[:, None] + moves), function(points[:, None] - moves)
        return (np.asarray(above) - np.asarray(below)) / (2 * step)

    return slopes


def fit_dynamics(
    states: Floats, controls: Floats, next_states: Floats, *, affine: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Fit dynamics by least squares, to arrays with a row for each transition.

    Args:
        states, controls, next_states, affine: As in `fastrl.control.fit_dynamics`.

    Returns:
        A (n, n), B (n, m) and the drift (n,).

    Example:
        >>> x, u = np.array([[0.0], [2], [1]]), np.array([[1.0], [0], [1]])
        >>> fit_dynamics(x, u, 0.5 * x + 2 * u)[0].round(3)
        array([[0.5]])
    """
    n, m = states.shape[1], controls.shape[1]
    regressors = np.hstack([states, controls, np.ones((len(states), int(affine)))])
    fitted = np.linalg.lstsq(regressors, next_states)[0].T
    return fitted[:, :n], fitted[:, n : n + m], fitted[:, n + m :].sum(1)


class RecursiveFit:
    """Recursive least squares on the inverse Gram matrix, from a vague prior. `fitted` is [A B].

    Args:
        states, inputs, forgetting: As in `fastrl.control.RecursiveFit`.

    Example:
        >>> RecursiveFit(states=2, inputs=1).fitted.shape
        (2, 3)
    """

    def __init__(self, states: int, inputs: int, *, forgetting: float = 1.0) -> None:
        self.fitted = np.zeros((states, states + inputs))
        self._inverse, self._forgetting = 1e8 * np.eye(states + inputs), forgetting

    def add(self, state: Floats, control: Floats, next_state: Floats) -> None:
        """Update `fitted` by one transition.

        Args:
            state, control, next_state: Of shapes (n,), (m,) and (n,).

        Example:
            >>> fit = RecursiveFit(states=1, inputs=1)
            >>> fit.add([1], [0], [0.5])
            >>> fit.fitted.round(3).tolist()
            [[0.5, 0.0]]
        """
        regressors = np.concatenate([state, control])
        direction = self._inverse @ regressors
        scale = self._forgetting + regressors @ direction
        self.fitted += np.outer(next_state - self.fitted @ regressors, direction / scale)
        self._inverse = (self._inverse - np.outer(direction, direction) / scale) / self._forgetting
