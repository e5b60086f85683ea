"""The small linear program that mixes known policies within budgets, solved without rounding.

    maximise sum_i w_i value_i   where   sum_i w_i = 1,   sum_i w_i costs_i <= budgets,   w >= 0

Near the optimum the policies differ in their tenth digits, and early ones may be 1e10 times worse,
which the tolerances of a floating-point solver do not survive. So this is the revised simplex
method on Python's integers, with Bareiss's exact divisions.
"""

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Floats

# The rows of the program. One for each budget follows them.
OBJECTIVE, TOTAL, BUDGETS = 0, 1, 2


class Mixture:
    """The best mixture of the policies that have been added.

    It starts with all its weight on an imaginary policy that spends the budgets exactly. Until real
    ones can replace that, the mixture is not `feasible`, and the objective is to get rid of it.
    """

    def __init__(self, budgets: Floats) -> None:
        self._budgets = list(map(Fraction, budgets))
        identity = np.eye(BUDGETS + len(budgets), dtype=object)
        # The inverse of the basis is `_adjugate / _determinant`.
        self._adjugate, self._determinant = identity, 1
        self._columns = identity[BUDGETS:]  # Each budget's slack, and then each policy.
        self._basis: list[int | None] = [None, None, *range(len(budgets))]  # Each row's column.

    @property
    def feasible(self) -> bool:
        return self._basis[TOTAL] is not None

    @property
    def value(self) -> float:
        return self._adjugate[OBJECTIVE, TOTAL] / self._determinant

    def multipliers(self) -> Floats:
        """The price of each cost. Until the mixture is feasible, only their ratios count."""
        prices = self._prices()[BUDGETS:]
        return (prices / (self._determinant if self.feasible else prices.max())).astype(float)

    def weights(self) -> dict[int, float]:
        """The positive weights, by the order in which their policies were added."""
        slacks = len(self._budgets)
        return {
            column - slacks: share * self._columns[column, TOTAL] / self._determinant
            for column, share in zip(self._basis, self._adjugate[:, TOTAL], strict=True)
            if column is not None and column >= slacks and share
        }

    def add(self, value: float, costs: Floats) -> bool:
        """Add a policy and solve again. Returns whether it changed the basis."""
        excess = (Fraction(cost) - most for cost, most in zip(costs, self._budgets, strict=True))
        entries = [-Fraction(value), Fraction(1), *excess]
        scale = max(entry.denominator for entry in entries)  # All are powers of 2.
        column = np.array([int(entry * scale) for entry in entries], object)
        self._columns = np.vstack([self._columns, column])
        changed = False
        while ((reduced := self._columns @ self._prices()) < 0).any():
            scales = np.maximum(self._columns[:, TOTAL], 1)
            self._pivot(int((reduced * (scales.max() // scales)).argmin()))
            changed = True
        return changed

    def _prices(self) -> NDArray[Any]:
        return self._adjugate[OBJECTIVE] if self.feasible else -self._adjugate[TOTAL]

    def _pivot(self, entering: int) -> None:
        """Breaking ties in the ratio test by the rest of each row keeps it from cycling."""
        adjugate = self._adjugate
        direction = adjugate @ self._columns[entering]
        rows = [row for row in range(TOTAL, len(direction)) if direction[row] > 0]
        for entries in adjugate.T[TOTAL:]:
            if len(rows) > 1:
                ratios = {row: Fraction(entries[row], direction[row]) for row in rows}
                least = min(ratios.values())
                rows = [row for row in rows if ratios[row] == least]
        leaving, pivot = adjugate[rows[0]], direction[rows[0]]
        self._adjugate = (adjugate * pivot - np.outer(direction, leaving)) // self._determinant
        self._adjugate[rows[0]], self._determinant, self._basis[rows[0]] = leaving, pivot, entering
