"""Policy iteration at discount 1 among the policies that terminate.

Every comparison is made on the scale of the state that it concerns, so values that are hundreds of
orders apart each keep their own digits.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl._core.planning import ChainSolver, Graph, Model, advantages
from fastrl.planning._accuracy import PATIENCE, ROUNDOFF, Overflow, refine
from fastrl.planning._models import compiled
from fastrl.planning._models.compiled import best_pairs
from fastrl.planning._models.tables import mask_of


def rounding_noise(values: Floats, error: Floats) -> Floats:
    """How far from 0 an advantage with this `error` may be, though the values are exact."""
    return error + 4 * ROUNDOFF * abs(values)


def ending_at(model: Model, states: Indices) -> Model:
    """The model's rows, still without rewards, on which a step into the `states` terminates."""
    table, exits = compiled.stored_rows(model)
    ends = mask_of(states, model.states)[table.next]
    exits = exits + table.reduce(np.add, table.probability * ends)
    roundings = model.roundings + int(table.reduce(np.add, ends.astype(int)).max())
    return compiled.derived_model(compiled.pairs_of(model), table.where(~ends), exits, roundings)


class ShortestPath:
    """A stochastic shortest-path problem, with the `values` and the `chosen` pairs so far."""

    def __init__(self, model: Model, graph: Graph | None = None) -> None:
        self.model, self.graph = model, graph or Graph(model)
        self._first = compiled.first_pairs(model)
        self._nowhere = np.zeros(model.states, bool)
        self.chosen = self.graph.attract(np.ones(model.pairs, bool), self._nowhere)
        self.trapped = self.chosen < 0  # The states from which no policy terminates.
        self.wanted = self.chosen  # The last greedy policy, which need not terminate.
        self.values = np.zeros(model.states)
        self._solver, self._chain, self._followed = ChainSolver(1.0), model, self.chosen[:0]

    def start_from(self, values: Floats) -> None:
        greedy = best_pairs(self.model, advantages(self.model, values)[0])
        self.values, self.chosen = values, self.terminating(greedy, self.chosen)

    def terminating(self, wanted: Indices, otherwise: Indices) -> Indices:
        """`wanted`, except in the states from which it would never end."""
        looping = self.graph.attract(mask_of(wanted, self.model.pairs), self._nowhere) < 0
        return np.where(looping, otherwise, wanted)

    def chain_of(self, chosen: Indices) -> Model:
        if not np.array_equal(chosen, self._followed):
            self._chain = self.model.follow(chosen)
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
        chain = self.chain_of(chosen).with_rewards(rewards[chosen])

        def residual_of(values: Floats) -> tuple[Floats, Floats]:
            residual, error = advantages(chain, values)
            return residual, slack + rounding_noise(values, error)

        return refine(values, residual_of, self._solver.solve)[0]

    def improve(
        self, model: Model, values: Floats, chosen: Indices, slack: Floats | float = 0
    ) -> Iterator[tuple[Floats, Indices]]:
        """Each round's values and policy under the rewards of `model`, until none gains `slack`."""
        highest, stalls = np.full(model.states, -np.inf), 0
        while stalls < PATIENCE:
            values = self.evaluate(chosen, model.rewards, values, slack)
            yield values, chosen

            advantage, error = advantages(model, values)
            best = best_pairs(model, advantage - error)
            noise = rounding_noise(values, error[chosen])
            better = advantage[best] - error[best] > advantage[chosen] + slack + noise
            self.wanted = np.where(better, best, chosen)
            improved = self.terminating(self.wanted, chosen) if better.any() else chosen
            if np.array_equal(improved, chosen):
                return
            stalls = 0 if (values > highest + slack + 16 * noise).any() else stalls + 1
            chosen, highest = improved, np.maximum(highest, values)

    def rounds(self) -> Iterator[Floats]:
        """Run policy iteration, and yield the values after each round."""
        for values, chosen in self.improve(self.model, self.values, self.chosen):
            self.values, self.chosen = values, chosen
            yield values

    def bound_total(
        self, rewards: Floats, margin: Floats, *, fixed: bool
    ) -> tuple[Floats, Indices] | None:
        """An upper bound on each state's total of `rewards`, for any policy or the `fixed` one.

        Values under which no pair has a positive advantage are such a bound. They come from a solve
        in which each step pays a `margin` more, to cover its rounding. Returns the bound and the
        policy of that solve, or None if no bound was found.
        """
        unpadded, state = self.model.with_rewards(rewards), compiled.pair_states(self.model)
        bound, chosen = np.zeros(self.model.states), self.chosen
        for _ in range(PATIENCE):
            padded = rewards + margin[state]
            try:
                if fixed:
                    bound = self.evaluate(chosen, padded, bound, margin / 4)
                else:
                    model = self.model.with_rewards(padded)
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
