"""The Bellman backup and the Riccati solves from Numba code."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats
from fastrl._numba import c_table, cached, jitable
from fastrl._numba.c_table import clean_floats
from fastrl.jit._handles import MDPHandle, address


@cached
def bellman(mdp: MDPHandle, values: NDArray[Any], discount: float) -> Floats:
    """Apply one Bellman backup, as `fastrl.bellman` does.

    Args:
        mdp: The handle of a model with S states.
        values: (S,).
        discount: From 0 to 1.

    Returns:
        The new values, (S,).

    Example:
        >>> from numba import njit
        >>> mdp = handle(fastrl.MDP([[[1.0]]], [[2.0]]))
        >>> njit(lambda mdp: bellman(mdp, np.ones(1), 0.5)[0])(mdp)
        2.5
    """
    if values.shape != (mdp.num_states,):
        raise ValueError("values: must have one item for each state")
    out = np.empty(mdp.num_states)
    c_table.call(
        c_table.BELLMAN, (address(mdp.anchor), clean_floats(values), np.float64(discount), out)
    )
    return out


@cached
def solve_dare(A: Any, B: Any, Q: Any, R: Any, N: Any = None) -> Floats:
    """Solve one discrete-time algebraic Riccati equation, as `fastrl.solve_dare` does.

    Args:
        A: The dynamics, (n, n).
        B: The effect of the inputs, (n, m).
        Q: The cost of the state, (n, n).
        R: The cost of the inputs, (m, m).
        N: The cross term, (n, m).

    Returns:
        The stabilising solution X, (n, n).

    Raises:
        numpy.linalg.LinAlgError: There is no stabilising solution.

    Example:
        >>> from numba import njit
        >>> round(njit(lambda one: solve_dare(one, one, one, one)[0, 0])(np.ones((1, 1))), 3)
        1.618
    """
    return _solve(A, B, Q, R, N, False, None)


@cached
def solve_care(A: Any, B: Any, Q: Any, R: Any, N: Any = None) -> Floats:
    """Solve one continuous-time algebraic Riccati equation, as `fastrl.solve_care` does.

    Args:
        A: The dynamics, (n, n).
        B: The effect of the inputs, (n, m).
        Q: The cost of the state, (n, n).
        R: The cost of the inputs, (m, m).
        N: The cross term, (n, m).

    Returns:
        The stabilising solution X, (n, n).

    Raises:
        numpy.linalg.LinAlgError: There is no stabilising solution.

    Example:
        >>> from numba import njit
        >>> round(njit(lambda one: solve_care(one, one, one, one)[0, 0])(np.ones((1, 1))), 3)
        2.414
    """
    return _solve(A, B, Q, R, N, True, None)


@cached
def lqr(
    A: Any, B: Any, Q: Any, R: Any, N: Any = None, continuous: bool = False
) -> tuple[Floats, Floats]:
    """Find the optimal feedback u = -gain @ x of one problem, as `fastrl.lqr` does.

    Args:
        A: The dynamics, (n, n).
        B: The effect of the inputs, (n, m).
        Q: The cost of the state, (n, n).
        R: The cost of the inputs, (m, m).
        N: The cross term, (n, m).
        continuous: Whether the plant is dx/dt = Ax + Bu.

    Returns:
        The gain, (m, n), and the cost to go, (n, n).

    Raises:
        numpy.linalg.LinAlgError: There is no stabilising solution.

    Example:
        >>> from numba import njit
        >>> round(njit(lambda one: lqr(one, one, one, one)[0][0, 0])(np.ones((1, 1))), 3)
        0.618
    """
    gain = np.empty(B.shape[::-1])
    return gain, _solve(A, B, Q, R, N, continuous, gain)


@jitable
def _solve(A: Any, B: Any, Q: Any, R: Any, N: Any, continuous: bool, gain: Floats | None) -> Floats:
    n, m = B.shape
    if A.shape != (n, n) or Q.shape != (n, n) or R.shape != (m, m):
        raise ValueError("with B of shape (n, m), A and Q must be (n, n), and R (m, m)")
    if N is not None and N.shape != (n, m):
        raise ValueError("N: must have the shape of B")
    cost_to_go = np.empty((n, n))
    plant = clean_floats(A), clean_floats(B)
    problem = (n, m, *plant, clean_floats(Q), clean_floats(R), clean_floats(N))
    solver = c_table.SOLVE_CARE if continuous else c_table.SOLVE_DARE
    c_table.call(solver, (problem, cost_to_go, gain))
    return cost_to_go
