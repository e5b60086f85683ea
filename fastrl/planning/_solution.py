"""What a solver returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl.planning._table import by_state_and_action

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastrl.planning._mdp import MDP
    from fastrl.planning._table import Floats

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
        iterations: How many times every state was backed up over all its actions, with a check
            of the bound. Sweeps and linear solves in between do not count.
        history: A record array with one entry per iteration: its number `iteration`, the largest
            `change` in a value, the error `bound`, the `mean` value, and `seconds` since the start.
        discount: As given.
        mdp: As given.
    """

    values: Floats
    policy: NDArray[np.int64]
    error_bound: float
    iterations: int
    history: np.recarray[Any, Any] = field(repr=False)
    discount: float
    mdp: MDP

    @cached_property
    def q_values(self) -> Floats:
        """R(s, a) + discount * E[values(s')], (S, A), with -inf where an action is forbidden."""
        model = self.mdp._model
        return by_state_and_action(model, model.score(self.values, self.discount, True), -np.inf)

    def __str__(self) -> str:
        return self.mdp._show(self)

    def plot(self, ax: Any = None) -> Any:
        """Draw the values with Matplotlib, as a heat map if on a grid, and return the axes."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        self.mdp._draw(self, ax)
        return ax
