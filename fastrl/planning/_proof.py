"""Proves how far each value of a shortest-path solve is from the optimum and from its policy's.

The optimum exceeds any values by the most that their advantages can add up to, and the policy falls
short of them by what its own add up to. So the proof solves the same model again, with the
advantages as its rewards.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastrl.planning._scales import UNDERFLOW, Rewards, default_tolerance
from fastrl.planning._shortest_path import ShortestPath
from fastrl.planning._stored import stored_rows
from fastrl.planning._table import ROUNDOFF, Flags, Floats, Indices, Pairs, best_pairs, pair_states

# Shares of a state's scale. A wide margin absorbs the proof's own rounding and makes it quick, but
# is paid at every step of an episode.
MARGINS = 1000 * ROUNDOFF, 10 * ROUNDOFF, 0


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
    return other if other and (other.holds or other.radius.max() < proof.radius.max()) else proof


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
        lower = path.most_gained(error - advantage, margin * scales, fixed=True)
        if lower is None or (margin and (lower[0] > blank.allowed).any()):
            continue
        upper = path.most_gained(error + advantage, margin * scales, fixed=False)
        if upper is None:
            continue
        (below, _), (above, rival) = lower, upper
        as_is, middle = np.maximum(below, above).clip(0), values + (above - below) / 2
        radius = (above + below) / 2 + 4 * ROUNDOFF * (abs(middle) + abs(above) + abs(below))
        stays = as_is <= np.maximum(blank.allowed, radius)
        proof = replace(
            blank, values=np.where(stays, values, middle), radius=np.where(stays, as_is, radius)
        )
        proof = _with_rival(proof, path, rewards, rival, tol)
        if proof.holds:
            return proof
        best = min(best, proof, key=lambda each: each.radius.max())
    return best


def _by_elimination(
    path: ShortestPath, rewards: Rewards, tol: Floats | float | None
) -> Proof | None:
    """For episodes so long that residuals say nothing, but elimination still keeps its digits.

    The policy's own pairs then have no advantage at all, so only other pairs add to the error.
    """
    model, chosen, state = path.model, path.chosen, pair_states(path.model)
    while True:
        solver = path.solver_for(chosen)
        solver.eliminate()
        if solver.relative_error == np.inf:
            return None
        columns = *vars(rewards.take(chosen)).values(), np.ones(len(chosen))
        values, scales, radius, steps = (solver.solve(column, 0, None) for column in columns)
        if not (scales.max() < 1e300 and steps.max() < 1e290):  # Underflow is paid at every step.
            return None
        radius = radius + solver.relative_error * scales
        advantage, error = rewards.advantages(model, values)
        error += model.score(radius, 1, False) + radius[state]
        best = best_pairs(model, advantage - error)
        improved = path.terminating(np.where(advantage[best] > error[best], best, chosen), chosen)
        if np.array_equal(improved, chosen):
            break
        chosen = improved

    path.values, path.chosen = values, chosen
    gains = np.where(_same_as(path, chosen[state]), 0, advantage + error)
    upper = path.most_gained(gains, np.zeros(len(chosen)), fixed=False)
    if upper is None:
        return None
    proof = replace(
        _unproven(values, scales, tol), radius=radius + upper[0].clip(0) + UNDERFLOW / 2
    )
    return _with_rival(proof, path, rewards, upper[1], tol)


def _same_as(path: ShortestPath, others: Indices) -> Flags:
    """Whether each pair has the very reward and row of the one that `others` names."""
    (table, exits), rows = stored_rows(path.model), Pairs.of(path.model).rows()
    same = (path.model.rewards == path.model.rewards[others]) & (exits[rows] == exits[rows[others]])
    matrix = table.matrix(path.model.states)
    same[same] = (matrix[rows[same]] != matrix[rows[others[same]]]).sum(1) == 0
    return same
