"""Proves how far each value of a shortest-path solve is from the optimum and from its policy's.

The optimum exceeds any values by the most that their advantages can add up to, and the policy falls
short of them by what its own add up to. So the proof solves the same model again, with the
advantages as its rewards.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from fastrl._base.arrays import Floats, Indices
from fastrl.planning._accuracy import ROUNDOFF, UNDERFLOW, Rewards, default_tolerance
from fastrl.planning._total_reward import long_episodes
from fastrl.planning._total_reward.shortest_path import ShortestPath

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
    found = long_episodes.improve_by_elimination(path, rewards)
    if found is None:
        return None
    totals, over_policy = found
    best = unproven = _without_bounds(totals.values, totals.scales, tol)

    # Where a value is as good as at its ceiling, how long other policies linger does not matter.
    headroom = long_episodes.ceilings(path, rewards) - totals.values + totals.radius
    known = np.where(headroom <= unproven.allowed / 2, headroom, np.inf)

    # Advantages over the policy's true values are exactly 0 on its own pairs, and those over the
    # computed ones are the sharper where actions tie.
    over_computed = np.add(*rewards.advantages(path.model, totals.values))
    for gains, margin in itertools.product((over_policy, over_computed), sorted(MARGINS[1:])):
        padding = margin * (totals.scales + SMALLEST_SCALE)
        upper = long_episodes.bound_total_given(path, gains, padding, known)
        if upper is not None:
            proof = replace(unproven, radius=totals.radius + upper[0].clip(0) + UNDERFLOW / 2)
            best = _better(best, _allowing_for_tie(proof, path, rewards, upper[1], tol))
            if best.holds:
                break
    return best


def _better(one: Proof, other: Proof) -> Proof:
    return other if other.holds or other.radius.max() < one.radius.max() else one
