import itertools
import pickle
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, strategies as st

from fastrl import MDP, ConvergenceError, evaluate_policy, policy_iteration, solve, value_iteration
from fastrl.envs import problems
from fastrl.planning import modified_policy_iteration, q_value_iteration
from fastrl.reference import planning as reference

gauss_seidel = partial(value_iteration, gauss_seidel=True)
METHODS = [solve, policy_iteration, modified_policy_iteration, value_iteration, gauss_seidel]
SLOW = ["maze", "meadow", "periodic", "sticky", "deterministic"]


@given(
    seed=st.integers(0, 2**32),
    discount=st.sampled_from([0, 0.5, 0.99, 0.99999]),
    loose=st.booleans(),
)
def test_the_bound_holds_in_exact_arithmetic(isa, exact, random_lines, seed, discount, loose):
    lines = random_lines(seed)
    mdp, truth = MDP.from_transitions(*zip(*lines, strict=True)), exact(lines).solve(discount)
    tol = 0.01 * float(max(map(abs, truth))) or None if loose else None
    for method in METHODS[:2] if discount > 0.99 else [*METHODS, q_value_iteration]:
        solution = method(mdp, discount=discount, tol=tol)
        assert exact.distance(solution.values, truth) <= solution.error_bound <= (tol or np.inf)


@pytest.mark.parametrize("form", ["dense", "eliminating", "shared"])
def test_the_bound_holds_on_long_rows(exact, random_arrays, form):
    """The small models above never reach the vector kernels, nor action elimination."""
    P, R = random_arrays(3, 17, 3, 9 if form == "eliminating" else 17, equal_lengths=True)
    P = np.round(P * 2**22) / 2**22  # Short fractions, whose sums are not quite 1.
    row_of = np.random.default_rng(0).integers(0, 8, R.shape) if form == "shared" else None
    rows = P.reshape(-1, 17)
    mdp = MDP(rows if form == "dense" else scipy.sparse.csr_array(rows), R, row_of=row_of)
    P = P if row_of is None else rows[row_of]
    lines = [(s, a, after, P[s, a, after], R[s, a], False) for s, a, after in np.argwhere(P)]
    truth = exact(lines).solve(31 / 32)
    for method, tol in itertools.product(METHODS, [1e-2, 1e-10]):
        solution = method(mdp, discount=31 / 32, tol=tol)
        assert exact.distance(solution.values, truth) <= solution.error_bound <= tol


@given(seed=st.integers(0, 2**32), discount=st.sampled_from([0.5, 0.99999]))
def test_evaluation_in_exact_arithmetic(exact, random_lines, seed, discount):
    lines = random_lines(seed)
    mdp, model = MDP.from_transitions(*zip(*lines, strict=True)), exact(lines)
    actions = mdp.allowed.argmax(1)
    found = evaluate_policy(mdp, actions, discount=discount)
    assert exact.distance(found.values, model.evaluate(actions, discount)) <= found.error_bound
    np.testing.assert_array_equal(found.policy, actions)

    chances = mdp.allowed / mdp.allowed.sum(1, keepdims=True)
    for by_action in model.pairs.values():  # Action 0 becomes the even mixture.
        by_action[0] = [
            (p / sum(o[0] for o in outcomes), *rest)
            for outcomes in by_action.values()
            for p, *rest in outcomes
        ]
    found = evaluate_policy(mdp, chances, discount=discount)
    assert exact.distance(found.values, model.evaluate(0 * actions, discount)) <= found.error_bound


@pytest.mark.parametrize("method", [solve, policy_iteration])
@pytest.mark.parametrize("kind", SLOW)
def test_models_that_mix_slowly(slow_arrays, kind, method):
    P, R = slow_arrays(kind, 24)
    solution = method(MDP(P, R), discount=0.9999)
    expected, _ = reference.policy_iteration(P, R, discount=0.9999)
    size = abs(expected).max()
    assert abs(solution.values - expected).max() <= solution.error_bound + 1e-9 * size
    assert solution.error_bound <= 1.001e-8 * size
    assert solution.iterations < 100


