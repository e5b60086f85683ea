import numpy as np
import pytest
import scipy.linalg

import fastrl
from fastrl.reference import riccati as reference


def plant(n, m, batch=()):
    """(A, B, Q, R) of a slightly unstable random system."""
    rng = np.random.default_rng(0)
    A = rng.normal(size=(*batch, n, n))
    A *= 1.05 / np.abs(np.linalg.eigvals(A)).max(-1)[..., None, None]
    return A, rng.normal(size=(*batch, n, m)), np.eye(n), np.eye(m)


def slicot(A, B, Q, R):
    import slycot

    return slycot.sb02od(*B.shape, A, B, Q, R, "D")[0]


SOLVERS = {
    "fastrl": fastrl.solve_dare,
    "reference": reference.solve_dare,
    "SciPy": scipy.linalg.solve_discrete_are,
    "SLICOT": slicot,
}


@pytest.mark.parametrize("side", SOLVERS)
@pytest.mark.parametrize("n", [2, 4, 8, 12, 32, 100, 200])
def test_solve_dare(benchmark, n, side):
    """`solve_dare` on one plant, with a quarter as many inputs as states."""
    if side == "SLICOT":
        pytest.importorskip("slycot")
    problem = plant(n, max(1, n // 4))
    X = benchmark(SOLVERS[side], *problem)
    np.testing.assert_allclose(X, reference.solve_dare(*problem), 0, 1e-8 * np.abs(X).max())


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [2, 4, 6, 12])
def test_solve_dare_batch_of_4096(benchmark, n, side):
    """`solve_dare` on 4,096 plants."""
    X = benchmark(SOLVERS[side], *plant(n, n // 2, (4096,)))
    assert np.isfinite(X).all()


@pytest.mark.parametrize("side", ["fastrl", "SciPy"])
@pytest.mark.parametrize("n", [4, 32])
def test_solve_dare_with_free_inputs(benchmark, n, side):
    """`solve_dare` with R = 0, which takes the careful path."""
    A, B, Q, R = plant(n, n // 4)
    X = benchmark(SOLVERS[side], A, B, Q, 0 * R)
    np.testing.assert_allclose(X, SOLVERS["SciPy"](A, B, Q, 0 * R), 0, 1e-8 * np.abs(X).max())


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [4, 32, 200])
def test_lqr(benchmark, n, side):
    """`lqr`: the gain and the cost-to-go."""
    benchmark({"fastrl": fastrl.lqr, "reference": reference.lqr}[side], *plant(n, n // 4))


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize(("n", "horizon"), [(4, 100), (4, 10_000), (12, 100), (64, 100)])
def test_finite_horizon_lqr(benchmark, n, horizon, side):
    """`finite_horizon_lqr` on a time-varying plant."""
    A, B, Q, R = plant(n, n // 4, (horizon,))
    if side == "fastrl":
        benchmark(fastrl.control.finite_horizon_lqr, A, B, Q, R, horizon=horizon, final_cost=Q)
    else:
        benchmark(reference.finite_horizon_lqr, A, B, [Q] * horizon, [R] * horizon, 0 * B, Q)


@pytest.mark.parametrize("side", ["fastrl", "reference", "SciPy"])
@pytest.mark.parametrize("n", [4, 12, 32, 100, 200])
def test_solve_lyapunov(benchmark, n, side):
    """`solve_lyapunov` with a stable matrix."""
    solvers = {
        "fastrl": fastrl.control.solve_lyapunov,
        "reference": reference.solve_lyapunov,
        "SciPy": scipy.linalg.solve_discrete_lyapunov,
    }
    A, _, Q, _ = plant(n, 1)
    benchmark(solvers[side], 0.9 * A, Q)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [4, 32])
def test_kalman(benchmark, n, side):
    """The steady Kalman gain."""
    A, B, W, V = plant(n, n // 4)
    benchmark({"fastrl": fastrl.control.kalman, "reference": reference.kalman}[side], A, B.T, W, V)
