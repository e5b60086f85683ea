"""The Markov chain that a policy makes, and where it spends its time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._core.planning import ChainSolver, Model
from fastrl._errors import ConvergenceError
from fastrl.planning._mdp import MDP, require_mdp
from fastrl.planning._policies import chain_of, read_policy
from fastrl.planning._stored import derived_model, pair_rows
from fastrl.planning._table import Flags, Floats, Pairs, Table, mask_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class MarkovChain:
    """A Markov reward process with S states.

    Attributes:
        transitions: The chances of going on from each state to each state, sparse (S, S).
        termination: What each row lacks of 1, (S,).
        rewards: The expected reward for a step from each state, (S,).
    """

    transitions: csr_array
    termination: Floats
    rewards: Floats


def markov_chain(mdp: MDP, policy: Any) -> MarkovChain:
    """P(s, s') = sum over a of policy(a|s) P(s'|s, a), for actions (S,) or probabilities (S, A)."""
    mdp = require_mdp(mdp).materialize()
    chain = chain_of(mdp, read_policy(mdp, policy))
    table, exits = pair_rows(chain)
    return MarkovChain(table.matrix(chain.states), exits.copy(), chain.rewards.copy())


def stationary_distribution(mdp: MDP, policy: Any) -> Floats:
    """The long-run share of steps taken from each state, (S,), which solves d = d P.

    The process begins as `mdp.start` says, which decides between several recurrent classes, and
    begins there again whenever it terminates. `mdp.time_limit` plays no part.
    """
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    # One more state stands for the time between episodes.
    chain, start = markov_chain(mdp, policy), np.append(mdp.start, 0)
    ending = sparse.hstack([chain.transitions, sparse.csr_array(chain.termination[:, None])])
    matrix = sparse.vstack([ending, sparse.csr_array(start[None])], format="csr")
    count, label = connected_components(matrix, connection="strong")
    source, target = (label[ends] for ends in matrix.nonzero())
    recurrent = ~mask_of(source[source != target], count)[label]

    # Within a class, shares are as the visits between returns to a root, best a frequent one.
    weight = np.ones(len(start))
    for _ in range(32):
        weight += weight @ matrix
    weight[-1] = np.inf
    order = np.argsort(-weight, kind="stable")
    roots = mask_of(order[np.unique(label[order], return_index=True)[1]], len(start)) & recurrent
    shares = _visits(matrix, roots, roots * 1.0) * recurrent
    shares[-1] = 0
    shares[recurrent] /= np.bincount(label, shares)[label[recurrent]]

    if roots.sum() > 1:
        entering = start + _visits(matrix, recurrent, start * ~recurrent) * ~recurrent @ matrix
        shares *= np.bincount(label, entering * recurrent)[label]
    return shares[:-1] / shares.sum()


def _visits(matrix: csr_array, stops: Flags, start: Floats) -> Floats:
    """The expected visits to each state, from `start` until a step into one of the `stops`."""
    going_on = matrix.multiply(~stops).tocsr()
    going_on.eliminate_zeros()
    solver = ChainSolver(1.0)
    solver.follow(_as_model(going_on, matrix @ (1.0 * stops)))
    transposed = _as_model(going_on.T.tocsr(), np.zeros(len(start)))
    visits, residual = np.zeros(len(start)), start
    for _ in range(4):
        if abs(residual).sum() <= 1e-14 * visits.sum():
            break
        visits += solver.solve(residual, 1e-13 * abs(residual).max(), transposed)
        residual = start + visits @ going_on - visits
    if not abs(residual).sum() <= 1e-10 * visits.sum() < np.inf:
        raise ConvergenceError("policy: its chain mixes too slowly to be solved in float64")
    return visits.clip(0)


def _as_model(matrix: csr_array, exits: Floats) -> Model:
    table = Table(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
    return derived_model(Pairs(len(exits), 1), table, exits, 1).with_rewards(0 * exits, 0, 0)
