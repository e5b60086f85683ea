"""The estimators against their references, against sums by hand, and against each other."""

import inspect

import numpy as np
import pytest
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastrl import updates
from fastrl.reference import returns as reference

ESTIMATORS = ["discounted_returns", "n_step_returns", "lambda_returns", "gae", "vtrace"]
ALL = [*ESTIMATORS, "dqn_targets", "double_dqn_targets"]


def rollout(shape, end_rate=0.1, actions=3, seed=0):
    """Every estimator's arguments. What follows a termination is NaN, as it must not be used."""
    rng = np.random.default_rng(seed)
    terminated, truncated = rng.random((2, *shape)) < end_rate
    rewards, values, next_values = rng.normal(size=(3, *shape))
    next_q, next_q_online = rng.integers(-9, 9, (2, *shape, actions)) / 4
    for after in next_values, next_q, next_q_online:
        after[terminated] = np.nan
    return {
        "rewards": rewards,
        "values": values,
        "next_values": next_values,
        "ratios": rng.exponential(size=shape),
        "next_q": next_q,
        "next_q_online": next_q_online,
        "terminated": terminated,
        "truncated": truncated,
        "discount": 0.9,
        "trace_decay": 0.8,
        "n_step": 3,
        "max_ratio": 1.5,
        "max_trace_ratio": 0.7,
    }


def call(name, arguments, module=updates, **changes):
    function, arguments = getattr(module, name), arguments | changes
    return np.asarray(function(**{k: arguments[k] for k in inspect.signature(function).parameters}))


def with_arrays(change, arguments):
    return {k: change(v) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}


@given(
    steps=st.integers(0, 30),
    envs=st.sampled_from([(), (0,), (1,), (3,), (8,), (19,), (2, 5)]),
    end_rate=st.sampled_from([0, 0.1, 0.5, 1]),
    actions=st.integers(1, 40),
    discount=st.sampled_from([0, 0.9, 1]),
    trace_decay=st.sampled_from([0, 0.8, 1]),
    n_step=st.integers(1, 12) | st.just(99),
)
def test_matches_the_reference(isa, steps, envs, end_rate, actions, **options):
    arguments = rollout((steps, *envs), end_rate, actions, steps) | options
    singles = with_arrays(lambda a: a if a.dtype == bool else a.astype(np.float32), arguments)
    for name in ALL:
        expected = call(name, arguments, reference)
        assert_allclose(call(name, arguments), expected, 1e-12, 1e-12, strict=True)
        assert_allclose(call(name, singles), expected.astype(np.float32), 1e-5, 1e-5, strict=True)
        assert_allclose(call(name, singles, rewards=arguments["rewards"]), expected, 1e-5, 1e-5)


def test_by_hand():
    arguments = {
        "rewards": [1, 2, 4, 8, 16],
        "values": [1, 1, 1, 1, 1],
        "next_values": [10, 20, 30, 40, 50],
        "ratios": [0.5, 4, 1, 1, 1],
        "terminated": [0, 1, 0, 0, 0],
        "truncated": [0, 1, 0, 1, 0],  # With both set, termination wins.
        "discount": 0.5,
        "trace_decay": 0.5,
        "n_step": 1,
        "max_ratio": 2,
        "max_trace_ratio": 1,
    }
    assert call("discounted_returns", arguments).tolist() == [2, 2, 18, 28, 41]
    assert call("discounted_returns", arguments, next_values=None).tolist() == [2, 2, 8, 8, 16]
    assert call("n_step_returns", arguments).tolist() == [6, 2, 19, 28, 41]
    assert call("lambda_returns", arguments).tolist() == [4, 2, 18.5, 28, 41]
    assert call("gae", arguments).tolist() == [5.25, 1, 24.75, 27, 40]
    assert call("vtrace", arguments)[:, :2].tolist() == [[3.75, 3], [2.75, 2]]


def test_q_targets_by_hand():
    next_q, online = [[1, 8, -np.inf], [2, 4, 6]], [[3, 3, -np.inf], [0, 1, 0]]
    options = {"terminated": False, "discount": [0.5, 0.25]}
    assert updates.dqn_targets([1, 2], next_q, **options).tolist() == [5, 3.5]
    assert updates.double_dqn_targets([1, 2], next_q, online, **options).tolist() == [1.5, 3]
    assert updates.dqn_targets(1, [2, 4], terminated=False, discount=1) == 5


def test_one_estimator_collapses_into_another():
    arguments = rollout((50, 5))
    values, goes_on = arguments["values"], ~(arguments["terminated"] | arguments["truncated"])[:-1]
    values[1:][goes_on] = arguments["next_values"][:-1][goes_on]

    def same(found, name, **changes):
        assert_allclose(found, call(name, arguments, **changes), 0, 1e-12)

    advantages = call("gae", arguments)
    same(advantages + values, "lambda_returns")
    same(call("n_step_returns", arguments, n_step=1), "lambda_returns", trace_decay=0)
    same(call("discounted_returns", arguments), "lambda_returns", trace_decay=1)
    same(call("discounted_returns", arguments), "n_step_returns", n_step=2**62)
    on_policy = {"ratios": np.ones((50, 5)), "max_ratio": np.inf, "max_trace_ratio": 1}
    same([advantages + values, advantages], "vtrace", **on_policy)
    same(call("dqn_targets", arguments), "double_dqn_targets", next_q_online=arguments["next_q"])


