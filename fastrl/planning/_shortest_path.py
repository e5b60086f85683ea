"""Policy iteration at discount 1 among the policies that terminate, and a proof of its result.

If no pair has a positive advantage under some values, they are above the optimum. Rounded values
never quite manage that, so the proof solves the same model once more, with the advantages as its
rewards, for the little that must be added. The policy's own values bound the optimum from below.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from fastrl._core.planning import ChainSolver, Graph, Model, advantages
from fastrl.planning._table import ROUNDOFF, Floats, Indices, best_pairs, first_pairs, mask_of


class ShortestPath:
    """The state of the search: `values`, and the pair `chosen` in each state."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.model, self._graph, self._first = model, graph, first_pairs(model)[:-1]
        self._nowhere = np.zeros(model.states, bool)
        ways = graph.attract(np.ones(model.pairs, bool), self._nowhere)
        self.trapped = ways < 0  # States from which nothing terminates.
        self.looping = self._nowhere  # States that would rather not terminate.
        self.chosen: Indices = self._first + ways
        self.values = np.zeros(model.states)
        self._solver, self._followed = ChainSolver(1.0), self._first[:0]

    def start_from(self, values: Floats) -> None:
        greedy = best_pairs(self.model, advantages(self.model, values)[0])
        self.values, self.chosen = values, self._terminating(greedy, self.chosen)

    def rounds(self) -> Iterator[Floats]:
        for values, chosen in self._improve(self.model, self.values, 0, fixed=False):
            self.values, self.chosen = values, chosen
            yield values

    def _terminating(self, wanted: Indices, otherwise: Indices) -> Indices:
        """`wanted`, except in the states from which it would never end."""
        self.looping = self._graph.attract(mask_of(wanted, self.model.pairs), self._nowhere) < 0
        return np.where(self.looping, otherwise, wanted)

    def _evaluate(self, chosen: Indices, rewards: Floats, accuracy: float) -> Floats:
        if not np.array_equal(chosen, self._followed):
            self._solver.follow(self.model.follow((chosen - self._first).astype(np.int32)))
            self._followed = chosen
        values = self._solver.solve(rewards, max(accuracy, 1e-12 * abs(rewards).max()), None)
        if not abs(values).max() < 1e300:
            raise ValueError("rewards: the values overflow float64; use a discount below 1")
        return values

    def _improve(
        self, model: Model, values: Floats, slack: float, *, fixed: bool
    ) -> Iterator[tuple[Floats, Indices]]:
        """Rounds from the current policy, until no advantage is more than `slack` or rounding."""
        chosen, highest, least, idle = self.chosen, -np.inf, np.inf, 0
        advantage, error = advantages(model, values)
        while idle < 4:
            size = abs(values).max()
            values = values + self._evaluate(
                chosen, advantage[chosen], slack / 2 + 3 * ROUNDOFF * size
            )
            if abs(values).max() < 1e-3 * size:  # The sum has cancelled its digits away.
                values = self._evaluate(chosen, model.rewards[chosen], slack / 2)
            yield values, chosen

            advantage, error = advantages(model, values)
            noise = slack + 4 * ROUNDOFF * abs(values).max()
            best = chosen if fixed else best_pairs(model, advantage - error)
            better = advantage[best] - error[best] > advantage[chosen] + error[chosen] + noise
            residual = (abs(advantage[chosen]) - error[chosen]).max()
            if better.any():
                chosen = self._terminating(np.where(better, best, chosen), chosen)
            if residual <= noise and np.array_equal(chosen, self._followed):
                return
            idle = 0 if values.mean() > highest + noise or residual < least / 2 else idle + 1
            highest, least = max(highest, values.mean()), min(least, max(residual, noise))

    def _most_gained(self, rewards: Floats, margin: float, *, fixed: bool) -> Floats | None:
        """A proven bound on the total of `rewards`, under any policy or the `fixed` one."""
        zeros = np.zeros(self.model.states)
        padded = self.model.with_rewards(rewards + margin, 0, 0)
        [(bound, _)] = deque(self._improve(padded, zeros, margin / 4, fixed=fixed), maxlen=1)
        excess = np.add(*advantages(self.model.with_rewards(rewards, 0, 0), bound))
        return bound if ((excess[self.chosen] if fixed else excess) <= 0).all() else None

    def prove(self, tolerance: float) -> tuple[Floats, float]:
        """Values and their error bound, which is as near to `tolerance` as could be proved."""
        advantage, error = advantages(self.model, self.values)
        unit = (abs(advantage) + error)[self.chosen].max()
        values, bound = self.values, np.inf

        # A wide margin absorbs the proof's own rounding and makes it quick, but is paid at every
        # step of an episode.
        for margin in unit * np.array([1e3, 10, 0.1, 1e-5, 1e-9, 1e-13]):
            below = self._most_gained(error - advantage, margin, fixed=True)
            if below is None or (margin > unit and below.max() > tolerance):
                continue
            above = self._most_gained(error + advantage, margin, fixed=False)
            if above is None:
                continue
            if (as_is := max(below.max(), above.max(), 0.0)) <= tolerance:
                return self.values, float(as_is)
            middle = self.values + (above - below) / 2
            radius = (
                (above + below) / 2 + 4 * ROUNDOFF * (abs(middle) + abs(above) + abs(below))
            ).max()
            if radius < bound:
                values, bound = middle, float(radius)
            if bound <= tolerance:
                break
        return values, bound
