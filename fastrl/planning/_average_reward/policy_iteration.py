"""Policy iteration for the average reward, where values differ too much in size for one bound.

A policy's gain comes from its stationary distribution. With that taken off every reward, improving
the policy is a shortest-path problem whose episodes end at a frequent state of each best class.
"""

from collections import deque

import numpy as np

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Graph, Model
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, PATIENCE, ROUNDOFF, Rewards
from fastrl.planning._markov_chains.recurrence import RecurrentClasses
from fastrl.planning._models.compiled import pair_rows, pair_states
from fastrl.planning._total_reward.shortest_path import ShortestPath, ending_at

# Gains that differ by less than this fraction of their scales count as equal.
EQUAL_GAINS = DEFAULT_TOLERANCE / 8


class Classes:
    """A policy's recurrent classes, each with its most frequent state, its gain and its scale."""

    def __init__(self, model: Model, rewards: Rewards, chosen: Indices) -> None:
        chain = model.follow(chosen)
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
        # The closed part that each state is in, or -1.
        self._part = np.where(np.isin(component, component[self._state[~inside]]), -1, component)
        self.iterations, highest, stalls = 0, np.full(model.states, -np.inf), 0
        rivals = []  # For each round, a lower bound on its best gain, and a state that has it.
        while stalls < PATIENCE:
            classes = Classes(model, rewards, chosen)
            floors = classes.gains - EQUAL_GAINS * classes.scales
            rivals.append((floors.max(), classes.roots[floors.argmax()]))
            gain_of, best = self._best_classes(classes)
            wanted = self._improve(classes, best, gain_of, chosen)
            if np.array_equal(wanted, chosen):
                break
            stalls = 0 if (gain_of > highest).any() else stalls + 1
            chosen, highest = wanted, np.maximum(highest, gain_of + EQUAL_GAINS * abs(gain_of))

        gains, scales, self._roots = classes.gains[best], classes.scales[best], classes.roots[best]
        ceilings = gains + EQUAL_GAINS * scales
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
        attains = abs(classes.gains - of_part[part]) <= EQUAL_GAINS * classes.scales
        return of_part[self._part], attains

    def _improve(self, classes: Classes, best: Flags, gain_of: Floats, chosen: Indices) -> Indices:
        """Solve for the best way into the `best` classes. The result may close a new loop."""
        model, roots = self._model, classes.roots[best]
        cut, rewards = ending_at(model, roots), model.rewards - gain_of[self._state]
        self._path = path = ShortestPath(cut)
        path.chosen = path.terminating(chosen, path.chosen)
        if len(roots) > 1:  # Between classes, biases compare only once each one's mean is 0.
            from_root, worth = path.evaluate(path.chosen, rewards, path.values), 0 * path.values
            worth[roots] = -classes.found.total(classes.found.shares * from_root)[best]
            rewards += model.score(worth, 1, False)
        path.model = cut.with_rewards(rewards)
        [(rounds, self.bias)] = deque(enumerate(path.rounds(), 1), 1)
        self.iterations, self.chosen = self.iterations + rounds, path.chosen
        return path.wanted

    def prove(self, tolerance: float) -> float:
        """A bound on the gain's error: at most `tolerance`, unless rounding is in the way.

        If no path between roots collects more than the gain a step, no policy does on average.
        """
        one_policy = self._model.pairs == self._model.states
        if one_policy and self._chain_error <= tolerance:
            return self._chain_error
        advantage, error = self._rewards.advantages(self._model, self.bias)
        excess = advantage - self.gain
        error += 4 * ROUNDOFF * (abs(advantage) + abs(self.gain)) - tolerance
        margin = np.full(self._model.states, tolerance / 2)
        for rewards, fixed in (error - excess, True), (error + excess, False):
            found = self._path.bound_total(rewards, margin, fixed=fixed)
            if found is None or (found[0][self._roots] > 0).any():
                return self._chain_error if one_policy else np.inf
        return tolerance
