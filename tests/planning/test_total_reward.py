import itertools
from fractions import Fraction
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from hypothesis import given, settings, strategies as st

from fastrl import MDP, ConvergenceError, evaluate_policy, policy_iteration, solve, value_iteration
from fastrl.envs import problems
from fastrl.planning import bellman, markov_chain, modified_policy_iteration

METHODS = [solve, policy_iteration, value_iteration, modified_policy_iteration]


def from_lines(lines, **options):
    return MDP.from_transitions(*zip(*lines, strict=True), **options)


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32))
def test_the_bound_and_the_policy_in_exact_arithmetic(exact, random_lines, seed):
    rng = np.random.default_rng(seed)
    # With an irrational factor, no loop's whole rewards cancel, which would leave no total.
    signs = rng.choice([0, -1, 2**0.5], (5, 4), p=[0.45, 0.45, 0.1])
    lines = [
        (s, a, after, p, r * rng.choice([-1, 1]), True)
        if rng.random() < 0.15
        else (s, a, after, p, abs(r) * signs[s, a], False)
        for s, a, after, p, r, _ in random_lines(seed)
    ]
    model, unit = exact(lines), max(abs(line[4]) for line in lines)
    truth = model.solve(exact.ONE)
    infinite = [s for s in model.states if abs(truth[s]) > 1e30 * unit]
    if infinite:
        named = "|".join(map(str, infinite))
        with pytest.raises(ValueError, match=f"state ({named}) is infinite|both signs"):
            solve(from_lines(lines), discount=1)
        return
    for method in solve, policy_iteration:
        solution = method(from_lines(lines), discount=1)
        for values in truth, model.evaluate(solution.policy, exact.ONE):
            assert exact.distance(solution.values, values) <= solution.error_bound + 1e-30 * unit


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("FrozenLake-v1", 14 / 17),
        ("FrozenLake8x8-v1", 1),
        ("CliffWalking", -13),
        ("Taxi", 7.93),
    ],
)
def test_gymnasium_start_values_are_attained(method, name, expected):
    mdp = MDP.from_gymnasium(gymnasium.make(name))
    solution = method(mdp, discount=1, tol=1e-9)
    for values in solution.values, evaluate_policy(mdp, solution.policy, discount=1).values:
        assert mdp.start @ values == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("lake", [(24, 0.8, 0), (24, 0.9, 0), (24, 0.95, 0), (48, 0.95, 2)])
def test_large_lakes(lake):
    env = gymnasium.make("FrozenLake-v1", desc=generate_random_map(*lake))
    mdp = MDP.from_gymnasium(env)
    solution = solve(mdp, discount=1)
    assert solution.error_bound <= 1e-8
    attained = evaluate_policy(mdp, solution.policy, discount=1).values
    np.testing.assert_allclose(attained, solution.values, 0, 2e-8)
    assert (solution.values >= solve(mdp, discount=1 - 1e-7).values - 1e-6).all()


@pytest.mark.parametrize("method", METHODS)
def test_textbook_answers(method):
    values = method(problems.four_by_three(), discount=1).values.round(3)
    expected = [0.812, 0.868, 0.918, 1, 0.762, 0, 0.660, -1, 0.705, 0.655, 0.611, 0.388]
    assert values.tolist() == expected
    values = method(problems.gambler(), discount=1).values
    np.testing.assert_allclose(values[[25, 50, 75]], [0.16, 0.4, 0.64], 0, 1e-8)


def test_a_model_counted_from_four_episodes():
    A, B, C, D, E = range(5)
    lines = [(B, C, 1, -1, 0), (E, C, 1, -1, 0), (C, D, 0.75, -1, 0), (C, A, 0.25, -1, 0)]
    lines += [(D, D, 1, 10, 1), (A, A, 1, -10, 1)]
    mdp = from_lines([(state, 0, *rest) for state, *rest in lines])
    assert evaluate_policy(mdp, [0] * 5, discount=1).values.tolist() == [-10, 3, 4, 10, 3]


def haddad_monmege(n, odds=(0.7,), copies=1):
    """Only the action in the middle matters, and it comes up 2**n times before the end."""
    lines = [
        (n, a, n + side, p, 0) for a, q in enumerate(odds) for side, p in [(-1, q), (1, 1 - q)]
    ]
    for state, action in itertools.product({*range(1, 2 * n)} - {n}, range(copies)):
        outward = state + (1 if state > n else -1)
        lines += [(state, action, outward, 0.5, outward == 0), (state, action, n, 0.5, 0)]
    return from_lines(lines, terminal=[0, 2 * n])


