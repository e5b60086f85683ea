"""Built-in problems."""

from fastrl.envs import problems
from fastrl.envs.problems import *  # noqa: F403

__all__ = [*problems.__all__]
