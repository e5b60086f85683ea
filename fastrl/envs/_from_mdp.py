"""An MDP as an environment. csrc/envs/sampled.h steps it."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl import _core
from fastrl._base import checks
from fastrl._base.arrays import Flags
from fastrl.envs._compiled import CompiledEnvironment
from fastrl.envs._environment import Environment, check_time_limit
from fastrl.planning import MDP
from fastrl.planning.internal import require_mdp


def from_mdp(mdp: MDP, *, time_limit: int | None = None) -> Environment:
    """Make an environment that draws episodes from a model, in constant time a step.

    Args:
        mdp: The model. Episodes begin by its start distribution, and its forbidden actions are
            masked.
        time_limit: The steps after which an episode is truncated, in place of the model's own.

    Returns:
        A compiled environment, whose `mdp` is the model.

    Example:
        >>> from_mdp(cliff(), time_limit=100)
        <Environment observations=Discrete(48) actions=Discrete(4) time_limit=100>
    """
    return MDPEnvironment(require_mdp(mdp).materialize(), time_limit)


class MDPEnvironment(CompiledEnvironment):
    mdp: MDP

    def __init__(self, mdp: MDP, time_limit: int | None) -> None:
        time_limit = check_time_limit(time_limit) or mdp.time_limit
        super().__init__(mdp.num_states, mdp.num_actions, time_limit=time_limit)
        self.mdp = mdp
        ends = None if mdp._outcomes is None else mdp._outcomes.table.terminated
        vars(self).update(endless=ends is None or not ends.any())

    def __reduce__(self) -> Any:
        return functools.partial(from_mdp, time_limit=self.time_limit), (self.mdp,)

    def _masks_at(self, states: NDArray[np.int64]) -> Flags:
        valid = (states >= 0) & (states < self.mdp.num_states)
        checks.require("state", states, valid, f"must be from 0 to {self.mdp.num_states - 1}")
        return self.mdp.allowed[states[:, 0]]

    def _table(self) -> _core.envs.Environment:
        return _core.envs.sampled(self.mdp._sampler)
