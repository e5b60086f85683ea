"""Regulators, filters and Lyapunov equations in continuous time."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import fastrl
from fastrl.control import gain_cost, kalman, solve_lyapunov, zero_order_hold
from fastrl.reference import riccati as reference


def assert_near(found, expected, tolerance=1e-9):
    assert_allclose(found, expected, 0, tolerance * np.abs(expected).max())


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 5), (3, 1), (4, 2), (7, 3), (12, 4), (40, 20)])
@pytest.mark.parametrize("batch", [(), (11,)])
def test_matches_the_reference(isa, plant, n, m, batch):
    problem = plant(n, n, m, batch)
    gain, X = reference.lqr(*problem, continuous=True)
    regulator = fastrl.lqr(*problem, continuous=True)
    assert_near(regulator.gain, gain)
    assert_near(regulator.cost_to_go, X)
    assert_near(fastrl.solve_care(*problem[:4]), reference.solve_care(*problem[:4]))
    assert np.all(regulator.stable)
    assert (regulator.poles.real < 0).all()
    assert (np.diff(regulator.poles.real) <= 0).all()


def test_every_scalar_plant(isa):
    sizes = [1e-30, 1e-3, 1, 1.5, 2, 1e8]
    for a, b, q in itertools.product([0, *sizes, *np.negative(sizes)], sizes, [0, *sizes]):
        root = np.hypot(a, b * q**0.5)
        X = q / (root - a) if a < 0 else (a + root) / b**2
        assert fastrl.solve_care(a, b, q, 1) == pytest.approx(X, rel=1e-12, abs=0)


@pytest.mark.parametrize("n", [2, 6, 12])
def test_a_chain_of_integrators_gets_butterworths_poles(n):
    first = np.eye(n)[0]
    poles = fastrl.lqr(np.eye(n, k=1), first[::-1], np.diag(first), 1, continuous=True).poles
    assert_allclose(abs(poles), 1, 1e-7)


def test_it_is_the_limit_of_fast_sampling(plant):
    A, B, Q, R, N = plant(0, 3, 2)
    dt = 1e-6
    for discount in 1, 0.3:
        sampled = fastrl.lqr(*zero_order_hold(A, B, dt), Q, R, N, discount=discount**dt)
        regulator = fastrl.lqr(A, B, Q, R, N, discount=discount, continuous=True)
        assert_near(regulator.gain, sampled.gain, 1e-4)
        assert_near(regulator.cost_to_go, dt * sampled.cost_to_go, 1e-4)


def test_a_discount_may_let_the_state_grow():
    assert not fastrl.lqr(0.1, 1, 1, 1e6, discount=0.5, continuous=True).stable
    assert fastrl.lqr(0.1, 1, 1, 1, discount=0.5, continuous=True).stable
    with pytest.raises(ValueError, match="discount: must be above 0"):
        fastrl.lqr(0.1, 1, 1, 1, discount=0, continuous=True)


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        ((1, 0, 1, 1), "not stabilisable"),
        ((0, 1, -1, 1), "no real stabilising solution"),
        ((-1, 1, 1, 0), "R is singular"),
        ((-1, [1, 2], 1, np.outer([0.1, 0.3], [0.1, 0.3])), "R is singular"),
    ],
)
def test_a_refusal_gives_its_cause(isa, problem, cause):
    with pytest.raises(LinAlgError, match=cause):
        fastrl.solve_care(*problem)


def test_a_failure_in_a_batch_spares_the_others(isa):
    strengths = np.arange(20.0)[:, None, None]
    X = fastrl.solve_care(0, strengths, 1, 1, errors="nan")
    assert np.isnan(X[0])
    assert_allclose(X[1:], 1 / strengths[1:], 1e-13)


def test_the_filter_is_the_regulators_dual(plant):
    A, B, W, V, S = plant(1, 5, 2)
    steady = kalman(A, B.T, W, V, S, continuous=True)
    L, P, loop = steady.gain, steady.covariance, steady.closed_loop
    assert_near(loop @ P + P @ loop.T + W + L @ V @ L.T, L @ S.T + S @ L.T)
    assert steady.stable
    assert steady.poles[0].real == steady.poles.real.max() < 0
    expected = reference.kalman(A, B.T, W, V, continuous=True)[0]
    assert_near(kalman(A, B.T, W, V, continuous=True).gain, expected)
    with pytest.raises(LinAlgError, match="not detectable"):
        kalman(1, 0, 1, 1, continuous=True)


@pytest.mark.parametrize("discount", [None, 0.5])
def test_no_gain_costs_less_than_the_regulators(plant, discount):
    problem, options = plant(2, 4, 2), {"continuous": True, "discount": discount}
    best = fastrl.lqr(*problem, **options)
    assert_near(gain_cost(*problem, gain=best.gain, **options), best.cost_to_go)
    extra = gain_cost(*problem, gain=1.1 * best.gain, **options) - best.cost_to_go
    assert np.linalg.eigvalsh(extra)[0] > 0
    with pytest.raises(LinAlgError, match="unstable"):
        gain_cost(*problem, gain=-best.gain, **options)


@pytest.mark.parametrize("n", [1, 2, 5, 30])
@pytest.mark.parametrize("shift", [-2, 0.1], ids=["stable", "unstable"])
@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("rate", [1e-9, 1, 1e9])
def test_a_lyapunov_equation_gives_back_the_matrix_that_made_it(plant, n, shift, symmetric, rate):
    A, X, *_ = plant(n, n, n, (3,))
    A, X = rate * (A + shift * np.eye(n)), X + symmetric * X.mT
    Q = -A @ X - X @ A.mT
    assert_near(solve_lyapunov(A, Q, continuous=True), X)
    if shift < 0 and rate == 1:
        assert_near(reference.solve_lyapunov(A, Q, continuous=True), X)


def test_a_stiff_lyapunov_equation_costs_no_entry_its_digits():
    rates = np.array([1e-6, 1, 1e9])
    X = solve_lyapunov(-np.diag(rates), np.ones((3, 3)), continuous=True)
    assert_allclose(X, 1 / (rates[:, None] + rates), 1e-12)


@pytest.mark.parametrize("A", [0, np.diag([2, -2]), scipy.linalg.block_diag([[0, 1], [-1, 0]], -1)])
def test_a_singular_lyapunov_equation_is_refused(A):
    with pytest.raises(LinAlgError, match="add to 0"):
        solve_lyapunov(A, np.eye(len(np.atleast_2d(A))), continuous=True)
