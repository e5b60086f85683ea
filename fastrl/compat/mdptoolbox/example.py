"""The toolbox's problems, each as (transitions (A, S, S), rewards)."""

from typing import Any

import numpy as np
from numpy import random as global_random
from scipy.sparse import csr_matrix

from fastrl._base import checks, memory
from fastrl.compat.mdptoolbox._base import insist
from fastrl.planning.internal import require_room

__all__ = ["forest", "rand", "small"]


def forest(
    S: int = 3, r1: float = 4, r2: float = 2, p: float = 0.1, is_sparse: bool = False
) -> tuple[Any, Any]:
    """Make the forest management problem. The state is the age; action 0 waits, and 1 cuts.

    Args:
        S: The number of ages.
        r1: What the oldest forest pays if it is left.
        r2: What it pays if it is cut. Cutting any other but the youngest pays 1.
        p: The probability of a fire in a year.
        is_sparse: Whether the transitions are a list of two CSR matrices.

    Returns:
        The transitions (2, S, S) and the rewards (S, 2).

    Example:
        >>> forest()[1].tolist()
        [[0.0, 0.0], [0.0, 1.0], [4.0, 2.0]]
    """
    insist(S > 1, f"S: must be above 1, not {S}")
    insist(r1 > 0 and r2 > 0, f"r1, r2: must be above 0, not {r1} and {r2}")
    insist(0 <= p <= 1, f"p: must be from 0 to 1, not {p}")
    require_room("S: a forest of this size", S)
    rewards = np.zeros((S, 2))
    rewards[1:, 1], rewards[-1] = 1, (r1, r2)
    age = np.arange(S)
    older = np.minimum(age + 1, S - 1)
    if is_sparse:
        successors = np.stack([0 * age, older], 1).ravel()
        wait = np.tile([p, 1.0 - p], S), successors, np.arange(0, 2 * S + 1, 2)
        cut = np.ones(S), 0 * age, np.arange(S + 1)
        return [csr_matrix(wait, (S, S)), csr_matrix(cut, (S, S))], rewards
    transitions = memory.zeros("S: a dense forest of this size", (2, S, S))
    transitions[0, :, 0], transitions[0, age, older], transitions[1, :, 0] = p, 1 - p, 1
    return transitions, rewards


def rand(S: int, A: int, is_sparse: bool = False, mask: Any = None) -> tuple[Any, Any]:
    """Draw a problem from NumPy's global generator. A seed gives the one that the original gives.

    Args:
        S: The number of states.
        A: The number of actions.
        is_sparse: Whether both results are lists of A CSR matrices.
        mask: (S, S) or (A, S, S), with 0 where no transition may be.

    Returns:
        The transitions (A, S, S), and the rewards on them, from -1 to 1.

    Example:
        >>> transitions, rewards = rand(5, 2)
        >>> transitions.shape, rewards.shape
        ((2, 5, 5), (2, 5, 5))
    """
    insist(S > 1 and A > 1, f"S, A: must be above 1, not {S} and {A}")
    transitions, rewards = memory.zeros("S, A: a problem of this size", (2, A, S, S))
    if mask is not None:
        mask = checks.floats("mask", mask)
        insist(mask.shape in ((S, S), (A, S, S)), "mask: must have shape (S, S) or (A, S, S)")
        mask = np.broadcast_to(mask, (A, S, S))

    draw = global_random.random
    for row in np.ndindex(A, S):
        reached = draw(S) > (2 / 3 if is_sparse else draw()) if mask is None else mask[row] != 0
        if not reached.any():
            reached[global_random.randint(S)] = True  # noqa: NPY002
        if is_sparse:
            count = np.count_nonzero(reached)
            transitions[row][reached], rewards[row][reached] = draw(count), 2 * draw(count) - 1
        else:
            transitions[row], rewards[row] = reached * draw(S), reached * (2 * draw(S) - 1)
    transitions /= transitions.sum(2, keepdims=True)
    if is_sparse:
        return list(map(csr_matrix, transitions)), list(map(csr_matrix, rewards))
    return transitions, rewards


def small() -> tuple[Any, Any]:
    """Make a problem with two states and two actions.

    Returns:
        The transitions (2, 2, 2) and the rewards (2, 2).

    Example:
        >>> small()[1].tolist()
        [[5, 10], [-1, 2]]
    """
    transitions = [[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]]
    return np.array(transitions), np.array([[5, 10], [-1, 2]])
