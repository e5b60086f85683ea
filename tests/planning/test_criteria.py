"""The finite horizon and the average reward."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from fastrl import MDP, ConvergenceError, solve
from fastrl.envs import problems
from fastrl.planning import average_reward, finite_horizon
from fastrl.reference import planning as reference


@given(seed=st.integers(0, 2**32), discount=st.sampled_from([0.9, 1]))
def test_a_horizon_in_exact_arithmetic(exact, random_lines, seed, discount):
    lines = random_lines(seed)
    model, mdp = exact(lines), MDP.from_transitions(*zip(*lines, strict=True))
    values = [Fraction(state) for state in model.states]
    plan = finite_horizon(mdp, horizon=5, discount=discount, final_values=model.states)
    for found in plan.values[::-1]:
        assert exact.distance(found, values) <= plan.error_bound
        values = [
            max(np.dot(model.row(s, a, discount), [*values, 1]) for a in model.pairs[s])
            for s in model.states
        ]


def test_the_bound_covers_late_steps_whose_error_the_discount_wipes_out():
    final, discount = 1e12 / 3, 0.1
    plan = finite_horizon(MDP([[[1]]], [1]), horizon=40, discount=discount, final_values=[final])
    error = abs(Fraction(plan.values[-2, 0]) - 1 - Fraction(discount) * Fraction(final))
    assert 1e-8 < error <= plan.error_bound


@pytest.mark.parametrize("horizon", [1, 6, 205])
def test_a_horizon_matches_reference(random_arrays, capsys, horizon):
    P, R = random_arrays(0, 20, 5, 4, forbidden=0.3)
    values, policy = reference.finite_horizon(P, R, horizon=horizon, discount=0.9)
    plan = finite_horizon(MDP(P, R), horizon=horizon, discount=0.9)
    np.testing.assert_allclose(plan.values, values, 0, 1e-12)
    np.testing.assert_array_equal(plan.policy, policy)
    first = finite_horizon(
        MDP(P, R), horizon=horizon, discount=0.9, every_step=False, progress=True
    )
    np.testing.assert_array_equal(first.values, plan.values[:1])
    np.testing.assert_array_equal(first.policy, plan.policy[:1])
    assert "steps" in capsys.readouterr().err


@pytest.mark.parametrize("every_step", [True, False])
def test_a_model_for_each_step(random_arrays, every_step):
    arrays = [random_arrays(step, 9, 2 + step % 3, 4, forbidden=0.3) for step in range(7)]
    models, values = [MDP(*pair) for pair in arrays], np.arange(9.0)
    options = {"discount": 0.9, "final_values": values, "every_step": every_step}
    plans = (
        finite_horizon(models, **options),
        finite_horizon(models.__getitem__, horizon=7, **options),
    )
    for step in reversed(range(7)):
        q = reference.q_values(*arrays[step], values, discount=0.9)
        values = q.max(1)
        for plan in plans if every_step or step == 0 else ():
            np.testing.assert_allclose(plan.values[step], values, 0, 2 * plan.error_bound)
            np.testing.assert_array_equal(plan.policy[step], q.argmax(1))


def test_steps_are_matched_by_their_names():
    young = [("poor", "work", "rich", 1, 1), ("rich", "work", "rich", 1, 2)]
    old = [("rich", "retire", "poor", 1, 9), ("poor", "work", "poor", 1, 1)]
    young, old = (MDP.from_transitions(*zip(*lines, strict=True)) for lines in (young, old))
    frame = finite_horizon([young, old], discount=1).to_frame()
    assert frame.value.tolist() == [10, 11, 1, 9]
    assert frame.action.tolist() == ["work", "work", "work", "retire"]
    with pytest.raises(ValueError, match="the states of step 0") as refused:
        finite_horizon([young, problems.forest()], discount=1)
    assert "step 1" in refused.value.__notes__[0]


def test_an_endless_horizon_is_refused_or_can_be_stopped(interrupt):
    with pytest.raises(ValueError, match=r"horizon: .* needs"):
        finite_horizon(problems.forest(), horizon=10**15, discount=1)
    interrupt(
        lambda: finite_horizon(problems.forest(), horizon=10**15, discount=1, every_step=False)
    )


@settings(max_examples=100)
@given(seed=st.integers(0, 2**32))
def test_the_gain_in_exact_arithmetic(exact, random_lines, seed):
    lines = [(*line[:5], False) for line in random_lines(seed)]
    model, mdp = exact(lines), MDP.from_transitions(*zip(*lines, strict=True))
    gains = [value * (1 - exact.ONE) for value in model.solve(exact.ONE)]
    solution = average_reward(mdp)
    earned = [value * (1 - exact.ONE) for value in model.evaluate(solution.policy, exact.ONE)]
    for expected in gains, earned:
        assert exact.distance(solution.gains, expected) <= solution.error_bound + 1e-40


@settings(max_examples=30, deadline=None)
@given(seed=st.integers(0, 2**32))
def test_several_recurrent_classes_match_the_linear_program(random_arrays, seed):
    P, R = random_arrays(seed, 24, 3, 3, forbidden=0.3)
    state = np.arange(24)
    P = P * (state // 4 >= state[:, None] // 4)[:, None] + 0.1 * np.eye(24)[state ^ 1, None]
    P, R = P / P.sum(2, keepdims=True), R.round(seed % 2 * 9)
    best = average_reward(MDP(P, R))
    np.testing.assert_allclose(best.gains, reference.gains(P, R), 0, 1e-7)
    assert best.gain == pytest.approx(best.gains.mean())
    keeps_gain = P @ best.gains >= best.gains[:, None] - 1e-9
    backed_up = np.where(keeps_gain, R + P @ best.bias, -np.inf).max(1)
    np.testing.assert_allclose(best.gains + best.bias, backed_up, 0, 1e-6)


@pytest.mark.parametrize("absorbed", [0, -10])
def test_a_rough_grid_with_a_goal_or_a_trap(slow_arrays, absorbed):
    """Some policies here take over 1e100 steps to get from one smooth patch to another."""
    P, R = slow_arrays("maze", 45)
    end, rough = R[:, 0] == 0, np.random.default_rng(1).random((len(R), 1)) < 0.2
    R = np.where(end[:, None], absorbed, -1 - 9 * rough) + 0 * R
    best = average_reward(MDP(P, R))
    assert best.gains[end] == absorbed
    np.testing.assert_allclose(best.gains[~end], max(absorbed, -1), 0, 1e-6)
    assert best.iterations < 1500
    totals = solve(MDP(P, R + 2), discount=1, allow_infinite=True).values
    assert (totals[~end] == np.inf).all()


def test_a_slow_leak_to_a_worse_class_is_not_taken_for_a_tie():
    lines = [(0, 0, 0, 1, 0), (1, 0, 1, 1, 1), (2, 0, 1, 1, -100)]
    lines += [(2, 1, 2, 1 - 2e-12, 1), (2, 1, 0, 1e-12, 1), (2, 1, 1, 1e-12, 1)]
    best = average_of(lines)
    assert (best.gains.tolist(), best.policy[2]) == ([0, 1, 1], 0)


def test_the_gain_of_the_forest():
    solution = average_reward(problems.forest(), tol=1e-12)
    assert solution.gain == pytest.approx(3.24, abs=1e-12)
    assert solution.policy.tolist() == [0, 0, 0]


@pytest.mark.parametrize("kind", ["maze", "periodic", "deterministic"])
def test_the_gain_matches_reference(slow_arrays, kind):
    P, R = slow_arrays(kind, 8)
    (gain, bias), solution = reference.average_reward(P, R, tol=1e-11), average_reward(MDP(P, R))
    assert abs(solution.gain - gain) <= solution.error_bound + 1e-11 <= 1e-7
    np.testing.assert_allclose(solution.bias, bias, 0, 1e-5)


def test_the_gain_of_a_dense_model_matches_reference():
    rng = np.random.default_rng(0)
    P, R = rng.dirichlet(np.ones(50), (50, 3)), rng.random((50, 3))
    gain, _ = reference.average_reward(P, R, tol=1e-13)
    solution = average_reward(MDP((1 + 1e-6) * P, R), tol=1e-12)
    assert abs(solution.gain - gain) <= solution.error_bound + 1e-13


def test_gains_that_are_refused():
    with pytest.raises(ValueError, match="state 2, action 0 may terminate"):
        average_reward(MDP(np.full((3, 1, 3), [0.5, 0.5, 0]), [1, 2, 3], terminal=[2]))
    with pytest.raises(ConvergenceError, match="rounding"):
        average_reward(problems.forest(), tol=1e-20)


def queue(length, overflow=0.0):
    """Customers wait at a cost, and faster service costs more."""
    state, lines = np.arange(length), []
    for action, service in enumerate([0.35, 0.5, 0.6]):
        reward = -state - 5 * action**2 - overflow * (state == length - 1)
        for step, p in (1, 0.3), (-1, service), (0, 0.7 - service):
            lines += np.broadcast(state, action, (state + step).clip(0, length - 1), p, reward)
    return lines


def average_of(lines):
    return average_reward(MDP.from_transitions(*zip(*lines, strict=True)))


@pytest.mark.parametrize("size", [-1e12, 1e20, -1e100])
def test_a_huge_state_that_is_never_entered_changes_nothing(size):
    plain, joined = average_of(queue(30)), average_of([*queue(30), (30, 0, 3, 1, size)])
    assert joined.gain == pytest.approx(plain.gain, rel=1e-8)
    np.testing.assert_array_equal(joined.policy[:30], plain.policy)
    np.testing.assert_allclose(joined.bias, [*plain.bias, size], 1e-7)


def test_a_rare_and_ruinous_state_has_its_due_weight(exact):
    lines = queue(25, overflow=1e9)
    solution = average_of(lines)
    gain = exact([(*line, False) for line in lines]).solve(exact.ONE)[0] * (1 - exact.ONE)
    assert abs(Fraction(solution.gain) - gain) <= solution.error_bound <= 1e-8 * -gain


@pytest.mark.parametrize(
    ("up", "gain"),
    [(np.repeat([0.4, 0.6], 150), 0.5), (np.full(300, 0.2), 0.25**150)],
    ids=["two wells", "a rare event"],
)
def test_the_share_of_time_in_the_upper_half_of_a_walk(up, gain):
    steps = [(1, up), (-1, 1 - up)]
    lines = [(s, 0, np.clip(s + d, 0, 299), p[s], s >= 150) for s in range(300) for d, p in steps]
    solution = average_of(lines)
    assert abs(solution.gain - gain) <= solution.error_bound <= 1e-8 * gain


def test_a_gain_of_zero_is_exact_and_each_state_heads_for_the_nearer_goal():
    lines = [(s, 1 + d, np.clip(s + d, 0, 8), 1, -1) for s in range(9) for d in (-1, 1)]
    solution = average_of([*lines, (0, 1, 0, 1, 0), (8, 1, 8, 1, 0)])
    assert solution.gain == 0
    np.testing.assert_allclose(solution.bias, [0, -1, -2, -3, -4, -3, -2, -1, 0], 0, 1e-12)


def test_gains_that_differ_are_told_apart_beside_a_huge_state():
    best = average_of([(0, 0, 0, 1, 1.0), (1, 0, 1, 1, 1.001), (2, 0, 0, 1, -1e18)])
    np.testing.assert_allclose(best.gains, [1, 1.001, 1], 1e-8)
