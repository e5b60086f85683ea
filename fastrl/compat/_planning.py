"""What the QuantEcon and pymdptoolbox drop-ins share: their looser models and tolerances."""

from typing import Any

import numpy as np
from scipy import sparse

from fastrl._base import checks
from fastrl._base.arrays import Floats, Indices
from fastrl._base.errors import ConvergenceError
from fastrl._core.planning import Iteration
from fastrl.planning import MDP
from fastrl.planning.internal import ROUNDOFF, Pairs, Table, is_sparse

# A tolerance under every rounding floor, for the methods that the originals solve exactly.
EXACT = 1e-300

# What policy iteration may take beyond the originals' count, to refine its values and prove them.
PROVING_ROUNDS = 3

_CAUSES = {
    "max_iterations": "max_iter",
    "too_slow": "a pace of billions of sweeps",
    "stalled": "rounding",
}


def tolerance(mdp: MDP, discount: float, tol: float) -> tuple[float, float]:
    """For `solve_discounted`: `tol`, or as exactly as possible where rounding keeps from it."""
    return tol, 1000 * ROUNDOFF * mdp._model.roundings / (1 - discount)


def require_solved(ended: Iteration, last: Any) -> None:
    """Raise a ConvergenceError that holds `last`, unless the iteration found the answer."""
    if cause := _CAUSES.get(ended.status):
        bound = f"its error bound was still {ended.error_bound:.3g}"
        raise ConvergenceError(f"{cause} stopped the iteration while {bound}", last)


def read(pairs: Pairs, rows: Any, rewards: Floats, *, may_leak: bool) -> MDP:
    """The model with one of `rows` (L, S) and of `rewards` (L,) for each pair.

    If it `may_leak`, what a row lacks of 1 terminates, which is what the originals compute when
    they do not check. A row of zeros is the usual case.
    """
    table = Table.of_sparse(rows) if is_sparse(rows) else checks.floats("transitions", rows)
    try:
        return MDP._of_table(pairs, table, rewards)  # `MDP()` would take memory for absent pairs.
    except ValueError:
        if not may_leak:
            raise
        allowed = np.flatnonzero(rewards != -np.inf)
        state, action = np.divmod(pairs.indices()[allowed], pairs.actions)
        rows = rows.tocsr() if is_sparse(rows) else rows
        return _leaking(state, action, rows[allowed], rewards[allowed])


def _leaking(state: Indices, action: Indices, rows: Any, rewards: Floats) -> MDP:
    entries = sparse.coo_array(rows, dtype=np.float64)
    lacking = 1 - entries.sum(1)
    leaks = np.flatnonzero(lacking > 1e-5)
    pair = np.concatenate([entries.row, leaks])
    after = np.concatenate([entries.col, state[leaks]])
    probability = np.concatenate([entries.data, lacking[leaks]])
    lines = state[pair], action[pair], after, probability, rewards[pair]
    terminated = np.arange(len(pair)) >= entries.nnz
    return MDP.from_transitions(*lines, terminated, num_states=entries.shape[1])
