"""What the QuantEcon and pymdptoolbox drop-ins share: their looser models and tolerances."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from fastrl._base import checks
from fastrl._core.planning import Iteration
from fastrl.planning import MDP
from fastrl.planning._assemble import assemble
from fastrl.planning._inputs import _sparse_table, is_sparse
from fastrl.planning._run import UNLIMITED, Status
from fastrl.planning._table import ROUNDOFF, Floats, Indices, Pairs, actions_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import NDArray

# Under every rounding floor, for the methods that the originals solve exactly.
EXACT = 1e-300

# What policy iteration may take beyond the originals' count, to refine its values and prove them.
PROVING_ROUNDS = 3

_CAUSES = {Status.OUT_OF_ITERATIONS: "max_iter", Status.TOO_SLOW: "a pace of billions of sweeps"}


class Iterate(NamedTuple):
    values: Floats
    policy: NDArray[np.int64]
    iterations: int
    failure: str | None  # Why it is not the answer.


def start(
    mdp: MDP, discount: float, tol: float, initial: Floats | None, limit: int | None = None
) -> Iteration:
    """An iteration in which a state that rounding keeps from `tol` is as exact as it can be."""
    floor = 1000 * ROUNDOFF * mdp._model.roundings / (1 - discount)
    return Iteration(mdp._model, discount, tol, floor, limit or UNLIMITED, initial)


def finish(mdp: MDP, iteration: Iteration, method: Callable[[Iteration], object]) -> Iterate:
    method(iteration)
    values, bound = iteration.result()
    failure = None
    if iteration.status not in (Status.CONVERGED, Status.UNDER_FLOOR):
        cause = _CAUSES.get(Status(iteration.status), "rounding")
        failure = f"{cause} stopped the iteration while its error bound was still {bound:.3g}"
    policy = actions_of(mdp._model, iteration.choices())
    return Iterate(values, policy, iteration.iterations, failure)


def read(pairs: Pairs, rows: Any, rewards: Floats, *, may_leak: bool) -> MDP:
    """The model with one of `rows` (L, S) and of `rewards` (L,) for each pair.

    If it `may_leak`, what a row lacks of 1 terminates, which is what the originals compute when
    they do not check. A row of zeros is the usual case.
    """
    table = _sparse_table(rows) if is_sparse(rows) else checks.floats("transitions", rows)
    mdp = MDP.__new__(MDP)  # Its constructor would take memory for the absent pairs.
    mdp._set_episodes(pairs.states, None, None, None)
    try:
        mdp._model, mdp._outcomes = assemble(pairs, table, rewards, None)
    except ValueError:
        if not may_leak:
            raise
        allowed = np.flatnonzero(rewards != -np.inf)
        state, action = np.divmod(pairs.indices()[allowed], pairs.actions)
        rows = rows.tocsr() if is_sparse(rows) else rows
        return _leaking(state, action, rows[allowed], rewards[allowed])
    return mdp


def _leaking(state: Indices, action: Indices, rows: Any, rewards: Floats) -> MDP:
    entries = sparse.coo_array(rows, dtype=np.float64)
    lacking = 1 - entries.sum(1)
    leaks = np.flatnonzero(lacking > 1e-5)
    pair = np.concatenate([entries.row, leaks])
    return MDP.from_transitions(
        state[pair],
        action[pair],
        np.concatenate([entries.col, state[leaks]]),
        np.concatenate([entries.data, lacking[leaks]]),
        rewards[pair],
        np.arange(len(pair)) >= entries.nnz,
        num_states=entries.shape[1],
    )
