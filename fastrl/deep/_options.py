"""Checks the options of the learners with a replay buffer."""

from typing import Any

from fastrl._base import checks
from fastrl.deep._base import MAX_FLOAT
from fastrl.envs.internal import check_time_limit
from fastrl.schedules import as_schedule, linear

EPSILON = linear(1, 0.1, steps=5000)  # DQN's default.


def check_options(given: dict[str, Any]) -> dict[str, Any]:
    """Those of a constructor's keywords that they all have and save, in their clean forms."""
    options = {
        "discount": checks.number("discount", given["discount"], 0, 1),
        "learning_rate": as_schedule("learning_rate", given["learning_rate"], MAX_FLOAT),
        "beta": as_schedule("beta", given["beta"], 1),
        "alpha": checks.number("alpha", given["alpha"], 0),
        "adam_epsilon": checks.number("adam_epsilon", given["adam_epsilon"], 1e-12, MAX_FLOAT),
        "time_limit": check_time_limit(given["time_limit"]),
        "reward_clip": _optional_limit("reward_clip", given),
    }
    for name in "batch_size", "capacity", "train_every", "n_step":
        options[name] = checks.integer(name, given[name], 1, 2**62)
    for name in "learning_starts", "gradient_steps":
        options[name] = checks.integer(name, given[name], 0, 2**62)
    for name in "prioritized", "scale_observations", "scale_rewards":
        options[name] = checks.switch(name, given[name])
    return options


def check_q_options(given: dict[str, Any]) -> dict[str, Any]:
    """Those, and the others that both DQNs have."""
    return check_options(given) | {
        "epsilon": as_schedule("epsilon", given["epsilon"], 1),
        "loss": checks.choice("loss", given["loss"], ("huber", "squared")),
        "target_every": checks.integer("target_every", given["target_every"], 1, 2**62),
        "double": checks.switch("double", given["double"]),
        "max_gradient_norm": _optional_limit("max_gradient_norm", given),
    }


def _optional_limit(name: str, given: dict[str, Any]) -> float | None:
    return None if given[name] is None else checks.limit(name, given[name])
