import numpy as np

from . import add, numbers
from .planning import LINES, REWARDS

RATES = {"learning_rate": 0.5, "discount": 0.5}
ROLLOUT = {"rewards": numbers(5, 2), "next_values": numbers(5, 2, seed=1), "discount": 0.5}
ROLLOUT |= {"terminated": numbers(5, 2) > 0.5, "truncated": numbers(5, 2) < -0.5}
CRITIC = {"values": numbers(5, 2, seed=2), "trace_decay": 0.5}
TARGETS = {"rewards": numbers(5), "next_q": numbers(5, 2), "terminated": LINES["terminated"]}
TARGETS |= {"discount": np.full(5, 0.5)}


def add_rule(name, arguments, large=None):
    """Both on arrays and on one transition."""
    traits = {"writes": "q values out", "stores": "q values"}
    add(f"updates.{name}", arguments | RATES | {"out": np.zeros(5)}, large=large, **traits)
    one = {key: v[0].item() if np.shape(v) == (5,) else v for key, v in arguments.items()}
    add(f"updates.{name}", one | RATES, per_step=True, **traits)


def wide_table(*tables):
    def large(long):
        size = 300_000 if long else 3000
        steps = {name: np.resize(column, size) for name, column in LINES.items()}
        return steps | {name: np.zeros((3, size)) for name in tables} | {"out": None}

    return large


def add_estimator(name, arguments):
    def large(long):
        shape = (2**28, 1) if long else (40, 3000)
        arrays = {key: value for key, value in arguments.items() if np.ndim(value)}
        if not long:
            return {key: np.resize(value, shape) for key, value in arrays.items()}
        return {key: np.zeros(shape, "?" if a.dtype == bool else "f4") for key, a in arrays.items()}

    add(f"updates.{name}", arguments, large=large)


add_rule("q_update", {"q": REWARDS, **LINES}, wide_table("q"))
add_rule("sarsa_update", {"q": REWARDS, **LINES, "next_action": LINES["action"]})
add_rule("expected_sarsa_update", {"q": REWARDS, **LINES, "epsilon": 0.25}, wide_table("q"))
add_rule("double_q_update", {"q": REWARDS, "other": -REWARDS, **LINES}, wide_table("q", "other"))
add_rule("td_update", {"values": numbers(3)} | {k: v for k, v in LINES.items() if k != "action"})
add_estimator("discounted_returns", ROLLOUT)
add_estimator("n_step_returns", ROLLOUT | {"n_step": 2})
add_estimator("lambda_returns", ROLLOUT | {"trace_decay": 0.5})
add_estimator("gae", ROLLOUT | CRITIC)
add_estimator(
    "vtrace",
    ROLLOUT | CRITIC | {"ratios": abs(numbers(5, 2)), "max_ratio": 0.5, "max_trace_ratio": 1.0},
)
add("updates.dqn_targets", TARGETS)
add("updates.double_dqn_targets", TARGETS | {"next_q_online": numbers(5, 2, seed=1)})
