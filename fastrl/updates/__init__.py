"""Update rules for tables of values, and returns and targets for any learner."""

from fastrl.updates._q_update import q_update
from fastrl.updates._returns import (
    VTrace,
    discounted_returns,
    double_dqn_targets,
    dqn_targets,
    gae,
    lambda_returns,
    n_step_returns,
    vtrace,
)

__all__ = [
    "VTrace",
    "discounted_returns",
    "double_dqn_targets",
    "dqn_targets",
    "gae",
    "lambda_returns",
    "n_step_returns",
    "q_update",
    "vtrace",
]
