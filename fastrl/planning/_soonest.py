"""Breaks ties at discount 1, where a policy that dawdles is worth as much as one that does not."""

from __future__ import annotations

from collections import deque
from dataclasses import replace

import numpy as np

from fastrl._core.planning import advantages
from fastrl.planning._proof import Proof
from fastrl.planning._scales import Rewards
from fastrl.planning._table import (
    ROUNDOFF,
    Flags,
    Indices,
    Pairs,
    first_pairs,
    follow_pairs,
    mask_of,
    pair_states,
)
from fastrl.planning._total import TotalReward

# Shares of a state's scale within which two actions count as tied. The first allows for the error
# of the values, and the second serves if such small losses add up to too much.
TIES = 1e-12, 4 * ROUNDOFF


def arrive_soonest(problem: TotalReward, proof: Proof) -> tuple[Indices, Proof]:
    """Of the optimal policies, one with the fewest expected steps, and a proof that covers it.

    An episode arrives when it terminates or, if it cannot, when it has nothing more to collect.
    """
    model, first, state = problem.model, first_pairs(problem.model)[:-1], pair_states(problem.model)
    optimal = first + problem.choices()
    advantage, error = problem.rewards.advantages(model, proof.values)
    for share in TIES:
        level = share * proof.scales
        tied = (advantage + error >= -level[state]) | mask_of(optimal, model.pairs)
        endless = problem.graph.attract(tied, np.zeros(model.states, bool)) < 0
        resting = problem.idle & (endless & (proof.values <= level))[state]
        chosen = _quickest(problem, optimal, tied, resting)
        if np.array_equal(chosen, optimal):
            break

        chain = TotalReward(follow_pairs(model, chosen), problem.rewards.take(chosen))
        chain.start(proof.values, sweep=False)
        deque(chain.rounds(), 0)
        own = chain.prove(proof.allowed / 2)
        radius = np.maximum(proof.radius, own.radius + abs(own.values - proof.values))
        if (covering := replace(proof, radius=radius)).holds:
            return chosen - first, covering
    return optimal - first, proof


def _quickest(problem: TotalReward, optimal: Indices, tied: Flags, resting: Flags) -> Indices:
    """Solve for the least time on the `tied` pairs. Those that are `resting` take none."""
    model, state = problem.model, pair_states(problem.model)
    arrived = resting | (model.score(np.ones(model.states), 1, False) == 0)
    on_the_way = tied & ~arrived[optimal][state]
    if on_the_way.sum() == on_the_way[optimal].sum():
        return optimal
    costs = -model.rewards[tied & ~(arrived & (model.rewards == 0))]
    if len(costs) and costs.min() == costs.max() > 0:  # The rewards count the steps already.
        return optimal

    first_pair, action, row_of = Pairs.of(model).where(tied).layout()
    assert row_of is not None
    delays = Rewards.exact(np.where(resting[tied], 0.0, -1.0))
    clocked = model.with_pairs(first_pair, action, row_of).with_rewards(delays.mean, 0, 0)
    timing = TotalReward(clocked, delays)
    timing.start(None, sweep=True)
    [times] = deque(timing.rounds(), 1)
    quickest = np.flatnonzero(tied)[first_pairs(clocked)[:-1] + timing.choices()]

    # Keeping an action that is as quick spares proving the policy again.
    delay = -advantages(clocked, times)[0][tied.cumsum()[optimal] - 1]
    return np.where(delay <= 1e-9, optimal, quickest)
