"""Environments from their names, or from whatever else stands for one."""

import importlib
import math
from typing import Any

from fastrl._base import checks
from fastrl.envs import problems
from fastrl.envs._environment import Environment, check_time_limit
from fastrl.envs._from_gymnasium import from_gymnasium
from fastrl.envs._from_mdp import from_mdp
from fastrl.planning import MDP

# Each name's module and function. They load on demand, because they import Numba.
_COMPILED = {
    "CartPole-v1": ("_classic_control", "cart_pole"),
    "MountainCar-v0": ("_classic_control", "mountain_car"),
    "Acrobot-v1": ("_classic_control", "acrobot"),
    "Pendulum-v1": ("_classic_control", "pendulum"),
    "TicTacToe-v0": ("_tic_tac_toe", "tic_tac_toe"),
}
_GRID_WORLDS = {"CliffWalking-v1": "cliff", "FourByThree-v0": "four_by_three"}
_PROBABILITIES = "first", "mistakes"


def make(name: str, *, time_limit: int | None = None, **params: float) -> Environment:
    """Make a built-in environment.

    Args:
        name: "CartPole-v1", "MountainCar-v0", "Acrobot-v1", "Pendulum-v1", "CliffWalking-v1",
            "FourByThree-v0" or "TicTacToe-v0". The version may be left off.
        time_limit: The steps after which an episode is truncated, in place of the usual limit.
        **params: Replacements for entries of `env.params`, such as `gravity`. A grid world takes
            those of its function, such as `slip`.

    Returns:
        A compiled environment.

    Example:
        >>> make("CliffWalking", time_limit=200, slip=0.1)
        <Environment observations=Discrete(48) actions=Discrete(4) time_limit=200>
    """
    if not isinstance(name, str):
        raise TypeError(f"name: must be a string, not {type(name).__name__}")
    names = [*_COMPILED, *_GRID_WORLDS]
    matches = [known for known in names if name in (known, known.rpartition("-")[0])]
    if not matches:
        raise ValueError(
            f"name: must be one of {', '.join(names)}, not {name!r}."
            " A learner also takes any environment from gymnasium.make"
        )
    if matches[0] in _GRID_WORLDS:
        world = getattr(problems, _GRID_WORLDS[matches[0]])(**params)
        return from_mdp(world, time_limit=time_limit)
    module, function = _COMPILED[matches[0]]
    env: Any = getattr(importlib.import_module(f"fastrl.envs.{module}"), function)()
    env._builtin, env._param_names = function, tuple(env.params)
    options = [key for key, value in env.params.items() if isinstance(value, float)]
    for key, value in params.items():
        if key not in options:
            raise TypeError(f"{key}: is not a parameter of {name}, which has {', '.join(options)}")
        env.params[key] = checks.number(key, value, 0, 1 if key in _PROBABILITIES else math.inf)
    vars(env).update(time_limit=check_time_limit(time_limit) or env.time_limit)
    return env


def as_environment(env: Any) -> Environment:
    """Convert whatever stands for an environment, as every learner does with its `env`.

    Args:
        env: An `Environment`, an `MDP`, a Gymnasium environment, or a name for `make`.

    Returns:
        The `Environment`.

    Example:
        >>> as_environment(four_by_three()).observations
        Discrete(12)
    """
    if isinstance(env, Environment):
        return env
    if isinstance(env, MDP):
        return from_mdp(env)
    if isinstance(env, str):
        return make(env)
    if hasattr(env, "observation_space"):
        return from_gymnasium(env)
    raise TypeError(
        "env: must be an MDP, a Gymnasium environment or one from fastrl.envs,"
        f" not {type(env).__name__}"
    )
