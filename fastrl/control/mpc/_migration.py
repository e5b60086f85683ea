"""Opens pickles from the release whose MPC condensed its problem. They name these classes."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from fastrl._base.arrays import Floats
from fastrl.control import _arguments


class Paths(SimpleNamespace):
    """The path (T + 1, n + m) as an affine function of the first state and of whitened inputs."""


class Program(SimpleNamespace):
    """The bounds on the path's flat `entries`, each divided by its unit."""


def migrate(state: dict[str, Any]) -> dict[str, Any]:
    """Return today's state: the arguments that MPC was given, recovered to rounding."""
    paths: Paths = state["_paths"]
    program: Program = state["_program"]
    reference, n = state["_reference"], state["_n"]
    m = reference.shape[1] - n

    # The plant was not kept, but the first step of the closed loop determines it.
    first = paths.from_departures[:2, :, :m]
    inverse_whitener = np.asarray(np.linalg.inv(first[0, n:]), np.float64)
    gain = -paths.from_state[0, n:]
    B = _add_product(np.zeros((n, m)), first[1, :n], inverse_whitener)
    A = _add_product(paths.from_state[1, :n], B, gain)

    count = len(program.lower)
    limits = np.full((2, n + m), [[-np.inf], [np.inf]])
    entries, units = program.entries[:count] % (n + m), program.units[:count]
    limits[:, entries] = units * program.lower, units * program.upper
    Q, R, N = _arguments.split_weights(paths.weights, n)
    arguments = {
        "A": A,
        "B": B,
        "Q": Q,
        "R": R,
        "N": N,
        "horizon": len(reference) - 1,
        "final_cost": paths.final_cost,
        "u_min": program.u_min,
        "u_max": program.u_max,
        "x_min": limits[0, :n],
        "x_max": limits[1, :n],
        "x_ref": reference[:, :n],
        "u_ref": reference[:-1, n:],
        "drift": paths.drifting[1, :n],
    }
    own = "_n", "_paths", "_program", "_reference", "_offsets", "_idle"
    attributes = {name: value for name, value in state.items() if name not in own}
    return {"arguments": arguments, "attributes": attributes}


def _add_product(base: Floats, left: Floats, right: Floats) -> Floats:
    """base + left @ right, where an entry that cancels to rounding is the 0 that it was."""
    total = base + left @ right
    return np.where(np.abs(total) > 1e-14 * (np.abs(left) @ np.abs(right)), total, 0)
