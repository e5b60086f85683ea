"""Proves how far each value of a shortest-path solve is from the optimum and from its policy's.

The optimum exceeds any values by the most that their advantages can add up to, and the policy falls
short of them by what its own add up to. So the proof solves the same model again, with the
advantages as its rewards.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from fastrl.planning._long_episodes import ceilings, improve_by_elimination, most_gained_short_of
from fastrl.planning._scales import UNDERFLOW, Rewards, default_tolerance
from fastrl.planning._shortest_path import ShortestPath
from fastrl.planning._table import ROUNDOFF, Floats, Indices

# Shares of a state's scale. A wide margin absorbs the proof's own rounding and makes it quick, but
# is paid at every step of an episode.
MARGINS = 1000 * ROUNDOFF, 10 * ROUNDOFF, 0
SMALLEST_SCALE = 1e-304  # Under it, rounding no longer shrinks with the numbers.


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


def prove(path: ShortestPath, rewards: Rewards, tol: Floats | float | None) -> Proof:
    """The tightest proof that was found on the way to `tol`. It may improve the path's policy."""
    proof = _by_residuals(path, rewards, tol)
    if proof.holds:
        return proof
    other = _by_elimination(path, rewards, tol)
    return proof if other is None else _better(proof, other)


def _unproven(values: Floats, scales: Floats, tol: Floats | float | None) -> Proof:
    allowed = default_tolerance(scales) if tol is None else np.broadcast_to(tol, scales.shape)
    return Proof(values, np.full(len(values), np.inf), scales, allowed)


def _scales(path: ShortestPath, rewards: Rewards, chosen: Indices) -> Floats:
    size, mean = rewards.size[chosen], rewards.mean[chosen]
    if chosen is path.chosen and ((size == mean).all() or (size == -mean).all()):
        return abs(path.values)
    return path.evaluate(chosen, rewards.size, np.zeros(len(chosen))).clip(0)


def _with_rival(
    proof: Proof, path: ShortestPath, rewards: Rewards, rival: Indices, tol: Floats | float | None
) -> Proof:
    """A policy that ties with a `rival` cannot be told from it on less than the rival's scale."""
    if proof.holds or tol is not None:
        return proof
    scales = np.maximum(proof.scales, _scales(path, rewards, rival))
    return replace(proof, scales=scales, allowed=default_tolerance(scales))


def _by_residuals(path: ShortestPath, rewards: Rewards, tol: Floats | float | None) -> Proof:
    values, scales = path.values, _scales(path, rewards, path.chosen)
    advantage, error = rewards.advantages(path.model, values)
    best = blank = _unproven(values, scales, tol)
    for margin in MARGINS:
        lower = path.most_gained(error - advantage, margin * (scales + SMALLEST_SCALE), fixed=True)
        if lower is None or (margin and (lower[0] > blank.allowed).any()):
            continue
        upper = path.most_gained(error + advantage, margin * (scales + SMALLEST_SCALE), fixed=False)
        if upper is None:
            continue
        (below, _), (above, rival) = lower, upper
        as_is, middle = np.maximum(below, above).clip(0), values + (above - below) / 2
        radius = (above + below) / 2 + 4 * ROUNDOFF * (abs(middle) + abs(above) + abs(below))
        stays = as_is <= np.maximum(blank.allowed, radius)
        proof = replace(
            blank, values=np.where(stays, values, middle), radius=np.where(stays, as_is, radius)
        )
        best = _better(best, _with_rival(proof, path, rewards, rival, tol))
        if best.holds:
            break
    return best


def _by_elimination(
    path: ShortestPath, rewards: Rewards, tol: Floats | float | None
) -> Proof | None:
    """For episodes so long that a policy's own residuals say nothing of its values."""
    found = improve_by_elimination(path, rewards)
    if found is None:
        return None
    totals, over_policy = found
    best = blank = _unproven(totals.values, totals.scales, tol)

    # Where a value is as good as at its ceiling, how long other policies linger does not matter.
    headroom = ceilings(path, rewards) - totals.values + totals.radius
    known = np.where(headroom <= blank.allowed / 2, headroom, np.inf)

    # Advantages over the policy's true values are exactly 0 on its own pairs, and those over the
    # computed ones are the sharper where actions tie.
    over_computed = np.add(*rewards.advantages(path.model, totals.values))
    for gains, margin in itertools.product((over_policy, over_computed), sorted(MARGINS[1:])):
        upper = most_gained_short_of(path, gains, margin * (totals.scales + SMALLEST_SCALE), known)
        if upper is not None:
            proof = replace(blank, radius=totals.radius + upper[0].clip(0) + UNDERFLOW / 2)
            best = _better(best, _with_rival(proof, path, rewards, upper[1], tol))
            if best.holds:
                break
    return best


def _better(one: Proof, other: Proof) -> Proof:
    return other if other.holds or other.radius.max() < one.radius.max() else one
