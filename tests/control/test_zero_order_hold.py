import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastrl.control import zero_order_hold


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_an_oscillator_in_any_unit_of_force(unit):
    cos, sin = np.cos(0.7), np.sin(0.7)
    A, B = zero_order_hold([[0, 1], [-1, 0]], [0, unit], 0.7)
    assert_allclose(A, [[cos, sin], [-sin, cos]], 1e-14)
    assert_allclose(B / unit, [[1 - cos], [sin]], 1e-14)


def test_a_double_integrator_at_several_rates():
    steps = np.array([1e-9, 0.1, 50])
    A, B = zero_order_hold([[0, 1], [0, 0]], [0, 1], steps)
    assert_allclose(A, [[[1, dt], [0, 1]] for dt in steps], 1e-14)
    assert_allclose(B[..., 0], [[dt**2 / 2, dt] for dt in steps], 1e-14)


def test_a_stiff_plant_settles_within_a_step():
    assert_allclose(np.ravel(zero_order_hold(-1e6, 1e6, 1)), [0, 1])


@pytest.mark.parametrize(
    ("dt", "message"), [(0, "must be positive"), (np.nan, "must be finite"), (1e4, "overflows")]
)
def test_a_bad_step_is_named(dt, message):
    with pytest.raises(ValueError, match=f"dt: .*{message}"):
        zero_order_hold(1, 1, dt)
