"""Environments for the learners, and built-in problems."""

from fastrl._base.public import publish
from fastrl.envs import problems
from fastrl.envs._batch import Batch
from fastrl.envs._discretize import discretize
from fastrl.envs._environment import Environment
from fastrl.envs._from_c import from_c
from fastrl.envs._from_functions import from_functions
from fastrl.envs._from_gymnasium import from_gymnasium
from fastrl.envs._from_mdp import from_mdp
from fastrl.envs._make import as_environment, make
from fastrl.envs._spaces import Box, Discrete
from fastrl.envs.problems import *  # noqa: F403

__all__ = [
    "Batch",
    "Box",
    "Discrete",
    "Environment",
    "as_environment",
    "discretize",
    "from_c",
    "from_functions",
    "from_gymnasium",
    "from_mdp",
    "make",
]
__all__ += problems.__all__
publish(__name__)
