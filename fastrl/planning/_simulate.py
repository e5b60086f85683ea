"""Compiled simulation of a policy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl.planning._inputs import require_indices
from fastrl.planning._mdp import MDP, require_mdp
from fastrl.planning._policies import as_weights, read_policy
from fastrl.planning._table import Flags, Floats


@dataclass(frozen=True, eq=False)
class Simulation:
    """Consecutive steps, each field of shape (steps,). A new episode follows one that ends."""

    state: NDArray[np.int64]
    action: NDArray[np.int64]
    reward: Floats
    next_state: NDArray[np.int64]
    terminated: Flags
    truncated: Flags

    def returns(self, *, discount: float) -> Floats:
        """The discounted sum of rewards in each episode that ended."""
        discount = checks.number("discount", discount, 0, 1)
        first = np.flatnonzero(np.concatenate([[True], self.terminated | self.truncated]))
        age = np.arange(first[-1]) - np.repeat(first[:-1], np.diff(first))
        return np.add.reduceat(self.reward[: first[-1]] * discount**age, first[:-1])


def simulate(
    mdp: MDP, policy: Any, steps: int, *, start: int | None = None, seed: Any = None
) -> Simulation:
    """Follow `policy`, actions (S,) or probabilities (S, A), for a number of `steps`.

    Each episode begins in `start`, or else in a state drawn from `mdp.start`, and is truncated at
    `mdp.time_limit`.
    """
    mdp = require_mdp(mdp).materialize()
    weights = as_weights(mdp._model, read_policy(mdp, policy))
    steps = checks.integer("steps", steps, 0)
    first = -1 if start is None else checks.integer("start", start)
    if start is not None:
        require_indices("start", np.array([first]), mdp.num_states, "states")
    state = checks.random_state(seed)
    return Simulation(*mdp._sampler.simulate(weights, steps, first, mdp.time_limit or 0, state))
