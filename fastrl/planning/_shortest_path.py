"""Policy iteration at discount 1 among the policies that terminate.

Every comparison is made on the scale of the state that it concerns, so values that are hundreds of
orders apart each keep their own digits.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

import numpy as np

from fastrl._core.planning import ChainSolver, Graph, Model, advantages
from fastrl.planning._stored import derived_model, stored_rows
from fastrl.planning._table import (
    ROUNDOFF,
    Floats,
    Indices,
    Pairs,
    best_pairs,
    first_pairs,
    follow_pairs,
    mask_of,
)

# Rounds in a row that may make no progress before that is put down to rounding.
PATIENCE = 4


class Overflow(ValueError):
    """A policy's values are beyond the range of a float."""


def rounding_noise(values: Floats, error: Floats) -> Floats:
    """How far from 0 an advantage with this `error` may be, though the values are exact."""
    return error + 4 * ROUNDOFF * abs(values)


def ending_at(model: Model, states: Indices) -> Model:
    """The model's rows, still without rewards, on which a step into the `states` terminates."""
    table, exits = stored_rows(model)
    ends = mask_of(states, model.states)[table.next]
    exits = exits + table.reduce(np.add, table.probability * ends)
    roundings = model.roundings + int(table.reduce(np.add, ends.astype(int)).max())
    return derived_model(Pairs.of(model), table.where(~ends), exits, roundings)


class ShortestPath:
    """The state of the search: `values`, and the pair `chosen` in each state."""

    def __init__(self, model: Model, graph: Graph) -> None:
        self.model, self.graph, self._first = model, graph, first_pairs(model)[:-1]
        self._nowhere = np.zeros(model.states, bool)
        ways = graph.attract(np.ones(model.pairs, bool), self._nowhere)
        self.trapped = ways < 0  # States from which nothing terminates.
        self.chosen: Indices = self._first + ways
        self.wanted = self.chosen  # The last greedy policy, which need not terminate.
        self.values = np.zeros(model.states)
        self._solver, self._chain, self._followed = ChainSolver(1.0), model, self._first[:0]

    def start_from(self, values: Floats) -> None:
        greedy = best_pairs(self.model, advantages(self.model, values)[0])
        self.values, self.chosen = values, self.terminating(greedy, self.chosen)

    def terminating(self, wanted: Indices, otherwise: Indices) -> Indices:
        """`wanted`, except in the states from which it would never end."""
        looping = self.graph.attract(mask_of(wanted, self.model.pairs), self._nowhere) < 0
        return np.where(looping, otherwise, wanted)

    def chain_of(self, chosen: Indices) -> Model:
        if not np.array_equal(chosen, self._followed):
            self._chain = follow_pairs(self.model, chosen)
            self._solver.follow(self._chain)
            self._followed = chosen
        return self._chain

    def solver_for(self, chosen: Indices) -> ChainSolver:
        self.chain_of(chosen)
        return self._solver

    def evaluate(
        self, chosen: Indices, rewards: Floats, values: Floats, slack: Floats | float = 0
    ) -> Floats:
        """Correct `values` until no state's residual is more than its `slack` and rounding."""
        chain, least, idle = self.chain_of(chosen).with_rewards(rewards[chosen], 0, 0), np.inf, 0
        while idle < PATIENCE:
            residual, error = advantages(chain, values)
            noise = slack + rounding_noise(values, error)
            unsettled = abs(residual) > noise
            if not unsettled.any():
                break
            # A solve is accurate only beside its largest entry, so larger states' noise stays out.
            largest = abs(residual[unsettled]).max()
            residual[abs(residual) > 1e3 * largest] = 0
            accuracy = max(noise[unsettled].min() / 4, 1e-12 * largest)
            step = self._solver.solve(residual, accuracy, None)
            if not abs(step).max() < 1e300:
                raise Overflow("rewards: the values overflow float64; use a lower discount")
            # What a step leaves of a value that it cancels is the step's own error.
            values = np.where(abs(values + step) < 1e-9 * abs(step), 0, values + step)
            least, idle = (largest, 0) if largest < least / 2 else (least, idle + 1)
        return values

    def improve(
        self, model: Model, values: Floats, chosen: Indices, slack: Floats | float = 0
    ) -> Iterator[tuple[Floats, Indices]]:
        """Each round's values and policy under the rewards of `model`, until none gains `slack`."""
        highest, idle = np.full(model.states, -np.inf), 0
        while idle < PATIENCE:
            values = self.evaluate(chosen, model.rewards, values, slack)
            yield values, chosen

            advantage, error = advantages(model, values)
            best, noise = (
                best_pairs(model, advantage - error),
                rounding_noise(values, error[chosen]),
            )
            better = advantage[best] - error[best] > advantage[chosen] + slack + noise
            self.wanted = np.where(better, best, chosen)
            improved = self.terminating(self.wanted, chosen) if better.any() else chosen
            if np.array_equal(improved, chosen):
                return
            idle = 0 if (values > highest + slack + 16 * noise).any() else idle + 1
            chosen, highest = improved, np.maximum(highest, values)

    def rounds(self) -> Iterator[Floats]:
        """Move on to the optimum, with the values after each round."""
        for values, chosen in self.improve(self.model, self.values, self.chosen):
            self.values, self.chosen = values, chosen
            yield values

    def most_gained(
        self, rewards: Floats, margin: Floats, *, fixed: bool
    ) -> tuple[Floats, Indices] | None:
        """A proven bound on the total of `rewards`, under any policy or the `fixed` one.

        Values under which no pair has a positive advantage are such a bound. They come of a solve
        in which each state pays a `margin` more, to cover its rounding. The policy of that solve
        is returned too.
        """
        unpadded, counts = self.model.with_rewards(rewards, 0, 0), np.diff(first_pairs(self.model))
        bound, chosen = np.zeros(self.model.states), self.chosen
        for _ in range(PATIENCE):
            padded = rewards + np.repeat(margin, counts)
            try:
                if fixed:
                    bound = self.evaluate(chosen, padded, bound, margin / 4)
                else:
                    model = self.model.with_rewards(padded, 0, 0)
                    [(bound, chosen)] = deque(self.improve(model, bound, chosen, margin / 4), 1)
            except Overflow:
                break
            advantage, error = advantages(unpadded, bound)
            excess = advantage + error
            excess = excess[chosen] if fixed else np.maximum.reduceat(excess, self._first)
            if (excess <= 0).all():
                return bound, chosen
            if not fixed and (self.wanted != chosen).any():
                break  # A wider margin only makes a loop pay more.
            margin = margin + 2 * excess.clip(0) + 4 * rounding_noise(bound, error[chosen])
        return None