@pytest.mark.parametrize("kind", ["maze", "sticky"])
def test_threads_do_not_change_a_bit(set_threads, slow_arrays, kind):
    mdp, found = MDP(*slow_arrays(kind, 100)), set()
    for count in 1, 3:
        set_threads(count)
        found.add(solve(mdp, discount=0.999).values.tobytes())
    assert len(found) == 1


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("kind", SLOW)
def test_units_do_not_matter(slow_arrays, kind, unit):
    P, R = slow_arrays(kind, 12)
    plain, scaled = (solve(MDP(P, r), discount=0.999) for r in (R, R * unit))
    np.testing.assert_allclose(
        scaled.values / unit, plain.values, 0, 2e-8 * abs(plain.values).max()
    )


def test_policy_iteration_does_not_cycle_on_ties():
    world = problems.GridWorld(
        ["." * 15] * 7 + ["." * 7 + "G" + "." * 7] + ["." * 15] * 7, slip=0.2
    )
    assert policy_iteration(world, discount=0.99999).iterations < 30


def test_policy_iteration_takes_the_textbook_steps(random_arrays):
    (P, R), seen = random_arrays(1, 30, 6, 3), []
    policy_iteration(MDP(P, R), discount=0.95, callback=lambda so_far: seen.append(so_far.policy))
    policy = R.argmax(1)
    assert len(seen) > 2
    for found in seen:
        np.testing.assert_array_equal(found, policy)
        values = reference.evaluate_policy(P, R, policy, discount=0.95)
        policy = reference.q_values(P, R, values, discount=0.95).argmax(1)


def last_iterate(method, mdp, count, **options):
    with pytest.raises(ConvergenceError, match="max_iterations") as raised:
        method(mdp, discount=0.9, max_iterations=count, **options)
    return raised.value.last


def test_the_other_methods_take_the_textbook_steps(random_arrays):
    P, R = random_arrays(0, 12, 3, 4, forbidden=0.2)
    mdp, states, backup = MDP(P, R), np.arange(12), partial(reference.q_values, P, R, discount=0.9)

    values = np.zeros(12)
    for state in np.tile(states, 2):
        values[state] = backup(values)[state].max()
    np.testing.assert_allclose(last_iterate(gauss_seidel, mdp, 2).values, values)

    q = backup(backup(R.max(1)).max(1))
    last = last_iterate(q_value_iteration, mdp, 1, initial=np.where(mdp.allowed, R, 99))
    np.testing.assert_allclose(last.q_values, q)

    values = R.max(1)
    for _ in range(3):
        values = backup(values)[states, R.argmax(1)]
    last = last_iterate(modified_policy_iteration, mdp, 2, sweeps=3)
    np.testing.assert_allclose(last.values, backup(values).max(1))


@pytest.mark.parametrize("method", METHODS)
def test_warm_starts_history_and_callbacks(method):
    mdp, seen = problems.car_rental(max_cars=8), []
    cold = pickle.loads(pickle.dumps(method(mdp, discount=0.9, callback=seen.append)))
    assert [so_far.iterations for so_far in seen] == cold.history.iteration.tolist()
    assert cold.history.bound[-1] == cold.error_bound
    assert (np.diff(cold.history.seconds) >= 0).all()
    for so_far in seen:
        assert abs(so_far.values - cold.values).max() <= so_far.error_bound + cold.error_bound
    assert method(mdp, discount=0.9, initial=cold.values, tol=1e-3).iterations == 1


def test_two_states_that_swap():
    lines = [(s, 0, 1 - s, p, -10, p < 0.5) for s in (0, 1) for p in (0.9, 0.1)]
    mdp = MDP.from_transitions(*zip(*lines, strict=True))
    np.testing.assert_allclose(evaluate_policy(mdp, [0, 0], discount=1).values, -100)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("way_back", [False, True])
