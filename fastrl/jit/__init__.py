"""Everything that can be called inside an @njit function. Importing this loads Numba."""

from fastrl.jit.updates import (
    double_q_update,
    expected_sarsa_update,
    q_update,
    sarsa_update,
    td_update,
)

__all__ = ["double_q_update", "expected_sarsa_update", "q_update", "sarsa_update", "td_update"]
