"""Proves how far each value of a shortest-path solve is from the optimum and from its policy's.

The optimum exceeds any values by the most that their advantages can add up to, and the policy falls
short of them by what its own add up to. So the proof solves the same model again, with the
advantages as its rewards.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import ChainSolver, Model, advantages
from fastrl.planning._accuracy import PATIENCE, ROUNDOFF, UNDERFLOW, Rewards, default_tolerance
from fastrl.planning._models import compiled
from fastrl.planning._models.compiled import best_pairs, first_pairs, pair_exits, pair_states
from fastrl.planning._models.tables import mask_of
from fastrl.planning._total_reward.shortest_path import ShortestPath, ending_at

# What each step pays extra in a proof, as a fraction of its state's scale. A wide margin absorbs
# the proof's own rounding and makes it quick, but adds up over a long episode.
MARGINS = 1000 * ROUNDOFF, 10 * ROUNDOFF, 0
SMALLEST_SCALE = 1e-304  # Under it, rounding no longer shrinks with the numbers.

Tolerance = Floats | float | None  # For each state, for all of them, or by default.


@dataclass(frozen=True)
class Proof:
    """For each state: a value, a bound on its error, its scale, and the error that is allowed."""

    values: Floats
    radius: Floats
    scales: Floats
    allowed: Floats

    @property
    def holds(self) -> bool:
        return bool((self.radius <= self.allowed).all())

    def take(self, states: Indices) -> Proof:
        return Proof(*(column[states] for column in vars(self).values()))


def prove(path: ShortestPath, rewards: Rewards, tol: Tolerance) -> Proof:
    """Try proofs until one meets `tol`, and return the tightest. It may improve the policy."""
    proof = _by_residuals(path, rewards, tol)
    if proof.holds:
        return proof
    other = _by_elimination(path, rewards, tol)
    return proof if other is None else _better(proof, other)


def _without_bounds(values: Floats, scales: Floats, tol: Tolerance) -> Proof:
    allowed = default_tolerance(scales) if tol is None else np.broadcast_to(tol, scales.shape)
    return Proof(values, np.full(len(values), np.inf), scales, allowed)


def _scales(path: ShortestPath, rewards: Rewards, chosen: Indices) -> Floats:
    """Each state's expected sum of |rewards| under the policy."""
    size, mean = rewards.size[chosen], rewards.mean[chosen]
    if chosen is path.chosen and ((size == mean).all() or (size == -mean).all()):
        return abs(path.values)
    return path.evaluate(chosen, rewards.size, np.zeros(len(chosen))).clip(0)


def _allowing_for_tie(
    proof: Proof, path: ShortestPath, rewards: Rewards, rival: Indices, tol: Tolerance
) -> Proof:
    """Where the policy ties with a `rival`, the larger of their two scales sets the tolerance."""
    if proof.holds or tol is not None:
        return proof
    scales = np.maximum(proof.scales, _scales(path, rewards, rival))
    return replace(proof, scales=scales, allowed=default_tolerance(scales))


def _by_residuals(path: ShortestPath, rewards: Rewards, tol: Tolerance) -> Proof:
    """Bound the policy's shortfall and the optimum's excess by the totals of the advantages."""
    values, scales = path.values, _scales(path, rewards, path.chosen)
    advantage, error = rewards.advantages(path.model, values)
    best = unproven = _without_bounds(values, scales, tol)
    for margin in MARGINS:
        lower = path.bound_total(error - advantage, margin * (scales + SMALLEST_SCALE), fixed=True)
        if lower is None or (margin and (lower[0] > unproven.allowed).any()):
            continue
        upper = path.bound_total(error + advantage, margin * (scales + SMALLEST_SCALE), fixed=False)
        if upper is None:
            continue
        # A value stays as it is if it can. Otherwise it moves to the middle of its interval.
        (below, _), (above, rival) = lower, upper
        as_is, middle = np.maximum(below, above).clip(0), values + (above - below) / 2
        radius = (above + below) / 2 + 4 * ROUNDOFF * (abs(middle) + abs(above) + abs(below))
        stays = as_is <= np.maximum(unproven.allowed, radius)
        centres, radius = np.where(stays, values, middle), np.where(stays, as_is, radius)
        proof = replace(unproven, values=centres, radius=radius)
        best = _better(best, _allowing_for_tie(proof, path, rewards, rival, tol))
        if best.holds:
            break
    return best


