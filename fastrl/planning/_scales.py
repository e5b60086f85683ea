"""The scale that each state's error is judged on: the expected sum of |rewards| from there on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastrl._core.planning import Model, advantages
from fastrl.planning._table import Floats, Indices

if TYPE_CHECKING:
    from fastrl.planning._mdp import MDP

# Half of the promised 1e-8, since an action can be off by twice as much as the values.
DEFAULT_TOLERANCE = 5e-9
UNDERFLOW = float(np.finfo(np.float64).tiny)


def default_tolerance(scales: Floats) -> Floats:
    return DEFAULT_TOLERANCE * scales + UNDERFLOW


@dataclass(frozen=True)
class Rewards:
    """For each pair: its mean reward, the mean of |reward|, and the first's rounding error."""

    mean: Floats
    size: Floats
    error: Floats

    @staticmethod
    def exact(mean: Floats) -> Rewards:
        return Rewards(mean, abs(mean), np.zeros(len(mean)))

    @staticmethod
    def rounded(model: Model, size: Floats) -> Rewards:
        """The model's own, which were summed from terms of this total size."""
        return Rewards(model.rewards, size, model.reward_error[0] * (2 * size - abs(model.rewards)))

    @staticmethod
    def of(mdp: MDP) -> Rewards:
        """Of a stored model, in which only outcomes of both signs make the size exceed |mean|."""
        size, kept = abs(mdp._model.rewards), mdp._outcomes
        if mdp._model.reward_error[1] and kept is not None and kept.table.reward is not None:
            table, terms = kept.table, kept.table.probability * abs(kept.table.reward)
            size[kept.pairs] = table.reduce(np.add, terms) / table.reduce(np.add, table.probability)
        return Rewards.rounded(mdp._model, size)

    def take(self, pairs: Indices) -> Rewards:
        """Those of the given pairs, where -1 stands for a pair with no reward."""
        return Rewards(*(np.append(column, 0)[pairs] for column in vars(self).values()))

    def advantages(self, model: Model, values: Floats) -> tuple[Floats, Floats]:
        """Each pair's reward + E[values] - values[state] in `model`, and a bound on its error."""
        advantage, error = advantages(model, values)
        return advantage, error + self.error
