"""Reads the options of MPC that a call can change."""

from typing import Any, NamedTuple

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl._core.mpc import LARGEST
from fastrl.control import _arguments, _matrices

_MODERATE = f"must be within {LARGEST} of 0"


class Sizes(NamedTuple):
    horizon: int
    states: int
    inputs: int
    outputs: int


def read(name: str, value: Any, sizes: Sizes) -> Floats:
    """A new clean array, which has a first axis for the steps only if it was given one."""
    T, n, m, p = sizes
    if name in ("C", "y_min", "y_max") and not p:
        raise ValueError(f"{name}: needs a controller that was built with C")
    match name:
        case "A" | "B" | "N" | "C":
            return _matrix(name, value, T, p if name == "C" else n, n if name in "AC" else m)
        case "Q" | "R" | "du_cost":
            size = n if name == "Q" else m
            weights = _matrices.symmetric(name, _matrix(name, value, T, size, size))
            return weights / 2 + weights.mT / 2
        case "final_cost":
            return _arguments.weight(name, value, n)
        case "drift" | "x_ref" | "u_ref":
            size = m if name == "u_ref" else n
            values = _arguments.per_step(name, value, T + (name == "x_ref"), size)
            return moderate(name, np.full((*values.shape[:-1], size), values))
        case "soft":
            if checks.array(name, value).dtype == bool:
                raise TypeError("soft: must be the cost of a unit of excess, such as 1e4")
            costs = checks.finite(name, value).squeeze()
            if costs.shape not in ((), (n + p,)):
                raise ValueError(
                    f"soft: must be a number, or one for each of {n} states and {p} outputs, not "
                    f"of shape {costs.shape}"
                )
            checks.require(name, costs, costs > 0, "must be above 0")
            return moderate(name, np.full(n + p, costs))
        case _:  # A bound.
            limits = _arguments.limit(name, value, {"x": n, "y": p}.get(name[0], m), T)
            sign = 1 if name.endswith("max") else -1
            limits[sign * limits > LARGEST] = sign * np.inf
            return limits


def moderate(name: str, values: Floats) -> Floats:
    """Return `values`, or raise if the square of one could overflow."""
    checks.require(name, values, np.abs(values) < LARGEST, _MODERATE)
    return values


def _matrix(name: str, value: Any, steps: int, rows: int, cols: int) -> Floats:
    values = checks.floats(name, value)
    if rows == cols == 1 and values.shape == (steps,):
        values = values[:, None, None]
    values = _matrices.matrix(name, values, rows, cols)
    if values.shape[:-2] not in ((), (steps,)):
        raise ValueError(
            f"{name}: must have shape {(rows, cols)} or {(steps, rows, cols)}, not {values.shape}"
        )
    return values.copy()
