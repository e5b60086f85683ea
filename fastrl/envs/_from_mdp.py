"""An MDP, behind the contract. csrc/envs/sampled.cpp steps it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastrl import _core
from fastrl._base import checks
from fastrl.envs._environment import Environment, check_time_limit
from fastrl.planning._mdp import MDP, require_mdp

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def from_mdp(mdp: MDP, *, time_limit: int | None = None) -> Environment:
    """Draw episodes from `mdp`, in constant time a step, with its start distribution.

    Its forbidden actions are masked, and `time_limit` replaces its own. The model is `env.mdp`.
    """
    return MDPEnvironment(require_mdp(mdp).materialize(), time_limit)


class MDPEnvironment(Environment):
    mdp: MDP
    compiled = True

    def __init__(self, mdp: MDP, time_limit: int | None) -> None:
        time_limit = check_time_limit(time_limit) or mdp.time_limit
        super().__init__(mdp.num_states, mdp.num_actions, time_limit=time_limit)
        self.mdp = mdp
        ends = None if mdp._outcomes is None else mdp._outcomes.table.terminated
        vars(self).update(endless=ends is None or not ends.any())

    def _allowed(self) -> NDArray[np.bool_]:
        return self.mdp.allowed

    def _masks_at(self, states: NDArray[np.int64]) -> NDArray[np.bool_]:
        valid = (states >= 0) & (states < self.mdp.num_states)
        checks.require("state", states, valid, f"must be from 0 to {self.mdp.num_states - 1}")
        return self.mdp.allowed[states[:, 0]]

    def _table(self) -> _core.envs.Environment:
        return _core.envs.sampled(self.mdp._sampler)
