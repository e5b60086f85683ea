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
    """A built-in environment. The version may be left off its name, as in "CartPole".

    `time_limit` replaces the usual one. Other keywords replace entries of `env.params`, or go to a
    grid world's function.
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
    options = [key for key, value in env.params.items() if isinstance(value, float)]
    for key, value in params.items():
        if key not in options:
            raise TypeError(f"{key}: is not a parameter of {name}, which has {', '.join(options)}")
        env.params[key] = checks.number(key, value, 0, 1 if key in _PROBABILITIES else math.inf)
    vars(env).update(time_limit=check_time_limit(time_limit) or env.time_limit)
    return env


def as_environment(env: Any) -> Environment:
    """What a learner makes of its `env`: an Environment, an MDP, a Gymnasium one, or a name."""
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
