"""Policy iteration for the average reward, where values differ too much in size for one bound.

A policy's gain comes from its stationary distribution. With that taken off every reward, improving
the policy is a shortest-path problem whose episodes end at a frequent state of each best class.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from fastrl._core.planning import Graph, Model
from fastrl.planning._recurrence import RecurrentClasses
from fastrl.planning._scales import DEFAULT_TOLERANCE, Rewards
from fastrl.planning._shortest_path import PATIENCE, ShortestPath, ending_at
from fastrl.planning._stored import pair_rows
from fastrl.planning._table import (
    ROUNDOFF,
    Flags,
    Floats,
    Indices,
    follow_pairs,
    pair_states,
)

# Gains that differ by less than this share of their scales are one gain.
SAME = DEFAULT_TOLERANCE / 8


class Classes:
    """A policy's recurrent classes, each with its most frequent state, its gain and its scale."""

    def __init__(self, model: Model, rewards: Rewards, chosen: Indices) -> None:
        chain = follow_pairs(model, chosen)
        self.found = found = RecurrentClasses(pair_rows(chain)[0].matrix(model.states))
        self.roots = found.heaviest(found.shares)
        self.gains, self.scales, error = (
            found.total(found.shares * column[chosen]) for column in vars(rewards).values()
        )
        share = found.relative_error + 4 * ROUNDOFF * model.roundings * model.states
        self.errors = error + share * self.scales


class GainSearch:
    """Finds the best `gain`, with its `scale`, a `bias`, and the pair `chosen` in each state.

    The best gain is the same from every state only if all the closed parts of the model, which no
    action leaves, have it, and no class outside them does better.
    """

    def __init__(self, model: Model, rewards: Rewards, chosen: Indices, tol: float | None) -> None:
        self._model, self._rewards, self._state = model, rewards, pair_states(model)
        inside, component = Graph(model).end_components(np.ones(model.pairs, bool))
        self._part = np.where(np.isin(component, component[self._state[~inside]]), -1, component)
        self.iterations, highest, idle = 0, np.full(model.states, -np.inf), 0
        rivals = []  # For each round, its best class.
        while idle < PATIENCE:
            classes = Classes(model, rewards, chosen)
            floors = classes.gains - SAME * classes.scales
            rivals.append((floors.max(), classes.roots[floors.argmax()]))
            gain_of, best = self._best_classes(classes)
            wanted = self._improve(classes, best, gain_of, chosen)
            if np.array_equal(wanted, chosen):
                break
            idle = 0 if (gain_of > highest).any() else idle + 1
            chosen, highest = wanted, np.maximum(highest, gain_of + SAME * abs(gain_of))

        gains, scales, self._roots = classes.gains[best], classes.scales[best], classes.roots[best]
        ceilings = gains + SAME * scales
        if (rival := max(rivals))[0] > ceilings.min() + (tol or 0):
            raise ValueError(
                f"mdp: the gain depends on the first state: it is {gains[ceilings.argmin()]:.9g} "
                f"from state {self._roots[ceilings.argmin()]}, and over {rival[0]:.9g} from state "
                f"{rival[1]}"
            )
        self.gain, self.scale = float(gains[scales.argmin()]), float(scales.max())
        self._chain_error = float((abs(classes.gains - self.gain) + classes.errors).max())

    def _best_classes(self, classes: Classes) -> tuple[Floats, Flags]:
        """The gain for each state to beat, and which classes attain theirs."""
        part, of_part = self._part[classes.roots], np.full(self._model.states + 1, -np.inf)
        np.maximum.at(of_part, part[part >= 0], classes.gains[part >= 0])
        of_part[-1] = of_part.max()
        return of_part[self._part], abs(classes.gains - of_part[part]) <= SAME * classes.scales

    def _improve(self, classes: Classes, best: Flags, gain_of: Floats, chosen: Indices) -> Indices:
        """Solve for the best way into the `best` classes. The result may close a new loop."""
        model, roots = self._model, classes.roots[best]
        cut, rewards = ending_at(model, roots), model.rewards - gain_of[self._state]
        self._path = path = ShortestPath(cut, Graph(cut))
        path.chosen = path.terminating(chosen, path.chosen)
        if len(roots) > 1:  # Between classes, biases compare only once each one's mean is 0.
            from_root, worth = path.evaluate(path.chosen, rewards, path.values), 0 * path.values
            worth[roots] = -classes.found.total(classes.found.shares * from_root)[best]
            rewards += model.score(worth, 1, False)
        path.model = cut.with_rewards(rewards, 0, 0)
        [(rounds, self.bias)] = deque(enumerate(path.rounds(), 1), 1)
        self.iterations, self.chosen = self.iterations + rounds, path.chosen
        return path.wanted

    def prove(self, tolerance: float) -> float:
        """A bound on the gain's error: at most `tolerance`, unless rounding is in the way.

        If no way from a root to a root can add up to more than 0, no policy gains on average.
        """
        one_policy = self._model.pairs == self._model.states
        if one_policy and self._chain_error <= tolerance:
            return self._chain_error
        advantage, error = self._rewards.advantages(self._model, self.bias)
        excess = advantage - self.gain
        error += 4 * ROUNDOFF * (abs(advantage) + abs(self.gain)) - tolerance
        margin = np.full(self._model.states, tolerance / 2)
        for rewards, fixed in (error - excess, True), (error + excess, False):
            found = self._path.most_gained(rewards, margin, fixed=fixed)
            if found is None or (found[0][self._roots] > 0).any():
                return self._chain_error if one_policy else np.inf
        return tolerance
