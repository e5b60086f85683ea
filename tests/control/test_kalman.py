import numpy as np
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose, assert_array_equal

from fastrl.control import kalman
from fastrl.reference import riccati as reference


@pytest.mark.parametrize("batch", [(), (9,)])
def test_matches_the_reference(plant, batch):
    A, B, W, V, _ = plant(0, 5, 2, batch)
    gain, P = reference.kalman(A, B.mT, W, V)
    steady = kalman(A, B.mT, W, V)
    assert_allclose(steady.gain, gain, atol=1e-11)
    assert_allclose(steady.predictor_gain, A @ gain, atol=1e-11)
    assert_allclose(steady.covariance, P, atol=1e-11)
    assert np.all(steady.stable)
    assert np.abs(steady.poles).max() < 1


def test_is_the_limit_of_the_filter_with_correlated_noises(plant):
    A, B, W, V, S = plant(1, 3, 2)
    C, P = B.T, W
    for _ in range(300):
        innovation = C @ P @ C.T + V
        L = (A @ P @ C.T + S) @ np.linalg.inv(innovation)
        P = A @ P @ A.T + W - L @ innovation @ L.T
        P = (P + P.T) / 2
    steady = kalman(A, C, W, V, S)
    assert_allclose(steady.covariance, P)
    assert_allclose(steady.predictor_gain, L)


def test_an_exact_sensor_is_believed():
    assert_allclose(kalman([[1, 0.1], [0, 1]], [1, 0], np.eye(2), 0).gain[0], 1)


def test_errors_use_the_filters_own_terms():
    with pytest.raises(LinAlgError, match=r"\(A, C\) is not detectable"):
        kalman([[1, 0.1], [0, 1]], [0, 1], np.eye(2), 1)
    with pytest.raises(ValueError, match="W: must be symmetric"):
        kalman(np.eye(2), np.eye(2), np.tri(2), np.eye(2))
    steady = kalman(2, [[[0]], [[1]]], 1, 1, errors="nan")
    assert_array_equal(np.isnan(steady.gain).ravel(), [True, False])
