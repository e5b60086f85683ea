"""Each state's best average reward, for models that one bound cannot serve.

Every policy ends up inside an end component: a set of states that it can keep to, and move about
in freely. Each component has one best gain. Which to end up in is then a total-reward problem.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Graph, Model, advantages
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, PATIENCE, ROUNDOFF, UNDERFLOW, Rewards
from fastrl.planning._markov_chains import RecurrentClasses
from fastrl.planning._models import compiled
from fastrl.planning._models.tables import mask_of
from fastrl.planning._total_reward.problem import TotalReward
from fastrl.planning._total_reward.shortest_path import ShortestPath, ending_at

# Gains that differ by less than this fraction of their scales count as equal.
EQUAL_GAINS = DEFAULT_TOLERANCE / 16


@dataclass(frozen=True)
class Gains:
    """For each state: a gain, a bound on its error, its scale, a bias, and the pair `chosen`."""

    gains: Floats
    errors: Floats
    scales: Floats
    bias: Floats
    chosen: Indices
    iterations: int

    def limits(self, tol: float | None) -> Floats:
        """The error that is promised for each state."""
        return (
            2 * DEFAULT_TOLERANCE * self.scales + UNDERFLOW if tol is None else 0 * self.bias + tol
        )


def best_gains(model: Model, rewards: Rewards, scores: Floats, tol: float | None) -> Gains:
    """Solve a model that never terminates, starting from the pairs with the highest `scores`."""
    inside, component = Graph(model).end_components(np.ones(model.pairs, bool))
    within = gains_of_components(model, rewards, inside, component, scores, tol)
    if inside.all():
        return within

    proven = np.isfinite(within.errors).all()
    staying = Rewards(within.gains, within.scales, np.where(proven, within.errors, 0))
    routes = _routes(model, staying)
    gains, chosen = routes.values, np.where(routes.stays, within.chosen, routes.chosen())
    proof, state = routes.prove(tol and tol / 2), compiled.pair_states(model)
    # How far the optimum may be over the gains. However long the way, it is no more than the best.
    ceiling = (within.gains + within.errors)[component >= 0].max()
    errors = proof.radius + abs(proof.values - gains) + (0 if proven else np.inf)
    errors = np.minimum(errors, ceiling - gains + 2 * ROUNDOFF * abs(ceiling))

    # Of the pairs that keep the gain, the bias decides. A loss that is too small to see in one step
    # can add up, so the resulting policy is proven anew. If that fails, fewer pairs count as tied.
    loss, rounding = advantages(routes.model, gains)
    certain = inside | mask_of(chosen, model.pairs)
    for level in (
        EQUAL_GAINS * proof.scales,
        4 * ROUNDOFF * proof.scales,
        np.full(model.states, -np.inf),
    ):
        tied, origin = compiled.keep_pairs(model, certain | (loss + rounding >= -level[state]))
        search = GainSearch(tied, rewards.take(origin), origin.searchsorted(chosen), gains=gains)
        own = _routes(tied.follow(search.chosen), staying).prove(tol and tol / 2)
        own_errors = own.radius + abs(own.values - gains)
        if not search.holds(within.limits(tol) / 5, fixed=True):
            own_errors += np.inf
        scales, iterations = proof.scales, within.iterations + search.iterations
        found = Gains(
            gains,
            np.maximum(errors, own_errors),
            scales,
            search.bias,
            origin[search.chosen],
            iterations,
        )
        if (found.errors <= found.limits(tol)).all():
            break
    return found


def _routes(model: Model, staying: Rewards) -> TotalReward:
    """Solve for the end components to head for, given what `staying` in each is worth."""
    unpaid = Rewards.exact(np.zeros(model.pairs))
    problem = TotalReward(model.with_rewards(unpaid.mean), unpaid, staying)
    problem.optimize(None, sweep=False)
    return problem


def gains_of_components(
    model: Model,
    rewards: Rewards,
    inside: Flags,
    component: Indices,
    scores: Floats,
    tol: float | None = None,
) -> Gains:
    """The best gains on the pairs `inside` end components. A state without any has a gain of 0."""
    closed, origin = compiled.keep_pairs(model, inside)
    kept = mask_of(compiled.pair_states(model)[inside], model.states)
    part = np.where(kept, component, model.states + np.arange(model.states))
    first = compiled.best_pairs(closed, scores[origin])
    search = GainSearch(closed, rewards.take(origin), first, part=part)

    # A policy that ends up with no rewards at all has no scale of its own.
    least = rewards.size.min(where=rewards.size > 0, initial=np.inf)
    scales = np.where((search.scales > 0) | (least == np.inf), search.scales, least)
    found = Gains(
        search.gains, search.errors, scales, search.bias, origin[search.chosen], search.iterations
    )
    # The rest of what is promised is left for finding the way to the components.
    target = found.limits(tol) / 5
    errors = found.errors if closed.pairs == closed.states else np.full(model.states, np.inf)
    if (errors > target).any() and search.holds(target, fixed=True) and search.holds(target):
        errors = np.minimum(errors, target)
    return replace(found, errors=errors)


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
