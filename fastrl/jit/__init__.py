"""Everything that can be called inside an @njit function. Importing this loads Numba."""

from fastrl.jit._handles import handle
from fastrl.jit.replay import replay_add, replay_sample, replay_size, replay_update_priorities
from fastrl.jit.solvers import bellman, lqr, solve_care, solve_dare
from fastrl.jit.updates import (
    double_q_update,
    expected_sarsa_update,
    q_update,
    sarsa_update,
    td_update,
)

__all__ = [
    "bellman",
    "double_q_update",
    "expected_sarsa_update",
    "handle",
    "lqr",
    "q_update",
    "replay_add",
    "replay_sample",
    "replay_size",
    "replay_update_priorities",
    "sarsa_update",
    "solve_care",
    "solve_dare",
    "td_update",
]
