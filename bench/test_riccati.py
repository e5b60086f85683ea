from functools import partial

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


def gain(result):
    """The references return a tuple that starts with it."""
    return result[0] if type(result) is tuple else result.gain


def slicot(A, B, Q, R, time="D"):
    import slycot

    return slycot.sb02od(*B.shape, A, B, Q, R, time)[0]


SOLVERS = {
    "fastrl": fastrl.solve_dare,
    "reference": reference.solve_dare,
    "SciPy": scipy.linalg.solve_discrete_are,
    "SLICOT": slicot,
}


@pytest.mark.parametrize("side", SOLVERS)
@pytest.mark.parametrize("n", [2, 4, 8, 12, 32, 100, 200])
def test_solve_dare(contest, n, side):
    """`solve_dare` on one plant, with a quarter as many inputs as states."""
    if side == "SLICOT":
        pytest.importorskip("slycot")
    contest(SOLVERS, *plant(n, max(1, n // 4)))


@pytest.mark.parametrize("side", SOLVERS)
@pytest.mark.parametrize("n", [4, 12, 32, 100])
def test_solve_care(contest, n, side):
    """`solve_care` on one plant, with a quarter as many inputs as states."""
    if side == "SLICOT":
        pytest.importorskip("slycot")
    solvers = {
        "fastrl": fastrl.solve_care,
        "reference": reference.solve_care,
        "SciPy": scipy.linalg.solve_continuous_are,
        "SLICOT": partial(slicot, time="C"),
    }
    A, *rest = plant(n, n // 4)
    contest(solvers, A - np.eye(n) / 2, *rest)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [2, 4, 6, 12])
def test_solve_dare_batch_of_4096(contest, n, side):
    """`solve_dare` on 4,096 plants."""
    contest(SOLVERS, *plant(n, n // 2, (4096,)), rtol=1e-6)


@pytest.mark.parametrize("side", ["fastrl", "SciPy"])
@pytest.mark.parametrize("n", [4, 32])
def test_solve_dare_with_free_inputs(contest, n, side):
    """`solve_dare` with R = 0, which needs refinement."""
    A, B, Q, R = plant(n, n // 4)
    contest({name: SOLVERS[name] for name in ("fastrl", "SciPy")}, A, B, Q, 0 * R)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [4, 32, 200])
def test_lqr(contest, n, side):
    """`lqr`: the gain and the cost-to-go."""
    contest({"fastrl": fastrl.lqr, "reference": reference.lqr}, *plant(n, n // 4), read=gain)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize(("n", "horizon"), [(4, 100), (4, 10_000), (12, 100), (64, 100)])
def test_finite_horizon_lqr(contest, n, horizon, side):
    """`finite_horizon_lqr` on a time-varying plant."""
    A, B, Q, R = plant(n, n // 4, (horizon,))
    ours = partial(fastrl.control.finite_horizon_lqr, A, B, Q, R, horizon=horizon, final_cost=Q)
    theirs = partial(reference.finite_horizon_lqr, A, B, [Q] * horizon, [R] * horizon, 0 * B, Q)
    contest({"fastrl": ours, "reference": theirs}, read=gain)


@pytest.mark.parametrize("side", ["fastrl", "reference", "SciPy"])
@pytest.mark.parametrize("n", [4, 12, 32, 100, 200])
def test_solve_lyapunov(contest, n, side):
    """`solve_lyapunov` with a stable matrix."""
    solvers = {
        "fastrl": fastrl.control.solve_lyapunov,
        "reference": reference.solve_lyapunov,
        "SciPy": scipy.linalg.solve_discrete_lyapunov,
    }
    A, _, Q, _ = plant(n, 1)
    contest(solvers, 0.9 * A, Q)


@pytest.mark.parametrize("side", ["fastrl", "SciPy"])
@pytest.mark.parametrize("n", [4, 32, 100])
def test_solve_lyapunov_in_continuous_time(contest, n, side):
    """`solve_lyapunov` with a stable matrix, in continuous time."""
    solvers = {
        "fastrl": partial(fastrl.control.solve_lyapunov, continuous=True),
        "SciPy": lambda A, Q: scipy.linalg.solve_continuous_lyapunov(A, -Q),
    }
    A, _, Q, _ = plant(n, 1)
    contest(solvers, A - 1.2 * np.eye(n), Q)


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [4, 32])
def test_kalman(contest, n, side):
    """The steady Kalman gain."""
    A, B, W, V = plant(n, n // 4)
    filters = {"fastrl": fastrl.control.kalman, "reference": reference.kalman}
    contest(filters, A, B.T, W, V, read=gain)
