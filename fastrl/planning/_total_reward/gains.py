"""Each state's best average reward, for models that one bound cannot serve.

Every policy ends up inside an end component: a set of states that it can keep to, and move about
in freely. Each component has one best gain. Which to end up in is then a total-reward problem.
"""

from dataclasses import replace

import numpy as np

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.planning import Graph, Model, advantages
from fastrl.planning._accuracy import DEFAULT_TOLERANCE, ROUNDOFF, Rewards
from fastrl.planning._models import compiled
from fastrl.planning._models.tables import mask_of
from fastrl.planning._total_reward.gain_search import EQUAL_GAINS, GainSearch
from fastrl.planning._total_reward.problem import TotalReward
from fastrl.planning._total_reward.vanishing_discount import Gains, vanishing_discount

# In a large model, some policies take 1e100 steps to get from one part to another, and policy
# iteration crawls or overflows. So from this many states, discounted solves are tried first.
LARGE = 100


def best_gains(model: Model, rewards: Rewards, scores: Floats, tol: float | None) -> Gains:
    """Solve a model that never terminates, starting from the pairs with the highest `scores`."""
    inside, component = Graph(model).end_components(np.ones(model.pairs, bool))
    if inside.all():
        return gains_of_components(model, rewards, inside, component, scores, tol)

    # A component that can be left is first taken to be worth its largest reward. Its gain, which
    # may be hard to find, is needed only if staying there then looks best.
    state, largest = compiled.pair_states(model), np.full(model.states + 1, -np.inf)
    np.maximum.at(largest, component[state[inside]], (rewards.mean + rewards.error)[inside])
    hoped = Rewards.exact(np.where(component >= 0, largest[component], 0))
    solved = ~np.isin(component, component[state[~inside]])
    for attempt in range(3):
        within = gains_of_components(model, rewards, inside & solved[state], component, scores, tol)
        proven = np.isfinite(within.errors).all()
        known = within.gains, within.scales, np.where(proven, within.errors, 0)
        staying = Rewards(*np.where(solved, known, list(vars(hoped).values())))
        routes = _routes(model, staying)
        if solved[routes.stays].all():
            break
        solved |= routes.stays | (attempt > 0)

    gains, chosen = routes.values, np.where(routes.stays, within.chosen, routes.chosen())
    proof = routes.prove(tol and tol / 2)
    # How far the optimum may be over the gains. However long the way, it is no more than the best.
    ceiling = (staying.mean + staying.error)[component >= 0].max()
    headroom = ceiling - gains + 2 * ROUNDOFF * abs(ceiling)
    errors = np.minimum(proof.radius + abs(proof.values - gains), headroom)
    errors += 0 if proven else np.inf

    # Of the pairs that keep the gain, the bias decides. A loss that is too small to see in one step
    # can add up, so the resulting policy is proven anew. If that fails, fewer pairs count as tied.
    loss, rounding = advantages(routes.model, gains)
    certain = inside | mask_of(chosen, model.pairs)
    found = replace(within, gains=gains, scales=proof.scales, chosen=chosen)
    earning = replace(staying, error=0.3 * found.limits(tol))
    never = np.full(model.states, -np.inf)
    for level in EQUAL_GAINS * proof.scales, 4 * ROUNDOFF * proof.scales, never:
        tied, origin = compiled.keep_pairs(model, certain | (loss + rounding >= -level[state]))
        first = origin.searchsorted(chosen)
        best = _best_bias(tied, rewards.take(origin), gains, first, earning.error)
        own = _routes(tied.follow(best.chosen), earning).prove(tol and tol / 2)
        shortfall = np.where(best.errors < np.inf, own.radius + abs(own.values - gains), np.inf)
        found = replace(found, bias=best.bias, chosen=origin[best.chosen])
        iterations = found.iterations + best.iterations
        found = replace(found, errors=np.maximum(errors, shortfall), iterations=iterations)
        if (found.errors <= found.limits(tol)).all():
            break
    return found


def _best_bias(
    model: Model, rewards: Rewards, gains: Floats, chosen: Indices, tolerance: Floats
) -> Gains:
    """Improve a policy that earns the `gains`, in a model whose pairs all keep them.

    The errors are finite if the new policy is proven to earn them to within `tolerance`.
    """
    if model.states >= LARGE:
        excess = rewards.mean - gains[compiled.pair_states(model)]
        shaped = Rewards(excess, rewards.size, rewards.error + 2 * ROUNDOFF * abs(excess))
        levelled = model.with_rewards(excess)
        rough, _ = vanishing_discount(levelled, shaped, tolerance.min() / 2, 0)
        advantage, error = shaped.advantages(levelled, rough.bias)
        if ((error - advantage)[rough.chosen] <= tolerance).all():
            return rough
    search = GainSearch(model, rewards, chosen, gains=gains)
    errors = tolerance + (0 if search.holds(tolerance, fixed=True) else np.inf)
    return Gains(gains, errors, tolerance, search.bias, search.chosen, search.iterations)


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
    state, settled = compiled.pair_states(model), []
    pairs = np.flatnonzero(inside)
    pairs = pairs[np.argsort(component[state[pairs]], kind="stable")]
    sizes = np.bincount(component + 1)[1:]
    starts = component[state[pairs]].searchsorted(np.arange(len(sizes) + 1))
    inside, rows = inside.copy(), compiled.stored_rows(model)[0]
    for large in np.flatnonzero((sizes >= LARGE) & (np.diff(starts) > 0)):
        own = pairs[starts[large] : starts[large + 1]]
        alone, states = compiled.closed_part(model, rows, own, state[own])
        tolerances = tol and tol / 5, 0.4 * DEFAULT_TOLERANCE
        rough, _ = vanishing_discount(alone, rewards.take(own), *tolerances)
        if (rough.errors <= rough.limits(tol) / 5).all():
            settled.append((states, replace(rough, chosen=own[rough.chosen])))
            inside[own] = False

    found = _by_policy_iteration(model, rewards, inside, component, scores, tol)
    for states, rough in settled:
        for name in "gains", "errors", "scales", "bias", "chosen":
            vars(found)[name][states] = vars(rough)[name]
    iterations = found.iterations + sum(rough.iterations for _, rough in settled)
    return replace(found, iterations=iterations)


def _by_policy_iteration(
    model: Model,
    rewards: Rewards,
    inside: Flags,
    component: Indices,
    scores: Floats,
    tol: float | None,
) -> Gains:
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