@pytest.mark.parametrize("n_step", [1, 8, 9, 100])
@pytest.mark.parametrize("shape", [(9001,), (4200, 5)])
def test_long_rollouts_of_n_step_returns(isa, shape, n_step):
    arguments = rollout(shape, end_rate=0.01) | {"n_step": n_step}
    expected = call("n_step_returns", arguments, reference)
    assert_allclose(call("n_step_returns", arguments), expected, 0, 1e-12)


@pytest.mark.parametrize("name", ALL)
def test_wide_rollouts_do_not_depend_on_the_threads(name, set_threads):
    arguments, results = rollout((33, 2501)), []
    for threads in 1, 3:
        set_threads(threads)
        results.append(call(name, arguments))
    assert_array_equal(*results)
    assert_allclose(results[0], call(name, arguments, reference), 0, 1e-12)
    arguments["rewards"][5, 2400] = np.inf
    with pytest.raises(ValueError, match=r"rewards: must be finite, not inf at index \(5, 2400\)"):
        call(name, arguments)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("env", [1, 8])
@pytest.mark.parametrize(
    ("names", "argument", "value", "message"),
    [
        (ALL, "rewards", np.nan, "rewards: must be finite, not nan"),
        (["gae", "vtrace"], "values", np.inf, "values: must be finite, not inf"),
        (ESTIMATORS, "next_values", np.nan, "next_values: must be finite, not nan"),
        (["vtrace"], "ratios", -0.1, "ratios: must be at least 0 .*, not -0.1"),
        (["vtrace"], "ratios", np.nan, "ratios: must be at least 0 .*, not nan"),
        (ALL[-2:], "next_q", -np.inf, "next_q's chosen value: must be finite, not -inf"),
        (ALL[-1:], "next_q_online", -np.inf, "next_q_online's best value: .*, not -inf"),
    ],
)
def test_a_bad_number_is_named_with_its_place(isa, env, names, argument, value, message):
    arguments = rollout((5, 9), end_rate=0)
    arguments[argument][4, env] = value
    for name in names:
        with pytest.raises(ValueError, match=rf"{message} at index \(4, {env}\)"):
            call(name, arguments)


def test_a_maximum_hides_no_nan(isa):
    for q in [*np.where(np.eye(7), np.nan, 1), *np.where(np.eye(75), np.nan, 1)]:
        with pytest.raises(ValueError, match="not nan"):
            updates.dqn_targets(0, q, terminated=False, discount=1)
        with pytest.raises(ValueError, match="not nan"):
            updates.double_dqn_targets(0, np.ones_like(q), q, terminated=False, discount=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_first_best_action_is_chosen_in_rows_of_any_length(isa, dtype):
    rng, huge = np.random.default_rng(0), np.finfo(dtype).max
    for actions in [*range(1, 140), 1000]:
        online = rng.integers(-actions, 0, (40, actions)).astype(dtype)
        online[20:] = rng.choice([-np.inf, huge / 2, huge], (20, actions), p=[0.2, 0.7, 0.1])
        online[20:, -1] = huge
        numbers, zeros = np.indices(online.shape, dtype)[1], np.zeros(40, dtype)
        chosen = updates.double_dqn_targets(zeros, numbers, online, terminated=False, discount=1)
        assert_array_equal(chosen, online.argmax(axis=1))
        best = updates.dqn_targets(zeros, online, terminated=False, discount=1)
        assert_array_equal(best, online.max(axis=1))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("gae", {"values": np.zeros((5, 2, 1))}, r"values: .* \(5, 2\), not \(5, 2, 1\)"),
        ("gae", {"next_values": np.zeros(2)}, r"next_values: .* \(5, 2\), not \(2,\)"),
        ("gae", {"truncated": np.zeros((2, 5), bool)}, r"truncated: must have shape \(5, 2\)"),
        ("gae", {"terminated": np.full((5, 2), 0.99)}, "terminated: must be true or false"),
        ("gae", {"rewards": 1.0}, "rewards: must have a time axis"),
        ("gae", {"discount": 1.1}, "discount: must be at most 1"),
        ("gae", {"trace_decay": np.nan}, "trace_decay: must be finite"),
        ("n_step_returns", {"n_step": 0}, "n_step: must be at least 1"),
        ("vtrace", {"max_ratio": -1}, "max_ratio: must be at least 0"),
        ("dqn_targets", {"next_q": np.zeros((5, 2))}, r"next_q: .* \+ \(actions,\)"),
        ("dqn_targets", {"next_q": np.zeros((5, 2, 0))}, r"next_q: .* \+ \(actions,\)"),
        ("dqn_targets", {"discount": np.full((5, 2), 2)}, "discount: must be from 0 to 1"),
        ("double_dqn_targets", {"next_q_online": np.zeros((5, 2, 4))}, "next_q_online: .* shape"),
    ],
)
def test_bad_arguments(name, changes, message):
    with pytest.raises(ValueError, match=message):
        call(name, rollout((5, 2)), **changes)


@pytest.mark.parametrize("envs", [1, 8])
def test_an_overflow_is_an_error(isa, envs):
    rewards = np.full((2, envs), 3e38, np.float32)
    with pytest.raises(ValueError, match="overflows float32"):
        updates.discounted_returns(rewards, terminated=False, truncated=False, discount=1)