@pytest.mark.parametrize("method", [solve, policy_iteration])
@pytest.mark.parametrize(("n", "copies"), [(20, 1), (40, 1), (50, 1), (60, 2), (500, 1)])
def test_haddad_and_monmege(method, n, copies):
    solution = method(haddad_monmege(n, copies=copies), discount=1)
    assert abs(solution.values[n] - 0.7) <= solution.error_bound + 2e-16 <= 1e-8


@pytest.mark.parametrize("n", [30, 80, 300])
def test_a_choice_whose_effect_is_far_under_rounding(n):
    solution = solve(haddad_monmege(n, (0.7, 0.8, 0.75)), discount=1)
    assert (solution.policy[n], solution.values[n]) == (1, pytest.approx(0.8, rel=1e-8))


def spare_parts(spares, per_step, on_failure):
    """A state counts the broken parts, until all are. An action is a pace of repair."""
    lines = []
    for broken, (action, repair) in itertools.product(range(spares), enumerate([0.1, 0.5, 0.3])):
        fails = broken + 1 == spares
        lines += [(broken, action, broken + 1, 1e-6, per_step + on_failure * fails, fails)]
        lines += [(broken, action, max(broken - 1, 0), repair, per_step, False)]
        lines += [(broken, action, broken, 1 - repair - 1e-6, per_step, False)]
    return lines


@pytest.mark.parametrize("spares", [3, 6])
@pytest.mark.parametrize("rewards", [(1, 0), (0, 1), (0, -1)], ids=["life", "doom", "loss"])
def test_a_machine_that_hardly_ever_fails(exact, spares, rewards):
    lines = spare_parts(spares, *rewards)
    solution = solve(from_lines([*lines, (spares + 1, 0, 0, 1, 1e9, True)]), discount=1)
    truth = exact([(s, a, after % spares, *rest) for s, a, after, *rest in lines]).solve(1)
    np.testing.assert_allclose(solution.values[:spares], np.float64(truth), 1e-8)


def test_a_choice_that_float64_cannot_settle_raises():
    """Circling for 1e30 steps ties with stopping, and a dear prize rules out any ceiling."""
    lines = [(0, 0, 1, 1, 0, False), (1, 0, 0, 1, 0, False), (1, 0, 0, 1e-30, 1 / 3, True)]
    lines += [(0, 1, 0, 1, 1 / 3, True), (1, 1, 2, 1, -9, False), (2, 0, 0, 1, 5, True)]
    with pytest.raises(ConvergenceError, match="cannot tell which action is better"):
        solve(from_lines(lines), discount=1)


def expected_steps(mdp, policy):
    return evaluate_policy(mdp.with_rewards(1.0 * mdp.allowed), policy, discount=1).values


@pytest.mark.parametrize("method", METHODS)
def test_the_lake_is_crossed_within_its_time_limit(method):
    lake = MDP.from_gymnasium(gymnasium.make("FrozenLake8x8-v1"))
    chain, success = markov_chain(lake, method(lake, discount=1).policy), np.zeros(64)
    for _ in range(lake.time_limit):
        success = chain.rewards + chain.transitions @ success
    assert success[0] == pytest.approx(0.886, abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_no_optimal_policy_arrives_sooner(seed):
    """Only the last two states end, so at least the ways into the better one all tie."""
    rng, states = np.random.default_rng(seed), 6
    P = np.eye(states)[rng.integers(0, states, (states, 3, 2))].mean(2)
    P[:, 0] = np.eye(states)[np.minimum(np.arange(states) + 1, states - 1)]
    mdp = MDP(P, P[..., -1] * (np.arange(states) < 4)[:, None], terminal=[4, 5])
    solution, least = solve(mdp, discount=1), np.full(4, np.inf)
    for actions in itertools.product(range(3), repeat=4):
        going_on = np.eye(4) - P[np.arange(4), actions, :4]
        if abs(np.linalg.det(going_on)) > 1e-9:
            worth = np.linalg.solve(going_on, mdp.rewards[np.arange(4), actions])
            if np.allclose(worth, solution.values[:4]):
                least = np.minimum(least, np.linalg.solve(going_on, np.ones(4)))
    np.testing.assert_allclose(expected_steps(mdp, solution.policy)[:4], least)


def test_a_goal_that_only_absorbs_is_also_reached_soonest():
    slow, quick, goal = [0.99, 0.01], [0.1, 0.9], [0, 1]
    mdp = MDP([[slow, quick, [1, 0]], [goal] * 3], [[0.01, 0.9, 0], [0, 0, 0]])
    assert solve(mdp, discount=1).policy[0] == 1


def test_value_iteration_gives_up_on_a_chain_that_would_take_it_years():
    with pytest.raises(ConvergenceError, match="billions more") as raised:
        value_iteration(haddad_monmege(40), discount=1)
    assert raised.value.last.iterations < 10**6


def test_a_row_that_ends_in_very_many_ways(exact):
    ways = 2**15 - 3
    mdp = MDP.from_transitions(
        [0] * (ways + 1), 0, 0, [0.5 / ways] * ways + [0.5], 1, [1] * ways + [0]
    )
    solution = solve(mdp, discount=1, tol=1e-11)
    truth = 1 + Fraction(0.5) / (ways * Fraction(0.5 / ways))
    assert exact.distance(solution.values, [truth]) <= solution.error_bound


def test_a_large_maze(slow_arrays):
    mdp = MDP(*slow_arrays("maze", 60))
    solution, nearly = solve(mdp, discount=1), solve(mdp, discount=1 - 1e-9, tol=1e-2)
    np.testing.assert_allclose(solution.values, nearly.values, 0, 2e-2)
    assert solution.error_bound <= 1e-8
    assert solution.iterations < 6


LOOP = [(0, 0, 1, 1, 1.0, False), (1, 1, 1, 1, 0.0, True)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*LOOP, (1, 0, 0, 1, 0.0, False)], r"state 0 is infinite, \+inf"),
        ([*LOOP, (2, 0, 2, 1, -1e-300, False)], "state 2 is infinite, -inf"),
        ([*LOOP, (1, 0, 0, 1, -0.5, False)], "state 0 is on a loop with rewards of both signs"),
        ([*LOOP, (1, 0, 0, 1, -1.0, False)], "both signs"),
    ],
)
@pytest.mark.parametrize("method", [solve, value_iteration])
def test_values_that_do_not_exist(method, lines, message):
    with pytest.raises(ValueError, match=message):
        method(from_lines(lines), discount=1)


