"""What fastrl's own learners need of this package beyond its public names."""

from fastrl.envs._environment import NO_DYNAMICS, check_time_limit
from fastrl.envs._from_gymnasium import GymnasiumEnvironment

__all__ = ["NO_DYNAMICS", "GymnasiumEnvironment", "check_time_limit"]
