"""Compiled simulation of a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats
from fastrl.planning._models.arguments import require_indices
from fastrl.planning._models.mdp import MDP, require_mdp
from fastrl.planning._models.policies import pair_weights, read_policy


@dataclass(frozen=True, eq=False)
class Simulation:
    """Consecutive steps of an MDP. A new episode follows one that ends.

    Attributes:
        state: Where each step began, (steps,).
        action: What it took, (steps,).
        reward: What it paid, (steps,).
        next_state: Where it led, (steps,).
        terminated: Whether it ended the episode, (steps,).
        truncated: Whether it reached the time limit, (steps,).
    """

    state: NDArray[np.int64]
    action: NDArray[np.int64]
    reward: Floats
    next_state: NDArray[np.int64]
    terminated: Flags
    truncated: Flags

    def returns(self, *, discount: float) -> Floats:
        """Add up the discounted rewards of each episode that ended.

        Args:
            discount: From 0 to 1.

        Returns:
            One return for each episode, in order.

        Example:
            >>> corridor = fastrl.envs.GridWorld(["S.G"])
            >>> simulate(corridor, [1, 1, 1], 5).returns(discount=0.5).tolist()
            [-1.5, -1.5]
        """
        discount = checks.number("discount", discount, 0, 1)
        first = np.flatnonzero(np.concatenate([[True], self.terminated | self.truncated]))
        age = np.arange(first[-1]) - np.repeat(first[:-1], np.diff(first))
        return np.add.reduceat(self.reward[: first[-1]] * discount**age, first[:-1])


def simulate(
    mdp: MDP, policy: Any, steps: int, *, start: int | None = None, seed: Any = None
) -> Simulation:
    """Follow a policy through as many episodes as fit, truncating each at `mdp.time_limit`.

    Args:
        mdp: The model, with S states and A actions.
        policy: Actions (S,), or probabilities (S, A).
        steps: How many to take in all.
        start: The first state of each episode. By default it is drawn from `mdp.start`.
        seed: An integer or a `numpy.random.SeedSequence`. By default, a fresh one.

    Returns:
        Every step.

    Example:
        >>> simulate(fastrl.envs.forest(fire=0), [0, 0, 1], 5, seed=0).state.tolist()
        [0, 1, 2, 0, 1]
    """
    mdp = require_mdp(mdp).materialize()
    weights, steps = pair_weights(mdp, read_policy(mdp, policy)), checks.integer("steps", steps, 0)
    first = -1 if start is None else checks.integer("start", start)
    if start is not None:
        require_indices("start", np.array([first]), mdp.num_states, "states")
    state = checks.random_state(seed)
    return Simulation(*mdp._sampler.simulate(weights, steps, first, mdp.time_limit or 0, state))
