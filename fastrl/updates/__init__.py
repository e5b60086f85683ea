"""Update rules for tables of values, and returns and targets for any learner."""

from fastrl._base.public import publish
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
from fastrl.updates._rules import (
    double_q_update,
    expected_sarsa_update,
    q_update,
    sarsa_update,
    td_update,
)

__all__ = [
    "VTrace",
    "discounted_returns",
    "double_dqn_targets",
    "double_q_update",
    "dqn_targets",
    "expected_sarsa_update",
    "gae",
    "lambda_returns",
    "n_step_returns",
    "q_update",
    "sarsa_update",
    "td_update",
    "vtrace",
]
publish(__name__)