def _by_elimination(path: ShortestPath, rewards: Rewards, tol: Tolerance) -> Proof | None:
    """For episodes so long that a policy's own residuals say nothing of its values."""
    found = improve_by_elimination(path, rewards)
    if found is None:
        return None
    totals, over_policy = found
    best = unproven = _without_bounds(totals.values, totals.scales, tol)

    # Where a value is as good as at its ceiling, how long other policies linger does not matter.
    headroom = ceilings(path, rewards) - totals.values + totals.radius
    known = np.where(headroom <= unproven.allowed / 2, headroom, np.inf)

    # Advantages over the policy's true values are exactly 0 on its own pairs, and those over the
    # computed ones are the sharper where actions tie.
    over_computed = np.add(*rewards.advantages(path.model, totals.values))
    for gains, margin in itertools.product((over_policy, over_computed), sorted(MARGINS[1:])):
        padding = margin * (totals.scales + SMALLEST_SCALE)
        upper = bound_total_given(path, gains, padding, known)
        if upper is not None:
            proof = replace(unproven, radius=totals.radius + upper[0].clip(0) + UNDERFLOW / 2)
            best = _better(best, _allowing_for_tie(proof, path, rewards, upper[1], tol))
            if best.holds:
                break
    return best


def _better(one: Proof, other: Proof) -> Proof:
    return other if other.holds or other.radius.max() < one.radius.max() else one


# The rest is for episodes so long that rounding in the residuals outweighs the values.


@dataclass(frozen=True)
class Totals:
    """A policy's expected sums until it terminates, by elimination, which keeps their digits."""

    values: Floats
    scales: Floats
    radius: Floats  # A bound on the error of each value.

    @staticmethod
    def of(solver: ChainSolver, rewards: Rewards) -> Totals | None:
        """None if the factors are too large, or the sums are out of range."""
        solver.eliminate()
        if solver.relative_error == np.inf:
            return None
        columns = rewards.mean, rewards.size, rewards.error, np.ones(len(rewards.mean))
        values, scales, error, steps = (solver.solve(column, 0) for column in columns)
        if not (scales.max() < 1e300 and steps.max() < 1e290):  # Underflow adds up over the steps.
            return None
        # Twice the solver's error also covers any actions that differ from these by rounding alone.
        return Totals(values, scales, error + 2 * solver.relative_error * scales)


def improve_by_elimination(path: ShortestPath, rewards: Rewards) -> tuple[Totals, Floats] | None:
    """Policy iteration that takes only proven improvements.

    Returns the last policy's totals, and a bound on each pair's advantage over its true values.
    """
    model, state = path.model, pair_states(path.model)
    while totals := Totals.of(path.solver_for(path.chosen), rewards.take(path.chosen)):
        path.values, own = totals.values, _equal_to_rounding(model, path.chosen[state])
        advantage, error = rewards.advantages(model, totals.values)
        error += model.score(totals.radius, 1, False) + totals.radius[state]
        for _ in range(PATIENCE):
            undecided = ~own & (abs(advantage) < error)
            if not undecided.any():
                break
            finer = _relative_advantages(path, rewards, state[undecided])
            if finer is None or not (sharper := finer[1] < error / 2)[undecided].any():
                break
            advantage[sharper], error[sharper] = finer[0][sharper], finer[1][sharper]
        advantage[own] = error[own] = 0
        best = best_pairs(model, advantage - error)
        wanted = np.where(advantage[best] > error[best], best, path.chosen)
        if np.array_equal(improved := path.terminating(wanted, path.chosen), path.chosen):
            return totals, advantage + error
        path.chosen = improved
    return None


