"""Planning within budgets."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

import fastrl
from fastrl import MDP
from fastrl.planning import InfeasibleError, solve_constrained
from fastrl.reference import planning as reference


def total(mdp, probabilities, costs, discount):
    priced = mdp.with_rewards(np.where(mdp.allowed, costs, -np.inf))
    return mdp.start @ fastrl.evaluate_policy(priced, probabilities, discount=discount).values


@settings(max_examples=40, deadline=None)
@given(
    seed=st.integers(0, 2**32), count=st.integers(1, 4), discount=st.sampled_from([0, 0.9, 0.999])
)
def test_it_matches_the_linear_program_in_any_units(random_arrays, seed, count, discount):
    rng = np.random.default_rng(seed)
    P, R = random_arrays(seed, 12, 4, 3, forbidden=0.2)
    costs = rng.random((count, *R.shape)).round(rng.choice([0, 9]))
    budgets = rng.uniform(0.15, 0.6, count) / (1 - discount)
    start, units = np.eye(12)[: rng.choice([1, 12])].mean(0), 10.0 ** rng.integers(-12, 12, count)
    expected = reference.solve_constrained(P, R, costs, budgets, start, discount=discount)
    problem = MDP(P, R, start=start), costs * units[:, None, None], budgets * units
    if expected is None:
        with pytest.raises(InfeasibleError, match="no policy keeps"):
            solve_constrained(*problem, discount=discount)
        return
    best, slack = solve_constrained(*problem, discount=discount), 1e-7 / (1 - discount)
    assert best.value == pytest.approx(expected[0], abs=slack)
    np.testing.assert_allclose(best.multipliers * units, expected[1], 1e-4, 1e-6)
    own = [total(problem[0], best.probabilities, x, discount) for x in (R, *costs)]
    np.testing.assert_allclose([best.value, *best.costs / units], own, 0, slack)
    assert (best.costs <= budgets * units * (1 + 1e-8)).all()
    assert best.error_bound <= slack * (1 + expected[1].sum())


@settings(max_examples=25, deadline=None)
@given(
    seed=st.integers(0, 2**32), discount=st.sampled_from([0.5, 0.9, 0.999]), shares=st.booleans()
)
def test_budgets_that_make_an_equality(random_arrays, seed, discount, shares):
    """Either a cost has an upper and a lower limit in other units, or all actions have quotas."""
    rng, (P, R) = np.random.default_rng(seed), random_arrays(seed, 20, 3, 3)
    mdp, cost = MDP(P, R, start=0), rng.integers(0, 6, R.shape)
    costs = np.eye(3)[:, None].repeat(20, 1) if shares else np.array([cost, -60.0 * cost])
    budgets = [total(mdp, np.full(R.shape, 1 / 3), x, discount) for x in costs]
    if not shares:
        budgets[1] = -60 * budgets[0]
    wider = budgets + 1e-8 * np.abs(budgets)
    value, _ = reference.solve_constrained(P, R, costs, wider, mdp.start, discount=discount)
    best = solve_constrained(mdp, costs, budgets, discount=discount)
    assert best.value == pytest.approx(value, abs=1e-6 / (1 - discount))


def test_a_budget_of_zero_is_kept_exactly():
    world = fastrl.envs.GridWorld(["....", "S..G"], slip=0)
    hazard = np.zeros((8, 4))
    hazard[5] = 1
    best = solve_constrained(world, hazard, 0, discount=0.9)
    assert best.costs == [0]
    assert best.value == pytest.approx(-(1 - 0.9**5) / 0.1)


@pytest.mark.parametrize("seed", range(5))
def test_the_least_possible_cost_is_a_feasible_budget(random_arrays, seed):
    P, R = random_arrays(seed, 30, 3, 4)
    mdp, costs = MDP(P, R), np.random.default_rng(seed).random(R.shape)
    cheapest = fastrl.solve(mdp.with_rewards(-costs), discount=0.95)
    least = -mdp.start @ cheapest.values
    best = solve_constrained(mdp, costs, least * (1 - 1e-9), discount=0.95)
    np.testing.assert_array_equal(best.probabilities.argmax(1), cheapest.policy)
    with pytest.raises(InfeasibleError, match=f"cost 0 is at least {str(least)[:5]}"):
        solve_constrained(mdp, costs, least * (1 - 1e-7), discount=0.95)


def test_a_rare_and_ruinous_cost_has_its_due_weight():
    """Each risky step climbs with probability 1e-3, and the tenth rung costs 1e30."""
    lines = [(s, 0, 0, 1, 0) for s in range(11)]
    lines += [(s, 1, t, p, 1) for s in range(10) for t, p in [(s + 1, 1e-3), (0, 0.999)]]
    mdp, costs = MDP.from_transitions(*zip(*lines, strict=True), start=0), np.zeros((11, 2))
    costs[10] = 1e30
    free = solve_constrained(mdp, costs, np.inf, discount=0.9)
    assert free.costs[0] == pytest.approx(1e30 * 9e-4**10 * (1 - 9e-4) / 0.1, 1e-8)
    halved = solve_constrained(mdp, costs, free.costs / 2, discount=0.9)
    assert total(mdp, halved.probabilities, costs, 0.9) <= free.costs[0] / 2 * (1 + 2e-8)
    assert halved.value == pytest.approx(free.value, 1e-8)


def test_costs_are_read_by_their_labels():
    lines = [("up", "rest", "up", 1, 0), ("up", "run", "down", 1, 3), ("down", "rest", "up", 1, 0)]
    mdp = MDP.from_transitions(*zip(*lines, strict=True), start="up")
    fuel = pd.DataFrame({"run": {"down": np.nan, "up": 1}, "rest": {"down": 0, "up": 0}})
    best = solve_constrained(mdp, [fuel], [1], discount=0.5)
    assert (best.value, *best.multipliers) == pytest.approx((3, 3))
    assert best.to_frame().loc["up", "run"] == pytest.approx(2 / 3)
