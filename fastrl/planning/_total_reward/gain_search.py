"""The average reward by policy iteration, for values that differ too much in size for one bound."""

from collections import deque

import numpy as np

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Model
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, PATIENCE, ROUNDOFF, Rewards
from fastrl.planning._markov_chains import RecurrentClasses
from fastrl.planning._models import compiled
from fastrl.planning._total_reward.shortest_path import ShortestPath, ending_at

# Gains that differ by less than this fraction of their scales count as equal.
EQUAL_GAINS = DEFAULT_TOLERANCE / 16


class Classes:
    """A policy's recurrent classes, each with its most frequent state, its gain and its scale."""

    def __init__(self, model: Model, rewards: Rewards, chosen: Indices) -> None:
        chain = model.follow(chosen)
        self.found = found = RecurrentClasses(compiled.pair_rows(chain)[0].matrix(model.states))
        self.roots = found.heaviest(found.shares)
        self.gains, self.scales, error = (
            found.total(found.shares * column[chosen]) for column in vars(rewards).values()
        )
        share = found.relative_error + 4 * ROUNDOFF * model.roundings * model.states
        self.errors = error + share * self.scales

    def largest(self, per_class: Floats, part: Indices) -> Floats:
        """For each state, the largest among the classes in its `part`."""
        of_part = np.full(part.max() + 1, -np.inf)
        np.maximum.at(of_part, part[self.roots], per_class)
        return of_part[part]


class GainSearch:
    """Policy iteration for the `gains`, a `bias`, and the pair `chosen` in each state.

    A policy's gain comes from its stationary distribution. With that taken off every reward,
    improving the policy is a shortest-path problem whose episodes end at a frequent state of each
    best class.

    It takes either each state's `part`, an end component that no pair leaves, and then also finds
    the `scales` and the `errors` of the last policy's gains. Or it takes the best `gains`, which
    the first policy attains and every pair keeps, and only improves the bias.
    """

    def __init__(
        self,
        model: Model,
        rewards: Rewards,
        chosen: Indices,
        *,
        part: Indices | None = None,
        gains: Floats | None = None,
    ) -> None:
        self._model, self._rewards, self._state = model, rewards, compiled.pair_states(model)
        self.gains = np.zeros(model.states) if gains is None else gains
        self.iterations, highest, stalls = 0, np.full(model.states, -np.inf), 0
        while stalls < PATIENCE:
            classes = Classes(model, rewards, chosen)
            best = np.ones(len(classes.roots), bool) if part is None else self._rank(classes, part)
            wanted = self._improve(classes, best, chosen)
            if np.array_equal(wanted, chosen):
                break
            stalls = 0 if (self.gains > highest).any() else stalls + 1
            chosen, highest = (
                wanted,
                np.maximum(highest, self.gains + EQUAL_GAINS * abs(self.gains)),
            )

    def _rank(self, classes: Classes, part: Indices) -> Flags:
        """Set each state's gain to the best in its part, and tell which classes attain that."""
        self.gains = classes.largest(classes.gains, part)
        best = self.gains[classes.roots] - classes.gains <= EQUAL_GAINS * classes.scales
        self.scales = classes.largest(classes.scales * best, part)
        self.errors = classes.largest(classes.errors, part)
        return best

    def _improve(self, classes: Classes, best: Flags, chosen: Indices) -> Indices:
        """Solve for the best way into the `best` classes. The result may close a new loop."""
        model, self._roots = self._model, (roots := classes.roots[best])
        cut, rewards = ending_at(model, roots), model.rewards - self.gains[self._state]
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

    def holds(self, tolerance: Floats, *, fixed: bool = False) -> bool:
        """Prove no policy earns `tolerance` over the gains, or the `fixed` one that far under.

        If no path between roots collects more than the gain a step, no policy does on average.
        """
        advantage, error = self._rewards.advantages(self._model, self.bias)
        gains = self.gains[self._state]
        error += 4 * ROUNDOFF * (abs(advantage) + abs(gains)) - tolerance[self._state]
        excess = gains - advantage if fixed else advantage - gains
        found = self._path.bound_total(error + excess, tolerance / 2, fixed=fixed)
        return found is not None and bool((found[0][self._roots] <= 0).all())
