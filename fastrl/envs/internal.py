"""What fastrl's other packages use of envs besides its public API. It is not for users."""

from fastrl.envs._environment import NO_DYNAMICS, check_time_limit
from fastrl.envs._from_gymnasium import GymnasiumEnvironment
from fastrl.envs._from_mdp import MDPEnvironment
from fastrl.envs._learners import copies_of, factored, with_idle_copies
from fastrl.envs._make import build

__all__ = [
    "NO_DYNAMICS",
    "GymnasiumEnvironment",
    "MDPEnvironment",
    "build",
    "check_time_limit",
    "copies_of",
    "factored",
    "with_idle_copies",
]
