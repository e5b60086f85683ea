import numpy as np
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

import fastrl
from fastrl.control import gain_cost, solve_lyapunov
from fastrl.reference import riccati as reference


@pytest.mark.parametrize("batch", [(), (2, 9)])
@pytest.mark.parametrize("n", [1, 3, 4, 6, 8, 9, 33])
def test_matches_the_reference(isa, plant, n, batch):
    A, _, Q, _, _ = plant(0, n, 1, batch)
    assert_allclose(solve_lyapunov(0.9 * A, Q), reference.solve_lyapunov(0.9 * A, Q), atol=1e-11)


@pytest.mark.parametrize("scale", [0.9, 1, 5])
@pytest.mark.parametrize("symmetric", [True, False])
def test_any_regular_equation_is_solved(plant, scale, symmetric):
    A, _, Q, _, _ = plant(1, 5, 1, (3,))
    A, Q = scale * A, Q if symmetric else np.triu(Q)
    X = solve_lyapunov(A, Q)
    assert_allclose(A @ X @ A.mT + Q, X, atol=1e-11)


@pytest.mark.parametrize("n", [1, 2, 3, 8, 17, 40])
@pytest.mark.parametrize("poles", ["real", "mixed"])
def test_an_unstable_equation_gives_back_the_matrix_that_made_it(isa, plant, n, poles):
    A = plant(n, n, 1)[0]
    A = 2 * A + (2 * A.T if poles == "real" else 0)
    X = np.random.default_rng(0).normal(size=(n, n))
    assert_allclose(solve_lyapunov(A, X - A @ X @ A.T), X, atol=1e-10)


def test_a_pair_of_poles_and_its_reciprocal_are_refused():
    turn = np.array([[0.6, 0.8], [-0.8, 0.6]])
    with pytest.raises(LinAlgError, match="two eigenvalues of A multiply to 1"):
        solve_lyapunov(scipy.linalg.block_diag(2 * turn, turn / 2), np.eye(4))


@pytest.mark.parametrize(("pole", "coupling"), [(0.5, 0), (0.9999, 0), (0.5, 1)])
def test_a_slow_or_transient_plant_costs_no_digits(isa, pole, coupling):
    n = 16
    T = scipy.linalg.hadamard(n) / 4  # Orthogonal, and exact in binary.
    A = np.round(pole * 2**20) / 2**20 * np.eye(n) + coupling * np.eye(n, k=1)
    X = reference.solve_lyapunov(A.astype(np.longdouble), np.eye(n))  # No term is negative.
    found = solve_lyapunov(T @ A @ T, np.eye(n))
    assert_allclose(found, (T @ X @ T).astype(float), 0, 1e-12 * np.abs(found).max())


@pytest.mark.parametrize("a", [1 - 2**-20, 1 - 2**-40, -1 + 2**-40])
def test_a_pole_near_the_circle_costs_no_digits(a):
    assert_allclose(solve_lyapunov(a, 1), 1 / ((1 - a) * (1 + a)), 1e-14)


@pytest.mark.parametrize("scale", [0.9, 2])
def test_units_do_not_matter(plant, scale):
    A, _, Q, _, _ = plant(2, 3, 1)
    units = np.array([1e-9, 1, 1e9])
    X = solve_lyapunov(scale * A * np.outer(units, 1 / units), Q * np.outer(units, units))
    assert_allclose(X / np.outer(units, units), solve_lyapunov(scale * A, Q), 1e-9)


@pytest.mark.parametrize("A", [np.eye(2), np.diag([2, 0.5]), [[0.6, 0.8], [-0.8, 0.6]]])
def test_a_singular_equation_is_refused(A):
    batch = [np.zeros((2, 2)), A]
    with pytest.raises(LinAlgError, match="problem 1: two eigenvalues of A multiply to 1"):
        solve_lyapunov(batch, np.eye(2))
    X = solve_lyapunov(batch, np.eye(2), errors="nan")
    assert_array_equal(X, [np.eye(2), np.full((2, 2), np.nan)])


@pytest.mark.parametrize("discount", [None, 0.9])
def test_no_gain_costs_less_than_the_regulators(plant, discount):
    problem = plant(3, 4, 2)
    best = fastrl.lqr(*problem, discount=discount)
    assert_allclose(gain_cost(*problem, gain=best.gain, discount=discount), best.cost_to_go)
    gains = best.gain + 0.01 * np.random.default_rng(0).normal(size=(20, 2, 4))
    excess = gain_cost(*problem, gain=gains, discount=discount) - best.cost_to_go
    assert np.linalg.eigvalsh(excess).min() > 0


def test_an_unstable_gain_has_no_cost():
    assert_allclose(gain_cost(2, 1, 1, 1, gain=1.5), (1 + 1.5**2) / (1 - 0.5**2))
    for gain in (0.5, 1):
        with pytest.raises(LinAlgError, match="unstable"):
            gain_cost(2, 1, 1, 1, gain=gain)
        assert np.isnan(gain_cost(2, 1, 1, 1, gain=gain, errors="nan"))


def test_a_loop_that_swells_before_it_decays_is_not_called_unstable():
    T = scipy.linalg.hadamard(4) / 2
    A = 0.5 * np.eye(4) + 64 * np.eye(4, k=1)
    X = gain_cost(T @ A @ T, np.zeros(4), np.eye(4), 1, gain=np.zeros(4))
    assert_allclose(X, T @ reference.solve_lyapunov(A.T, np.eye(4)) @ T, 1e-12)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="A: must be finite"):
        solve_lyapunov(np.full((1, 1), np.nan), np.eye(1))
    with pytest.raises(ValueError, match="Q: must be finite"):
        solve_lyapunov(np.zeros((1, 1)), np.full((1, 1), np.inf))
    with pytest.raises(ValueError, match=r"Q: must have shape \(2, 2\)"):
        solve_lyapunov(np.eye(2), np.eye(3))
    with pytest.raises(ValueError, match=r"gain: must have shape \(1, 2\)"):
        gain_cost(np.eye(2), [0, 1], np.eye(2), 1, gain=np.ones((2, 1)))
