"""Infinite totals at discount 1."""

import numpy as np
import pytest
from hypothesis import given, reject, settings, strategies as st

import fastrl
from fastrl import MDP


def solved(lines):
    mdp = MDP.from_transitions(*zip(*lines, strict=True))
    return fastrl.solve(mdp, discount=1, allow_infinite=True)


@settings(max_examples=100, deadline=None)
@given(seed=st.integers(0, 2**32))
def test_each_total_in_exact_arithmetic(exact, random_lines, seed):
    lines = random_lines(seed)
    try:
        solution = solved(lines)
    except ValueError as error:
        rewards = [line[4] for line in lines]
        if "undefined" in str(error) and min(rewards) < 0 < max(rewards):
            reject()
        raise
    model = exact(lines)
    for values in model.solve(exact.ONE), model.evaluate(solution.policy, exact.ONE):
        totals = [np.inf * np.sign(float(x)) if abs(x) > 1e30 else float(x) for x in values]
        np.testing.assert_allclose(solution.values, totals, 1e-15, solution.error_bound + 1e-25)


def test_only_the_states_that_must_risk_a_dead_end_are_lost():
    lines = [("pit", "wait", "pit", 1, -1, False), ("road", "drive", "home", 1, -5, True)]
    for state in "road", "ledge":
        lines += [(state, "jump", "home", 0.99, 0, True), (state, "jump", "pit", 0.01, 0, False)]
    solution = solved(lines)
    assert solution.to_frame().value.to_dict() == {
        "pit": -np.inf, "road": -5, "ledge": -np.inf, "home": 0,
    }  # fmt: skip
    assert solution.q_values[1].tolist() == [-np.inf, -5, -np.inf]
    reckless = {"pit": "wait", "road": "jump", "ledge": "jump"}
    followed = fastrl.evaluate_policy(solution.mdp, reckless, discount=1, allow_infinite=True)
    assert followed.values.tolist() == [-np.inf] * 3 + [0]


@pytest.mark.parametrize(("toll", "value"), [(-1, np.inf), (-4, 2)])
def test_a_loop_with_both_signs_goes_by_its_mean(toll, value):
    solution = solved([(0, 0, 0, 1, 2, True), (0, 1, 1, 1, 3, False), (1, 0, 0, 1, toll, False)])
    assert (solution.values[0], solution.policy[0]) == (value, toll == -1)


def test_a_gamble_between_infinities_is_refused():
    with pytest.raises(ValueError, match="state 0 is undefined"):
        solved([(0, 0, 1, 0.5, 0), (0, 0, 2, 0.5, 0), (1, 0, 1, 1, 1), (2, 0, 2, 1, -1)])


def test_risk_spreads_along_a_long_walk():
    state = np.arange(1, 100_000)
    steps = [np.c_[state, state + d, 0.5 + 0 * state] for d in (-1, 1)]
    here, there, p = np.vstack([[0, 0, 1], *steps]).T
    mdp = MDP.from_transitions(here, 0, there, p, -1, there == 100_000)
    assert np.isinf(fastrl.solve(mdp, discount=1, allow_infinite=True).values).sum() == 100_000
