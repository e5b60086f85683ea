"""The Markov chain that a policy makes, and where it spends its time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base.arrays import Floats
from fastrl.planning._markov_chains.recurrence import RecurrentClasses
from fastrl.planning._models.compiled import pair_rows
from fastrl.planning._models.mdp import MDP, require_mdp
from fastrl.planning._models.policies import chain_of, read_policy

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class MarkovChain:
    """A Markov reward process with S states.

    Attributes:
        transitions: The probability of a step from each state to each state, sparse (S, S).
        termination: What each row lacks of 1, (S,).
        rewards: The expected reward for a step from each state, (S,).
    """

    transitions: csr_array
    termination: Floats
    rewards: Floats


def markov_chain(mdp: MDP, policy: Any) -> MarkovChain:
    """Make the Markov chain that following a policy gives.

        P(s, s') = sum over a of policy(a|s) P(s'|s, a)

    Args:
        mdp: The model, with S states and A actions.
        policy: Actions (S,), or probabilities (S, A).

    Returns:
        The sparse transitions, and each state's probability of terminating and expected reward.

    Example:
        >>> chain = markov_chain(fastrl.envs.forest(fire=0.25), [0, 0, 1])
        >>> chain.transitions.toarray().tolist()
        [[0.25, 0.75, 0.0], [0.25, 0.0, 0.75], [1.0, 0.0, 0.0]]
    """
    mdp = require_mdp(mdp).materialize()
    chain = chain_of(mdp, read_policy(mdp, policy))
    table, exits = pair_rows(chain)
    return MarkovChain(table.matrix(chain.states), exits.copy(), chain.rewards.copy())


def stationary_distribution(mdp: MDP, policy: Any) -> Floats:
    """Find the long-run share of steps taken from each state, which solves d = d P.

    The process begins as `mdp.start` says, which decides between several recurrent classes, and
    begins there again whenever it terminates. `mdp.time_limit` plays no part.

    Args:
        mdp: The model, with S states and A actions.
        policy: Actions (S,), or probabilities (S, A).

    Returns:
        The shares (S,), each right to eight digits or more, however small it is.

    Raises:
        ConvergenceError: The chain mixes too slowly for that.

    Example:
        >>> stationary_distribution(fastrl.envs.forest(), [0, 0, 0]).round(6).tolist()
        [0.1, 0.09, 0.81]
    """
    from scipy import sparse

    # One more state stands for the time between episodes.
    chain, start = markov_chain(mdp, policy), np.append(mdp.start, 0)
    ending = sparse.hstack([chain.transitions, sparse.csr_array(chain.termination[:, None])])
    matrix = sparse.vstack([ending, sparse.csr_array(start[None])], format="csr")
    classes = RecurrentClasses(matrix)
    shares = np.append(classes.shares[:-1], 0)
    weights = classes.entry_probabilities(start) / classes.total(shares)
    shares[classes.recurrent] *= weights[classes.label[classes.recurrent]]
    return shares[:-1] / shares.sum()
