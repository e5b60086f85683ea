"""Breaks ties at discount 1, where a policy that takes its time is worth as much as a quick one."""

from dataclasses import replace

import numpy as np

from fastrl._base.arrays import Flags, Indices
from fastrl._core.planning import advantages
from fastrl.planning._accuracy import ROUNDOFF, Rewards
from fastrl.planning._models.compiled import pair_states, pairs_of
from fastrl.planning._models.tables import mask_of
from fastrl.planning._total_reward.error_bounds import Proof
from fastrl.planning._total_reward.problem import TotalReward

# The fractions of a state's scale within which two actions count as tied. The first allows for the
# error of the values, and the second serves if such small losses add up to too much.
TIES = 1e-12, 4 * ROUNDOFF


def arrive_soonest(problem: TotalReward, proof: Proof) -> tuple[Indices, Proof]:
    """Of the optimal policies, one with the fewest expected steps, and a proof that covers it.

    An episode arrives when it terminates or, if it cannot, when it has nothing more to collect.
    """
    model, state, optimal = problem.model, pair_states(problem.model), problem.chosen()
    advantage, error = problem.rewards.advantages(model, proof.values)
    for fraction in TIES:
        level = fraction * proof.scales
        tied = (advantage + error >= -level[state]) | mask_of(optimal, model.pairs)
        endless = problem.graph.attract(tied, np.zeros(model.states, bool)) < 0
        resting = problem.idle & (endless & (proof.values <= level))[state]
        chosen = _quickest(problem, optimal, tied, resting)
        if np.array_equal(chosen, optimal):
            break

        chain = TotalReward(model.follow(chosen), problem.rewards.take(chosen))
        chain.optimize(proof.values, sweep=False)
        own = chain.prove(proof.allowed / 2)
        radius = np.maximum(proof.radius, own.radius + abs(own.values - proof.values))
        if (covering := replace(proof, radius=radius)).holds:
            return chosen, covering
    return optimal, proof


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

    delays = Rewards.exact(np.where(resting[tied], 0.0, -1.0))
    timed = model.with_pairs(*pairs_of(model).where(tied).layout()[2:]).with_rewards(delays.mean)
    timing = TotalReward(timed, delays)
    times = timing.optimize(None, sweep=True)
    quickest = np.flatnonzero(tied)[timing.chosen()]

    # Keeping an action that is as quick spares proving the policy again.
    delay = -advantages(timed, times)[0][tied.cumsum()[optimal] - 1]
    return np.where(delay <= 1e-9, optimal, quickest)