def _relative_advantages(
    path: ShortestPath, rewards: Rewards, among: Indices
) -> tuple[Floats, Floats] | None:
    """Advantages and their errors, from values that are taken relative to one frequent state.

    Where an episode returns to that root very many times, neighbours' values agree in more digits
    than a float has. Their differences come from the short excursions between returns.
    """
    model, chosen = path.model, path.chosen
    chain, start = path.chain_of(chosen), mask_of(among, model.states).astype(float)
    root = path.solver_for(chosen).solve(start, 0, chain).argmax(0, keepdims=True)
    solver, exits = ChainSolver(1.0), pair_exits(model)
    solver.follow(ending_at(chain, root).with_rewards(start))
    paid, ended = (Totals.of(solver, r.take(chosen)) for r in (rewards, Rewards.exact(exits)))
    if paid is None or ended is None:
        return None

    level = paid.values[root] / ended.values[root]
    level_error = (paid.radius[root] + 2 * abs(level) * ended.radius[root]) / ended.values[root]
    relative = paid.values - level * ended.values
    radius = paid.radius + 2 * abs(level) * ended.radius + level_error * ended.values
    relative[root] = radius[root] = 0
    advantage, error = advantages(model.with_rewards(rewards.mean - level * exits), relative)
    error += rewards.error + exits * (level_error + (model.roundings + 2) * ROUNDOFF * abs(level))
    return advantage, error + model.score(radius, 1, False) + radius[pair_states(model)]


def ceilings(path: ShortestPath, rewards: Rewards) -> Floats:
    """For each state, a value that no policy exceeds, such as 1 for a probability. May be inf.

    It is the highest reward per unit probability of ending, over the pairs within reach.
    """
    model, first = path.model, first_pairs(path.model)
    goes_on = model.score(np.ones(model.states), 1, False) > 0
    # A spent state ends with its next step, and pays nothing.
    spent = ~np.logical_or.reduceat(goes_on | (rewards.mean != 0), first)
    ending = pair_exits(model) + model.score(spent.astype(float), 1, False)
    with np.errstate(over="ignore"):
        rate = np.where(rewards.mean > 0, np.inf, -np.inf)
        np.divide(rewards.mean + rewards.error, ending, out=rate, where=ending > 0)
    rate = np.where(spent, -np.inf, np.maximum.reduceat(rate, first))
    rate *= 1 + np.sign(rate) * 2 * (model.roundings + 2) * ROUNDOFF

    # Go down the rates, so that no state gets the ceiling of a reward that it cannot reach.
    ceiling, lower = np.zeros(model.states), ~spent
    for _ in range(PATIENCE):
        if lower.any():
            ceiling[lower] = highest = rate[lower].max()
            top = np.isclose(rate, highest, 1e-12, 0)
            lower &= path.graph.attract(np.ones(model.pairs, bool), top, terminating=False) < 0
    return ceiling


def bound_total_given(
    path: ShortestPath, gains: Floats, margin: Floats, known: Floats
) -> tuple[Floats, Indices] | None:
    """As `path.bound_total`, given the bound itself wherever `known` is finite."""
    given = np.isfinite(known)
    if not given.any():
        return path.bound_total(gains, margin, fixed=False)
    gains = gains + path.model.score(np.where(given, known.clip(0), 0), 1 + 1e-9, False)
    cut = ending_at(path.model, np.flatnonzero(given)).with_rewards(gains)
    shorter = ShortestPath(cut)
    shorter.chosen = path.chosen
    found = shorter.bound_total(gains, margin, fixed=False)
    return found and (np.where(given, known, found[0]), np.where(given, path.chosen, found[1]))


def _equal_to_rounding(model: Model, others: Indices) -> Flags:
    """Whether each pair's reward and moves to other states are those of its pair in `others`."""
    share, exits = model.roundings * ROUNDOFF, pair_exits(model)
    same = np.isclose(model.rewards, model.rewards[others], share, 0)
    same &= np.isclose(exits, exits[others], share, 0)
    matrix = compiled.stored_rows(model)[0].matrix(model.states)
    rows = compiled.pairs_of(model).rows()
    own, other = matrix[rows[same]], matrix[rows[others[same]]]
    pair, successor = (abs(own - other) > share * other).nonzero()
    same[np.flatnonzero(same)[pair[successor != pair_states(model)[same][pair]]]] = False
    return same
