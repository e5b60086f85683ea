"""The textbook methods."""

from __future__ import annotations

from typing import Any

from fastrl import _checks
from fastrl._core.planning import Iteration
from fastrl.planning._mdp import MDP, require_mdp, state_values
from fastrl.planning._run import Callback, Run
from fastrl.planning._solution import Solution
from fastrl.planning._table import Floats


def bellman(mdp: MDP, values: Any, *, discount: float) -> Floats:
    """One backup of `values` (S,): max over a of R(s, a) + discount * sum P(s'|s, a) values(s')."""
    clean = state_values("values", require_mdp(mdp), values)
    return mdp._model.bellman(clean, _checks.number("discount", discount, 0, 1))


def value_iteration(
    mdp: MDP,
    *,
    discount: float,
    tol: float | None = None,
    initial: Any = None,
    max_iterations: int | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Solution:
    """Repeat V <- bellman(V) until the optimal values are known to within `tol`."""
    run = Run(mdp, discount, tol, initial, max_iterations, callback, progress)
    if run.discount == 1:
        raise ValueError("discount: must be below 1")
    return run.solve(Iteration.value_iteration)
