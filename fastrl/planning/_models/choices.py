"""A user's reward for choosing the next level. csrc/planning/choices.h is the model on it."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastrl._base import checks, memory
from fastrl._base.arrays import Floats
from fastrl._core.planning import Model
from fastrl._numba import Compiler, Functions, Loop, Pointer, results
from fastrl._numba.callbacks import assume
from fastrl.planning._models.function import BYTES_PER_STATE
from fastrl.planning._models.labels import Axis, arrange
from fastrl.planning._models.tables import MOST_STATES, Pairs, Table, require_room


class RewardFunction:
    """A reward on levels and shocks. Once it is bound to params, it has a `model`."""

    axes = "level", "shock"

    def __init__(self, reward: Callable[..., float], levels: int, shocks: Any) -> None:
        self._shocks = _read_shocks(shocks)
        levels = checks.integer("levels", levels, 1, MOST_STATES // len(self._shocks))
        self.space = self.sizes = levels, len(self._shocks)
        self.pairs = Pairs(levels * len(self._shocks), levels)
        states = self.pairs.states
        memory.require(f"levels: solving {states} states", BYTES_PER_STATE * states)
        self.functions = Functions({"reward": reward}, required=("reward",), exact=True)

    def bind(self, params: Any) -> Self:
        """Copy `params`. Rewards are checked as they are read: a pass over all costs a solve."""
        self.given = copy.deepcopy(params)
        packed = self.functions.prepare(self.given)
        loop = self.functions.callback(rewarding, ("reward",), packed, self.pairs.actions)
        shocks, owner = self._shocks / self._shocks.sum(1, keepdims=True), (self.functions, packed)
        self.model = Model.from_choices(self.pairs.actions, shocks, loop, packed.address, owner)
        return self

    def recipe(self) -> tuple[str, dict[str, Any]]:
        """The constructor of `MDP` that made this, and its arguments for the space."""
        return "from_choices", {"levels": self.pairs.actions, "shocks": self._shocks}

    def tabulate(self) -> tuple[Pairs, Table, Floats]:
        """Every pair, a shared row for each choice and shock, and the pairs' rewards."""
        from scipy import sparse

        (levels, shocks), states = self.sizes, self.pairs.states
        require_room(f"storing a model with {states * levels} pairs", states * levels)
        rows = sparse.kron(sparse.eye_array(levels), sparse.csr_array(self._shocks), "csr")
        row_of = np.arange(levels) * shocks + np.arange(states)[:, None] % shocks
        rewards = self.model.score(np.zeros(states), 0, True)
        return Pairs(states, levels, row_of=row_of.ravel()), Table.of_sparse(rows), rewards


def _read_shocks(given: Any) -> Floats:
    matrix = checks.finite("shocks", given)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(f"shocks: must be a square matrix of probabilities, not {matrix.shape}")
    shocks = Axis("shocks", adopts=True)
    matrix = arrange("shocks", given, matrix, shocks, shocks)
    checks.require("shocks", matrix, (matrix >= 0) & (matrix < 2), "must be from 0 to 1")
    sums = matrix.sum(1)
    checks.require("shocks", sums, abs(sums - 1) <= 1e-5, "each row must sum to 1")
    return matrix.copy()


def rewarding(compiler: Compiler, levels: int) -> Loop:
    """Write the rewards of a range of choices. The frame is ChoiceRows::Arguments."""
    reward = compiler.compile("reward", {"level": 0, "shock": 0, "choice": 0})
    results.require_number("reward", reward)

    def loop(frame: Any, params: Any, begin: int, end: int) -> None:
        for choice in range(begin, end):
            # The user's bounds checks then fold away, which lets the loop vectorise.
            assume(np.uint64(choice) < np.uint64(levels))
            frame.out[np.uint64(choice - begin)] = reward(frame.level, frame.shock, choice, params)

    return Loop(loop, level=int, shock=int, out=Pointer(np.float64))
