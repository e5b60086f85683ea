"""The built-in environments, by name."""

import importlib
import math
from typing import Any

from fastrl import _checks
from fastrl.envs._environment import Environment, check_time_limit

# Each name's module and function. They load on demand, because they import Numba.
_COMPILED = {
    "CartPole-v1": ("_classic_control", "cart_pole"),
    "MountainCar-v0": ("_classic_control", "mountain_car"),
    "Acrobot-v1": ("_classic_control", "acrobot"),
    "Pendulum-v1": ("_classic_control", "pendulum"),
    "TicTacToe-v0": ("_tic_tac_toe", "tic_tac_toe"),
}
_PROBABILITIES = "first", "mistakes"


def make(name: str, *, time_limit: int | None = None, **params: float) -> Environment:
    """A built-in environment. The version may be left off its name, as in "CartPole".

    `time_limit` replaces the usual one, and other keywords replace entries of `env.params`.
    """
    matches = [known for known in _COMPILED if name in (known, known.rpartition("-")[0])]
    if not matches:
        raise ValueError(
            f"name: must be one of {', '.join(_COMPILED)}, not {name!r}."
            " A learner also takes any environment from gymnasium.make"
        )
    module, function = _COMPILED[matches[0]]
    env: Any = getattr(importlib.import_module(f"fastrl.envs.{module}"), function)()
    options = [key for key, value in env.params.items() if isinstance(value, float)]
    for key, value in params.items():
        if key not in options:
            raise TypeError(f"{key}: is not a parameter of {name}, which has {', '.join(options)}")
        env.params[key] = _checks.number(key, value, 0, 1 if key in _PROBABILITIES else math.inf)
    env.time_limit = check_time_limit(time_limit) or env.time_limit
    return env
