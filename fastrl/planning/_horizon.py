"""Problems that end after a known number of steps. csrc/planning/sweeps.h solves them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl._base.progress import progress_bar
from fastrl._core.planning import solve_finite_horizon
from fastrl.planning._models.base import state_values
from fastrl.planning._models.mdp import MDP, require_mdp


@dataclass(frozen=True, eq=False)
class HorizonSolution:
    """The best plan for T steps in an MDP with S states.

    Attributes:
        values: Row t holds the values before step t, (T + 1, S).
        policy: Row t holds the actions for step t, (T, S).
        error_bound: A proven bound on the rounding error of every value.
        method: Always "backward_induction".
    """

    values: Floats
    policy: NDArray[np.int64]
    error_bound: float
    method: str = "backward_induction"


def finite_horizon(
    mdp: MDP,
    *,
    discount: float,
    horizon: int,
    final_values: Any = None,
    every_step: bool = True,
    progress: bool = False,
) -> HorizonSolution:
    """Plan for a given number of steps by backward induction: V[t] = bellman(V[t + 1]).

    Args:
        mdp: The model, with S states.
        discount: From 0 to 1.
        horizon: The number of steps, T.
        final_values: V[T], (S,). By default, zeros.
        every_step: If false, the result has row 0 alone, and memory does not grow with `horizon`.
        progress: Whether to show a bar.

    Returns:
        The values (T + 1, S) and the actions (T, S), with a proven `error_bound`.

    Example:
        >>> finite_horizon(fastrl.envs.forest(), discount=1, horizon=2).policy.tolist()
        [[0, 0, 0], [0, 1, 0]]
    """
    model, horizon = require_mdp(mdp)._model, checks.integer("horizon", horizon, 1)
    discount, kept = checks.number("discount", discount, 0, 1), horizon if every_step else 1
    # One allocation for the values and the actions, so that its size is checked as a whole.
    both = memory.zeros("horizon: a plan for every step", (2 * kept + 1, model.states))
    values, policy = both[: kept + 1], both[kept + 1 :].view(np.int64)
    if final_values is not None:
        final_values = state_values("final_values", mdp, final_values)
        values[horizon % len(values)] = checks.finite("final_values", final_values)
    with progress_bar(progress, " steps", horizon) as move_bar:
        bound = solve_finite_horizon(model, discount, horizon, values, policy, move_bar)
    return HorizonSolution(values if every_step else values[:1], policy, bound)
