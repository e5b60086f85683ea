"""Model predictive control as one dense quadratic program. Nothing is checked."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def mpc(x: Floats, u_prev: Floats, **options: Any) -> Floats:
    """Plan by condensing: every quantity is written as an affine function of all the inputs.

    Args:
        x: The present state, (n,).
        u_prev: The input of the step before, (m,).
        options: Those of `fastrl.control.MPC`, with `final_cost` given. The bounds must leave room
            for a plan, unless they are `soft`: then they give way wherever that costs less.

    Returns:
        The inputs, (T, m).

    Example:
        >>> plant = dict.fromkeys(["A", "B", "Q", "R", "final_cost"], np.eye(1))
        >>> mpc(np.array([5.0]), np.zeros(1), **plant, horizon=2, du_min=-0.5).round(6).tolist()
        [[-0.5], [-1.0]]
    """
    T, n, m = options["horizon"], len(x), len(u_prev)

    def at(t: int, name: str, *shape: int, default: float = 0) -> Floats:
        return np.broadcast_to(options.get(name, default), (T + (name == "x_ref"), *shape))[t]

    # The variables are the inputs and then a constant 1.
    variables = np.eye(T * m + 1)
    one, p = variables[-1], np.shape(options.get("C", np.zeros((0, n))))[-2]
    state, last = np.outer(x, one), np.outer(u_prev, one)
    soft = np.broadcast_to(options.get("soft", np.inf), n + p)
    cost, excesses, prices = np.zeros_like(variables), [], []
    for t, u in enumerate(variables[:-1].reshape(T, m, -1)):
        e, v = state - np.outer(at(t, "x_ref", n), one), u - np.outer(at(t, "u_ref", m), one)
        change, cross = u - last, e.T @ at(t, "N", n, m) @ v
        cost += e.T @ at(t, "Q", n, n) @ e + v.T @ at(t, "R", m, m) @ v + cross + cross.T
        cost += change.T @ at(t, "du_cost", m, m) @ change
        state = at(t, "A", n, n) @ state + at(t, "B", n, m) @ u + np.outer(at(t, "drift", n), one)
        last = u
        bounded = {"u": u, "du": change, "x": state, "y": at(t, "C", p, n) @ state}
        for kind, rows in bounded.items():
            price = {"x": soft[:n], "y": soft[n:]}.get(kind, np.full(m, np.inf))
            for side, sign in ("min", -1), ("max", 1):
                limit = at(t, f"{kind}_{side}", len(rows), default=sign * np.inf)
                finite = np.isfinite(limit)
                excesses.append(sign * (rows[finite] - np.outer(limit[finite], one)))
                prices.append(price[finite])
    e = state - np.outer(at(T, "x_ref", n), one)
    cost += e.T @ options["final_cost"] @ e
    return _interior_point(cost, np.vstack(excesses), np.hstack(prices)).reshape(T, m)


def _interior_point(cost: Floats, excesses: Floats, prices: Floats) -> Floats:
    """The u at which z = (u, 1) minimises z' cost z + prices @ max(excesses @ z, 0)."""
    H, G, soft = 2 * cost[:-1, :-1], excesses[:, :-1], np.isfinite(prices)
    z, slack, overrun = np.eye(len(cost))[-1], np.ones(len(G)), 1.0 * soft
    force = np.minimum(1, prices / 2)
    spare = np.where(soft, prices - force, 1)
    for _ in range(300):
        gap = (slack @ force + overrun @ spare) / (len(G) + soft.sum() + 1)
        slack_pull, overrun_pull = 0.2 * gap / force - slack, soft * (0.2 * gap / spare - overrun)
        misfit = excesses @ z + slack - overrun
        compliance = slack / force + overrun / spare + 1e-14  # Bounds may repeat each other.
        system = np.block([[H, G.T], [G, -np.diag(compliance)]])
        sides = [2 * cost[:-1] @ z + force @ G, misfit + slack_pull - overrun_pull]
        step, rise = np.split(np.linalg.solve(system, -np.hstack(sides)), [len(H)])
        values = np.array([slack, force, overrun, spare])
        changes = np.array(
            [slack_pull - slack / force * rise, rise, overrun_pull + overrun / spare * rise, -rise]
        )
        changes[3] *= soft
        length = 1 / max(1, np.max(-changes / (values + 1e-300), initial=0) / 0.99)
        slack, force, overrun, spare = values + length * changes
        z[:-1] += length * step
        if gap < 1e-14 and np.abs(misfit).max(initial=0) < 1e-9:
            return z[:-1]
    raise RuntimeError("the interior-point method did not converge")