def test_a_loop_of_both_signs_that_loses_is_solved():
    assert solve(from_lines([*LOOP, (1, 0, 0, 1, -2.0, False)]), discount=1).values.tolist() == [
        1,
        0,
    ]


def test_value_iteration_does_not_return_a_false_fixed_point():
    mdp = from_lines([(0, 0, 0, 1, 0.0, False), (0, 1, 1, 1, 1.0, False), (1, 0, 1, 1, -2.0, True)])
    assert solve(mdp, discount=1).values.tolist() == [0, -2]
    with pytest.raises(ConvergenceError, match="no policy attains"):
        value_iteration(mdp, discount=1)


def test_value_iteration_returns_its_own_iterate():
    world, seen = problems.four_by_three(), []
    solution, values = value_iteration(world, discount=1, callback=seen.append), np.zeros(12)
    assert [so_far.iterations for so_far in seen] == solution.history.iteration.tolist()
    for so_far in seen:
        values = bellman(world, values, discount=1)
        np.testing.assert_array_equal(so_far.values, values)
    np.testing.assert_array_equal(solution.values, values)
    np.testing.assert_array_equal(value_iteration(world, discount=1).values, values)
    assert solution.history.bound[-1] == solution.error_bound <= 1e-8
    assert (np.diff(solution.history.seconds) >= 0).all()


@pytest.mark.parametrize("longest", [3, 20], ids=["short rows", "eliminating"])
@pytest.mark.parametrize("method", [*METHODS[2:], partial(value_iteration, gauss_seidel=True)])
def test_the_bound_of_a_sweep_holds(random_arrays, method, longest):
    P, R = random_arrays(0, 40, 5, longest, forbidden=0.2, equal_lengths=True)
    mdp = MDP(0.9 * P + 0.1 * np.eye(40)[0], R, terminal=[0])
    best = solve(mdp, discount=1)
    with pytest.raises(ConvergenceError, match="max_iterations=2") as raised:
        method(mdp, discount=1, max_iterations=2)
    for found in raised.value.last, method(mdp, discount=1, tol=1e-3), method(mdp, discount=1):
        assert abs(found.values - best.values).max() <= found.error_bound + best.error_bound < 99


def test_options():
    world, seen = problems.four_by_three(), []
    solution = policy_iteration(world, discount=1, callback=seen.append)
    assert len(seen) == len(solution.history) == solution.iterations > 2
    assert policy_iteration(world, discount=1, initial=solution.values).iterations == 2
    with pytest.raises(ConvergenceError, match="max_iterations=1"):
        policy_iteration(world, discount=1, max_iterations=1)
    for method in METHODS:
        with pytest.raises(ConvergenceError, match="rounding floor"):
            method(world, discount=1, tol=1e-20)


def test_a_loop_whose_rewards_cancel_is_refused_even_beside_a_free_one():
    lines = [
        (0, 0, 2, 1, 1),
        (1, 0, 1, 1, 0),
        (1, 1, 2, 1, 0),
        (2, 0, 1, 0.7, 0),
        (2, 0, 0, 0.3, -1),
    ]
    with pytest.raises(ValueError, match="state 0 is on a loop with rewards of both signs"):
        solve(from_lines(lines), discount=1)
