"""Run after building: pytest test_extensions.py"""

import corridor_c
import pytest


def test_c_learns_the_corridor():
    assert corridor_c.start_value(0.5) == pytest.approx(0.5**3)


def test_c_gets_the_reason_for_a_failure():
    with pytest.raises(ValueError, match="discount: must be from 0 to 1, not 2"):
        corridor_c.start_value(2.0)
