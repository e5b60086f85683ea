"""Problems that end after a known number of steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.progress import progress_bar
from fastrl._core import require_memory
from fastrl._core.planning import backward_induction
from fastrl.planning._mdp import MDP, require_mdp, state_values
from fastrl.planning._table import Floats, actions_of


@dataclass(frozen=True, eq=False)
class HorizonSolution:
    """The best plan for T steps in an MDP with S states.

    Attributes:
        values: Row t holds the values before step t, (T + 1, S).
        policy: Row t holds the actions for step t, (T, S).
        error_bound: A proven bound on the rounding error of every value.
    """

    values: Floats
    policy: NDArray[np.int64]
    error_bound: float


def finite_horizon(
    mdp: MDP,
    *,
    horizon: int,
    discount: float,
    final_values: Any = None,
    every_step: bool = True,
    progress: bool = False,
) -> HorizonSolution:
    """Backward induction: V[t] = bellman(V[t + 1]), from V[horizon] = `final_values` (S,) or 0.

    Without `every_step`, the result has row 0 alone, and memory does not grow with `horizon`.
    """
    model, horizon = require_mdp(mdp)._model, checks.integer("horizon", horizon, 1)
    discount, rows = checks.number("discount", discount, 0, 1), horizon if every_step else 1
    require_memory(
        20.0 * (rows + 1) * model.states, "horizon: a value and an action for every step"
    )
    values, choices = np.zeros((rows + 1, model.states)), np.empty((rows, model.states), np.int32)
    if final_values is not None:
        final_values = checks.finite(
            "final_values", state_values("final_values", mdp, final_values)
        )
        values[horizon % len(values)] = final_values

    bound, stride = 0.0, 1 + horizon // 100 if progress else horizon
    with progress_bar(progress, " steps", horizon) as move_bar:
        for end in range(horizon, 0, -stride):
            begin = max(end - stride, 0)
            bound = backward_induction(model, discount, begin, end, values, choices, bound)
            if move_bar:
                move_bar(horizon - begin)
    return HorizonSolution(values if every_step else values[:1], actions_of(model, choices), bound)