def test_states_that_count_time_take_one_sweep(order, way_back):
    """A single way back, which a sample of the rows misses, must not change the answer."""
    rng, states = np.random.default_rng(0), 3000
    after = (np.arange(states).repeat(3) + rng.integers(1, 400, 3 * states)).clip(max=states - 1)
    R = rng.random((states, 3))
    after[-3:], R[-1] = 0 if way_back else states - 1, 0
    P = scipy.sparse.csr_array((np.ones(3 * states), after, np.arange(3 * states + 1)))
    mdp = MDP(P[::order, ::order], R[::order, ::order])
    solution, best = solve(mdp, discount=0.99), policy_iteration(mdp, discount=0.99)
    np.testing.assert_allclose(solution.values, best.values, 2e-8)
    assert solution.method.startswith("gauss_seidel")
    assert way_back or solution.iterations == 2


def test_a_long_corridor():
    states, discount = 20_000, 0.99999
    after = (np.arange(states)[:, None] + [-1, 1]).clip(0, states - 1).ravel()
    P = scipy.sparse.csr_array((np.ones(2 * states), after, np.arange(2 * states + 1)))
    solution = solve(MDP(P, np.arange(states) == states - 1), discount=discount)
    truth = Fraction(discount) ** (states - 1) / (1 - Fraction(discount))
    assert abs(solution.values[0] - float(truth)) <= solution.error_bound
    assert solution.iterations < 10


@pytest.mark.parametrize("method", [solve, policy_iteration])
def test_a_hopeless_tolerance_is_refused_quickly(slow_arrays, method):
    with pytest.raises(ConvergenceError, match="rounding floor") as raised:
        method(MDP(*slow_arrays("periodic", 10)), discount=0.99999, tol=1e-13)
    assert raised.value.last.iterations < 50


@pytest.mark.parametrize("method", [value_iteration, gauss_seidel])
def test_an_iteration_that_would_never_end_is_refused_unless_given_a_limit(method):
    mdp, discount = MDP(np.eye(2), [0, 1]), 1 - 1e-12
    with pytest.raises(ConvergenceError, match="billions more"):
        method(mdp, discount=discount)
    with pytest.raises(ConvergenceError, match="max_iterations=200000"):
        method(mdp, discount=discount, max_iterations=200_000)
    solution = solve(mdp, discount=discount)
    assert abs(solution.values[1] - 1 / (1 - discount)) <= solution.error_bound


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match="unexpected keyword argument 'epsilon'"):
        solve(problems.forest(), discount=0.9, epsilon=0.1)


@pytest.mark.parametrize("discount", [0.9, 1])
@pytest.mark.parametrize("method", [*METHODS[1:], q_value_iteration])
def test_a_named_method_says_that_it_produced_the_values(method, discount):
    name, seen = getattr(method, "__name__", "gauss_seidel"), []
    solution = method(problems.four_by_three(), discount=discount, callback=seen.append)
    assert {so_far.method for so_far in [*seen, solution]} == {name}


def test_solve_says_what_it_chose(slow_arrays):
    def chosen(mdp, discount):
        return solve(mdp, discount=discount).method.split("+")

    maze, quick = MDP(*slow_arrays("maze", 24)), problems.random_mdp(50, 3, seed=0)
    assert chosen(quick, 0.9) == ["modified_policy_iteration"]
    assert chosen(maze, 0.9999)[:2] == ["modified_policy_iteration", "ordered_sweeps"]
    assert "inexact_policy_iteration" in chosen(MDP(*slow_arrays("periodic", 24)), 0.9999)
    assert chosen(maze, 1) == ["ordered_sweeps", "policy_iteration"]
    assert evaluate_policy(quick, [0] * 50, discount=0.9).method == "iterative_evaluation"


def test_a_hand_over_near_discount_one_is_named():
    solution = value_iteration(problems.four_by_three(), discount=1 - 1e-13)
    assert solution.method == "value_iteration+policy_iteration"
