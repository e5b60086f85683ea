"""By default each state is right on its own scale, whatever the size of the others."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastrl import MDP, ConvergenceError, evaluate_policy, policy_iteration, solve, value_iteration
from fastrl.envs import problems
from fastrl.planning import modified_policy_iteration

gauss_seidel = partial(value_iteration, gauss_seidel=True)
METHODS = [solve, policy_iteration, modified_policy_iteration, value_iteration, gauss_seidel]


def from_lines(lines):
    return MDP.from_transitions(*zip(*lines, strict=True))


def uneven_lines(seed, ending):
    """States whose rewards are up to 40 orders apart, many of them 0, and few ways upward."""
    rng, lines = np.random.default_rng(seed), []
    for state, unit in enumerate(10.0 ** rng.integers(-20, 21, rng.integers(2, 7))):
        for action in range(rng.integers(1, 4)):
            size = unit * (rng.random() < 0.6)
            for p in rng.dirichlet(np.ones(rng.integers(1, 4))):
                after = rng.integers(max(state + 1, 2))
                lines.append((state, action, after, p * (1 - ending), size * rng.normal(), False))
            lines += [(state, action, 0, ending, 0.0, True)] * (ending > 0)
    return lines


@given(seed=st.integers(0, 2**32), discount=st.sampled_from([0.3, 0.95, 0.99999, 1 - 1e-10, 1]))
def test_the_promise_in_exact_arithmetic(exact, seed, discount):
    lines = uneven_lines(seed, 0.1 if discount == 1 else 0)
    model, sizes = exact(lines), exact([(*line[:4], abs(line[4]), line[5]) for line in lines])
    truth, mdp = model.solve(discount), from_lines(lines)
    initial = np.arange(mdp.num_states) * 1e3 if seed % 2 and discount < 1 else None
    for method in METHODS[:2] if 0.95 < discount < 1 else METHODS:
        found = method(mdp, discount=discount, initial=initial)
        earned, scales = (each.evaluate(found.policy, discount) for each in (model, sizes))
        for value, best, own, scale in zip(found.values, truth, earned, scales, strict=True):
            assert max(abs(Fraction(value) - best), best - own) <= scale / 10**8 + Fraction(1e-300)
        assert exact.distance(found.values, truth) <= found.error_bound


@pytest.mark.parametrize("size", [1e-200, -1e9, 1e30, -1e250])
@pytest.mark.parametrize("kind", ["maze", "meadow", "periodic", "sticky", "deterministic"])
def test_joining_an_unreachable_state_changes_nothing(slow_arrays, kind, size):
    P, R = slow_arrays(kind, 16)
    joined = MDP(scipy.sparse.block_diag([P, np.ones((4, 1))]), np.vstack([R, [size] * 4]))
    plain = solve(MDP(P, R), discount=0.98)
    for method in METHODS:
        found = method(joined, discount=0.98)
        assert_allclose(found.values, [*plain.values, 50 * size], 2e-8)
        assert_allclose(plain.q_values[np.arange(256), found.policy[:-1]], plain.values, 2e-8)
    for policy in found.policy, np.eye(4)[found.policy]:
        assert_allclose(evaluate_policy(joined, policy, discount=0.98).values, found.values, 2e-8)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("size", [1e-100, 1e18])
def test_joining_a_bet_of_any_size_changes_no_total(method, size):
    lines = [(0, 0, 0, 0.5, -0.01, False), (0, 0, 0, 0.5, 1, True), (0, 1, 0, 1, 0.98, True)]
    lines += [(0, 2, 0, 1, -1e-3, False), (1, 0, 0, 0.3, size, True), (1, 0, 0, 0.7, -size, True)]
    solution = method(from_lines(lines), discount=1)
    assert_allclose(solution.values, [0.99, -0.4 * size], 1e-8)
    assert solution.policy[0] == 0


@pytest.mark.parametrize("method", METHODS)
def test_savings_with_strong_risk_aversion(method):
    """The poorest state is 1e20 times worse off than the richest."""
    wealth = np.geomspace(1e-5, 3, 120)
    spent = np.sqrt(wealth)[:, None] - wealth
    rewards = np.where(spent > 0, -(np.abs(spent) ** -8), -np.inf)
    values = np.zeros(120)
    for _ in range(900):
        values = (rewards + 0.95 * values).max(1)
    mdp = MDP(np.eye(120), rewards, row_of=np.tile(np.arange(120), (120, 1)))
    solution = method(mdp, discount=0.95)
    assert_allclose(solution.values, values, 1e-8)
    assert_array_equal(solution.policy, (rewards + 0.95 * values).argmax(1))


def corridor(state, action, length):
    yield 1.0, min(max(state + 2 * action - 1, 0), length - 1), 1.0 * (state == length - 1)


@pytest.fixture(scope="module")
def hallway():
    return MDP.from_function(corridor, shape=1200, num_actions=2, params=1200)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stored", [False, True])
def test_a_far_reward_is_found_down_to_underflow(hallway, method, stored):
    solution = method(hallway.materialize() if stored else hallway, discount=0.5)
    assert_allclose(solution.values, 2 * 0.5 ** np.arange(1200)[::-1], 1e-8, 1e-315)
    assert solution.policy[200:].all()


@pytest.mark.parametrize("method", [solve, policy_iteration, value_iteration])
def test_long_odds_at_discount_one(method):
    goal, purse = 900, np.arange(1, 900)
    bets = [
        (a, step, p) for a, win in enumerate([0.1, 0.25]) for step, p in [(1, win), (-1, 1 - win)]
    ]
    lines = [(s, a, s + d, p, s + d == goal, s + d in (0, goal)) for s in purse for a, d, p in bets]
    solution = method(from_lines(lines), discount=1)
    assert_allclose(solution.values[purse], 3.0 ** (purse - goal), 1e-8, 1e-305)
    assert solution.policy[300:goal].all()


@pytest.mark.parametrize("method", METHODS)
def test_a_discount_too_near_one_for_a_backup_to_prove(method):
    world = problems.four_by_three()
    near, total = method(world, discount=1 - 1e-13), solve(world, discount=1)
    assert_allclose(near.values, total.values, 1e-8)
    assert near.error_bound <= 1e-8


def test_an_explicit_tolerance_is_absolute():
    mdp = MDP(np.eye(2)[[[1], [1]]], [1e15, 1])
    assert solve(mdp, discount=0.5).values[1] == pytest.approx(2, rel=1e-8)
    assert solve(mdp, discount=0.5, tol=100).error_bound <= 100
    with pytest.raises(ConvergenceError, match="rounding floor"):
        solve(mdp, discount=0.5, tol=1e-6)


def test_values_of_one_size_take_no_more_iterations_than_one_bound_needs(random_arrays):
    P, R = random_arrays(0, 200, 4, 5)
    mdp = MDP(P, R + 5)
    for method in METHODS:
        found = method(mdp, discount=0.99)
        assert (
            found.iterations <= method(mdp, discount=0.99, tol=4e-9 * found.values.min()).iterations
        )
