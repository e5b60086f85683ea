"""What a solver returns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats
from fastrl.planning._models.compiled import by_state_and_action
from fastrl.planning._models.mdp import MDP

# The layout of `Record` in csrc/planning/discounted/iteration.h.
RECORD = np.dtype(
    [("iteration", "i8"), ("change", "f8"), ("bound", "f8"), ("mean", "f8"), ("seconds", "f8")]
)


@dataclass(frozen=True, eq=False)
class Solution:
    """The values of an MDP with S states, and a policy that goes with them.

    Attributes:
        values: (S,).
        policy: The action for each state, (S,). From `evaluate_policy`, the one given.
        error_bound: A proven bound on max|values - V*|, rounding included.
        iterations: How many times every state was backed up over all its actions. Sweeps of one
            policy, ordered sweeps and linear solves do not count.
        history: A record array with one entry per iteration: its number `iteration`, the largest
            `change` in a value, the error `bound`, the `mean` value, and `seconds` since the start.
        discount: As given.
        mdp: As given.
        method: The method that produced the values, such as "value_iteration". If several did,
            their names are joined by "+" in order of first use. It is "unknown" in a pickle from
            before it was recorded.
    """

    values: Floats
    policy: NDArray[np.int64]
    error_bound: float
    iterations: int
    history: np.recarray[Any, Any] = field(repr=False)
    discount: float
    mdp: MDP
    method: str = "unknown"

    @cached_property
    def q_values(self) -> Floats:
        """R(s, a) + discount * E[values(s')], (S, A), with -inf where an action is forbidden."""
        model = self.mdp._model
        return by_state_and_action(model, model.score(self.values, self.discount, True), -np.inf)

    def __str__(self) -> str:
        return self.mdp._show(self.policy) or repr(self)

    def plot(self, ax: Any = None) -> Any:
        """Draw the values with Matplotlib, as a heat map if the states are on a grid.

        Args:
            ax: The axes to draw on. By default, those of a new figure.

        Returns:
            The axes.

        Example:
            >>> from matplotlib.figure import Figure
            >>> ax = solve(fastrl.envs.forest(), discount=0.9).plot(Figure().subplots())
            >>> ax.get_ylabel()
            'value'
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        self.mdp._draw(self.values, self.policy, ax)
        return ax
