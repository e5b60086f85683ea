"""The textbook form of each kernel in NumPy: the tests' oracle and the benchmarks' baseline."""

from fastrl.reference import deep, nn, policy_gradients, search, tabular, twin_critics
from fastrl.reference.planning import bellman, value_iteration
from fastrl.reference.predictive import mpc
from fastrl.reference.replay import PrioritizedReplayBuffer, ReplayBuffer
from fastrl.reference.returns import (
    discounted_returns,
    double_dqn_targets,
    dqn_targets,
    gae,
    lambda_returns,
    n_step_returns,
    vtrace,
)
from fastrl.reference.riccati import lqr, solve_care, solve_dare
from fastrl.reference.trajectories import RecursiveFit, constrained_ilqr, fit_dynamics, ilqr
from fastrl.reference.updates import (
    double_q_update,
    expected_sarsa_update,
    q_update,
    sarsa_update,
    td_update,
)

__all__ = [
    "PrioritizedReplayBuffer",
    "RecursiveFit",
    "ReplayBuffer",
    "bellman",
    "constrained_ilqr",
    "deep",
    "discounted_returns",
    "double_dqn_targets",
    "double_q_update",
    "dqn_targets",
    "expected_sarsa_update",
    "fit_dynamics",
    "gae",
    "ilqr",
    "lambda_returns",
    "lqr",
    "mpc",
    "n_step_returns",
    "nn",
    "policy_gradients",
    "q_update",
    "sarsa_update",
    "search",
    "solve_care",
    "solve_dare",
    "tabular",
    "td_update",
    "twin_critics",
    "value_iteration",
    "vtrace",
]
