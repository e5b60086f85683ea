"""Tolerances and rounding, for the solvers that are written in Python.

Each state's error is measured against its own scale: the expected sum of |rewards| from there on.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import Model, advantages

ROUNDOFF = 2.0**-53
UNDERFLOW = float(np.finfo(np.float64).tiny)

# Half of the promised 1e-8, since an action can be off by twice as much as the values.
DEFAULT_TOLERANCE = 5e-9

# How many rounds in a row may make no progress before that is put down to rounding.
PATIENCE = 4

LinearSolve = Callable[[Floats, float], Floats]  # From a right-hand side and an accuracy.


class Overflow(ValueError):
    """The solution of a linear system is beyond the range of a float."""


def read_tolerance(tol: Any) -> float | None:
    if tol is not None and (tol := checks.number("tol", tol)) <= 0:
        raise ValueError(f"tol: must be positive, not {tol}")
    return tol


def default_tolerance(scales: Floats) -> Floats:
    return DEFAULT_TOLERANCE * scales + UNDERFLOW


@dataclass(frozen=True)
class Rewards:
    """For each pair: its mean reward, the mean of |reward|, and a bound on the mean's rounding."""

    mean: Floats
    size: Floats
    error: Floats

    @staticmethod
    def exact(mean: Floats) -> Rewards:
        return Rewards(mean, abs(mean), np.zeros(len(mean)))

    @staticmethod
    def rounded(model: Model, size: Floats) -> Rewards:
        """The model's own rewards, which were summed from terms of this total `size`."""
        return Rewards(model.rewards, size, model.reward_error[0] * (2 * size - abs(model.rewards)))

    def take(self, pairs: Indices) -> Rewards:
        """Those of the given pairs, where -1 stands for a pair with no reward."""
        return Rewards(*(np.where(pairs < 0, 0, column[pairs]) for column in vars(self).values()))

    def advantages(self, model: Model, values: Floats) -> tuple[Floats, Floats]:
        """Each pair's reward + E[values] - values[state] in `model`, and a bound on its error."""
        advantage, error = advantages(model, values)
        return advantage, error + self.error


def refine(
    x: NDArray[Any],
    residual_of: Callable[[NDArray[Any]], tuple[NDArray[Any], NDArray[Any]]],
    solve: LinearSolve,
) -> tuple[NDArray[Any], bool]:
    """Iterative refinement of a linear system's solution `x`, in which each entry keeps its digits.

    `residual_of(x)` gives the residual, and for each entry the size under which it is negligible.
    `solve(residual, accuracy)` gives a correction. Returns the last x, and whether all of its
    residual is negligible. Raises Overflow if a correction is out of range.
    """
    least, stalls = np.inf, 0
    while stalls < PATIENCE:
        residual, negligible = residual_of(x)
        unsettled = abs(residual) > negligible
        if not unsettled.any():
            return x, True
        # A solve is accurate only relative to its largest entry, so leave out the rounding noise of
        # much larger states.
        largest = abs(residual[unsettled]).max()
        residual[abs(residual) > 1e3 * largest] = 0
        accuracy = float(max(negligible[unsettled].min() / 4, 1e-12 * largest))
        step = solve(residual.astype(np.float64, copy=False), accuracy)
        if not abs(step).max() < 1e300:
            raise Overflow("rewards: the values overflow float64; use a lower discount")
        # Where a step all but cancels an entry, what is left is only the step's own error.
        x = np.where(abs(x + step) < 1e-9 * abs(step), 0, x + step)
        least, stalls = (largest, 0) if largest < least / 2 else (least, stalls + 1)
    return x, False
