"""The rules besides Q-learning's, with which they share their checks."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl import jit, reference

RATES = {"learning_rate": 0.25, "discount": 0.9}
RULES = ["sarsa_update", "expected_sarsa_update", "double_q_update", "td_update"]


def problem(rule, count, dtype=np.float64):
    """The tables, the columns and the keywords for a call."""
    rng = np.random.default_rng(0)
    state, action, next_state, next_action = rng.integers(5, size=(4, count))
    reward, terminated = rng.normal(size=count), rng.random(count) < 0.2
    q, other = rng.normal(size=(2, 5, 6)).astype(dtype)
    q[:, 5] = -np.inf
    columns = [state, action, reward, next_state, terminated]
    return {
        "sarsa_update": ([q], [*columns[:4], next_action, terminated], RATES),
        "expected_sarsa_update": ([q], columns, {"epsilon": 0.3} | RATES),
        "double_q_update": ([q, other], columns, RATES),
        "td_update": ([q[:, 0].copy()], [state, *columns[2:]], RATES),
    }[rule]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("count", [1, 100, 7000])
def test_a_batch_equals_the_reference_and_single_updates(rule, dtype, count):
    (ours, columns, options), (single, *_), (theirs, *_) = (
        problem(rule, count, dtype) for _ in range(3)
    )
    update, tolerance = getattr(fastrl, rule), 100 * np.finfo(dtype).eps
    errors = update(*ours, *columns, **options, out=np.empty(count))
    assert_allclose(errors, getattr(reference, rule)(*theirs, *columns, **options), atol=tolerance)
    assert_allclose(ours[0], theirs[0], atol=tolerance)
    assert [update(*single, *step, **options) for step in zip(*columns, strict=True)] == [*errors]
    assert_array_equal(ours[0], single[0])


@pytest.mark.parametrize("rule", RULES)
def test_the_numba_form_has_the_same_bits_and_checks(rule):
    (ours, columns, options), (theirs, *_) = problem(rule, 100), problem(rule, 100)
    inlined = getattr(jit, rule)
    update = numba.njit(lambda *arguments: inlined(*arguments))
    steps = list(zip(*columns, strict=True))
    errors = getattr(fastrl, rule)(*theirs, *columns, **options, out=np.empty(100))
    assert [update(*ours, *step, *options.values()) for step in steps] == [*errors]
    with pytest.raises(IndexError, match="next_"):
        update(*ours, *steps[0][:-2], 6, steps[0][-1], *options.values())
    assert_array_equal(ours[0], theirs[0])


@pytest.mark.parametrize("rule", RULES)
def test_a_bad_transition_undoes_the_batch(rule):
    tables, columns, options = problem(rule, 100)
    before, columns[-2][70] = tables[0].copy(), -1
    with pytest.raises(IndexError, match=r"next_\w+: -1 at index 70 is out of range"):
        getattr(fastrl, rule)(*tables, *columns, **options)
    assert_array_equal(tables[0], before)


@pytest.mark.parametrize(("row", "first"), [([1, 1, 1], 0), ([0, 1, 1], 1), ([1, 0, 1], 0)])
def test_double_q_learning_asks_about_the_first_best_action(row, first):
    q, other = np.array([[0.0, 0, 0], row]), np.array([[0.0, 0, 0], [10, 20, 30]])
    assert fastrl.double_q_update(q, other, 0, 0, 0.0, 1, False, **RATES) == 0.9 * other[1, first]


def test_each_rule_checks_its_own_argument():
    q, step = np.array([[0, -np.inf]]), (0, 0, 1.0, 0)
    with pytest.raises(ValueError, match="not finite"):
        fastrl.sarsa_update(q, *step, 1, False, **RATES)
    with pytest.raises(ValueError, match="epsilon: must be from 0 to 1"):
        fastrl.expected_sarsa_update(q, *step, False, epsilon=2, **RATES)
    with pytest.raises(ValueError, match=r"other: must have shape \(1, 2\)"):
        fastrl.double_q_update(q, [[0, 0, 0]], *step, False, **RATES)
    with pytest.raises(TypeError, match="values: is written in place"):
        fastrl.td_update([0.0], 0, 1.0, 0, False, **RATES)
    assert fastrl.double_q_update(q, [[10, 20]], *step, False, **RATES) == 10
