import pickle

import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl.control import finite_horizon_lqr
from fastrl.reference import riccati as reference


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 3), (4, 2), (5, 1), (8, 8), (13, 4)])
def test_matches_the_reference(isa, plant, n, m):
    stages = plant(0, n, m, (20,))
    gain, X = reference.finite_horizon_lqr(*stages, np.eye(n))
    plan = finite_horizon_lqr(*stages, horizon=20, final_cost=np.eye(n))
    assert_allclose(plan.gain, gain, atol=1e-11)
    assert_allclose(plan.cost_to_go, X, atol=1e-11)
    assert not plan.offset.any()


@pytest.mark.parametrize("discount", [None, 0.9])
@pytest.mark.parametrize("unit", [1, -1, 1e-12, 1e12])
def test_a_long_horizon_gives_the_steady_gain(plant, discount, unit):
    A, B, *weights = plant(1, 4, 2)
    plan = finite_horizon_lqr(A, B, *(unit * w for w in weights), horizon=2000, discount=discount)
    assert_allclose(plan.gain[0], fastrl.lqr(A, B, *weights, discount=discount).gain, 1e-10)


@pytest.mark.parametrize("discount", [1, 0.8])
def test_with_every_term_no_other_inputs_cost_less(isa, plant, discount):
    T, n, m = 6, 3, 2
    rng = np.random.default_rng(0)
    A, B, Q, R, N = plant(2, n, m, (T,))
    shapes = {"drift": (T, n), "x_ref": (T + 1, n), "u_ref": (T, m), "q": (T + 1, n), "r": (T, m)}
    terms = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    drift, x_ref, u_ref, q, r = terms.values()
    plan = finite_horizon_lqr(A, B, Q, R, N, horizon=T, final_cost=Q[0], discount=discount, **terms)

    def rollout(nudges):
        x, total = np.ones(n), 0
        for t in range(T):
            u = plan.act(x, t) + nudges[t]
            e, v = x - x_ref[t], u - u_ref[t]
            stage = e @ Q[t] @ e + v @ R[t] @ v + 2 * (e @ N[t] @ v + q[t] @ e + r[t] @ v)
            x, total = A[t] @ x + B[t] @ u + drift[t], total + discount**t * stage
        e = x - x_ref[T]
        return total + discount**T * (e @ Q[0] @ e + 2 * q[T] @ e)

    best = rollout(np.zeros((T, m)))
    assert_allclose(plan.cost(np.ones(n)), best)
    for nudges in np.eye(T * m).reshape(-1, T, m):
        assert rollout(nudges) > best
        assert_allclose(rollout(nudges), rollout(-nudges))


def test_a_distant_reference_costs_no_digits():
    plan = finite_horizon_lqr(1, 1, 1, 1, horizon=50, x_ref=1e9)
    assert_allclose(plan.cost(1e9 + 1), (1 + 5**0.5) / 2)


def test_a_huge_final_cost_keeps_its_digits(isa):
    A, B = np.array([[1, 0.3], [0, 1]]), np.array([0.1, 0.3])
    plan = finite_horizon_lqr(A, B, 0 * A, 1, horizon=10, final_cost=1e15 * np.eye(2))
    effects = np.array([np.linalg.matrix_power(A, -t) @ B for t in range(1, 11)])
    assert_allclose(plan.cost_to_go[0], np.linalg.inv(effects.T @ effects), 1e-11)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"horizon": 0}, ValueError, "horizon: must be at least 1"),
        ({"horizon": 10**15}, ValueError, "GB"),
        ({"A": np.ones((4, 2, 2))}, ValueError, r"A: must have shape \(2, 2\) or \(5, 2, 2\)"),
        ({"x_ref": np.ones((5, 2))}, ValueError, r"x_ref: must have shape \(2,\) or \(6, 2\)"),
        ({"drift": [0, np.nan]}, ValueError, "drift: must be finite"),
        ({"final_cost": np.tri(2)}, ValueError, "final_cost: must be symmetric"),
        ({"Q": np.tri(2), "q": [1, 1]}, ValueError, "Q: must be symmetric"),
        ({"discount": 2}, ValueError, "discount: must be at most 1"),
        ({"R": 0}, LinAlgError, "singular or indefinite at step 4"),
        ({"Q": -9 * np.eye(2)}, LinAlgError, "singular or indefinite at step 3"),
        ({"A": 1e60 * np.eye(2)}, LinAlgError, "overflows at step"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        finite_horizon_lqr(
            **{"A": np.eye(2), "B": [0, 1], "Q": np.eye(2), "R": 1, "horizon": 5} | change
        )


def test_a_plan_takes_many_states_and_pickles(plant):
    plan = finite_horizon_lqr(*plant(3, 3, 2), horizon=4, x_ref=[1, 2, 3])
    states = np.arange(15.0).reshape(5, 3)
    assert_allclose(plan.act(states, 1)[2], plan.act(states[2], 1))
    assert_array_equal(pickle.loads(pickle.dumps(plan)).cost(states, 2), plan.cost(states, 2))
    with pytest.raises(IndexError, match="t: must be from 0 to 3"):
        plan.act(states, 4)
    with pytest.raises(ValueError, match="x: must have shape"):
        plan.act([1, 2], 0)
