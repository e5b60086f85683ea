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
    "scipy": scipy.linalg.solve_discrete_are,
    "slicot": slicot,
}


@pytest.mark.parametrize("side", SOLVERS)
@pytest.mark.parametrize("n", [2, 4, 8, 12, 32, 100, 200])
def test_solve_dare(benchmark, n, side):
    if side == "slicot":
        pytest.importorskip("slycot")
    problem = plant(n, max(1, n // 4))
    X = benchmark(SOLVERS[side], *problem)
    np.testing.assert_allclose(X, reference.solve_dare(*problem), 0, 1e-8 * np.abs(X).max())


@pytest.mark.parametrize("side", ["fastrl", "reference"])
@pytest.mark.parametrize("n", [2, 4, 6, 12])
def test_solve_dare_batch_of_4096(benchmark, n, side):
    X = benchmark(SOLVERS[side], *plant(n, n // 2, (4096,)))
    assert np.isfinite(X).all()
