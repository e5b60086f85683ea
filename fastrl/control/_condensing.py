"""Turns linear MPC into the search for the shortest vector that keeps the bounds.

Each input is the unbounded LQR's plus a departure, u_t = -K_t x_t + C_t z_t, where C_t whitens
R + B'X_{t+1}B. The cost then exceeds the LQR's by exactly |z|^2. Predictions run through the closed
loop, so they do not grow with the powers of an unstable A.
"""

import numpy as np

from fastrl import _core
from fastrl.control import _arguments
from fastrl.control._horizon import finite_horizon_lqr
from fastrl.control._matrices import Floats

_SHORTEST_STAGE = 12  # Columns. Below this, DAQP's time is all overhead.


class Paths:
    """Every path of a plant, as an array (T + 1, n + m) of states and inputs. The last input is 0.

    A path is `from_state @ x + drifting + from_departures @ z`.
    """

    def __init__(
        self, A: Floats, B: Floats, drift: Floats, weights: Floats, final_cost: Floats, horizon: int
    ) -> None:
        n, m = B.shape
        columns = horizon * m + n + 1
        _core.require_memory(40.0 * (horizon + 1) * (n + m) * columns, "a horizon of this length")
        self.weights, self.final_cost = weights, final_cost
        plant = np.hstack([A, B])
        gains, whiteners = _feedback(A, B, weights, final_cost, horizon)
        paths = np.zeros((horizon + 1, n + m, columns))
        paths[0, :n, :n] = np.eye(n)
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(horizon):
                paths[t, n:] = -gains[t] @ paths[t, :n]
                paths[t, n:, n + 1 + t * m : n + 1 + (t + 1) * m] = whiteners[t]
                paths[t + 1, :n] = plant @ paths[t]
                paths[t + 1, :n, n] += drift
        if not np.isfinite(paths).all():
            raise np.linalg.LinAlgError("the predictions overflow: shorten the horizon")
        self.from_state, self.drifting = paths[..., :n].copy(), paths[..., n].copy()
        self.from_departures = paths[..., n + 1 :].copy()

    def weigh(self, errors: Floats) -> Floats:
        """Half the slope of the cost, at a path that is `errors` away from its reference."""
        n, slopes = len(self.final_cost), errors @ self.weights
        slopes[-1, :n], slopes[-1, n:] = errors[-1, :n] @ self.final_cost, 0
        return slopes

    def tracking(self, reference: Floats) -> Floats:
        """The best path from x = 0 without bounds. The cost's Hessian in z is the identity."""
        departures = self.from_departures.reshape(reference.size, -1)
        z = self.weigh(reference - self.drifting).ravel() @ departures
        return self.drifting + (departures @ z).reshape(reference.shape)


class Program:
    """Minimise |z| subject to lower <= x @ responses + offsets + z @ effects <= upper.

    Each of these outputs is one entry of a path, divided by its unit. First come the `movable`
    entries that have bounds, step by step; then those with bounds that no input reaches in time;
    and last, beyond `lower` and `upper`, the first input.

    After the last bound that is met, z is 0. So the answer to the first few steps alone is the
    whole answer if it keeps the later bounds. `stages` has the rows and columns of such problems.
    """

    def __init__(self, paths: Paths, low: Floats, high: Floats) -> None:
        steps, size, n = paths.from_state.shape
        self.u_min, self.u_max = low[n:].copy(), high[n:].copy()
        bounded = np.tile(np.isfinite(low) | np.isfinite(high), (steps, 1))
        bounded[0, :n] = bounded[-1, n:] = False
        reach = np.sqrt(np.einsum("tij,tij->ti", paths.from_departures, paths.from_departures))
        movable = reach > 1e-13 * np.roll(reach, -1, 0)  # Less is the rounding of a zero.

        first = np.flatnonzero(bounded & movable)
        limited = np.concatenate([first, np.flatnonzero(bounded & ~movable)])
        self.movable = len(first)
        self.entries = np.concatenate([limited, np.arange(n, size)])
        self.units = np.ones(len(self.entries))
        self.units[: len(first)] = reach.flat[first]
        self.lower = low[limited % size] / self.units[: len(limited)]
        self.upper = high[limited % size] / self.units[: len(limited)]
        self.responses = self.outputs(paths.from_state)
        self.effects = self.outputs(paths.from_departures)

        self.stages: list[tuple[int, int]] = []
        length, m = steps - 1, size - n
        while not self.stages or length * m >= _SHORTEST_STAGE:
            self.stages.insert(0, (int(np.searchsorted(first, length * size + n)), length * m))
            length = 3 * length // 4

    def outputs(self, paths: Floats) -> Floats:
        """The outputs (..., rows) of paths (T + 1, n + m, ...)."""
        entries = paths.reshape(-1, *paths.shape[2:])[self.entries]
        return np.ascontiguousarray(entries.T / self.units)


def _feedback(
    A: Floats, B: Floats, weights: Floats, final_cost: Floats, horizon: int
) -> tuple[Floats, Floats]:
    """K_t and C_t for each step."""
    Q, R, N = _arguments.split_weights(weights, len(A))
    plan = finite_horizon_lqr(A, B, Q, R, N, horizon=horizon, final_cost=final_cost)
    try:
        roots = np.linalg.cholesky(R + B.T @ plan.cost_to_go[1:] @ B)
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "the cost is not strictly convex in the inputs: R + B'XB must be positive definite"
        ) from None
    return plan.gain, np.asarray(np.linalg.inv(roots), np.float64).mT
