"""How an environment's observations become a policy's inputs, and its outputs become actions."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl import _core
from fastrl.envs import Box, Discrete, Environment

_NO_BOUND = 1e18  # From here up, as with the largest float32, a bound stands for the lack of one.
_LEAST_WHOLE_UNIT = 16  # With less, the usual noise would seldom move a rounded amount at all.


@dataclass(frozen=True)
class Encoding:
    """Translates between an environment and a policy, under these options of `Rollouts`."""

    scale_actions: bool
    discrete_boxes: bool

    def task(self, env: Environment) -> Environment:
        """`env`, with the actions that the outputs stand for."""
        return env._for_policies(self.scale_actions, amounts=not self.discrete_boxes)

    def table(self, env: Environment) -> _core.envs.Environment:
        """What the kernels run, under the environment's present `params`."""
        table, quantities = self.task(env)._table(), self._quantities(env)
        return _core.envs.features(table, quantities) if any(quantities) else table

    def inputs(self, env: Environment) -> tuple[int, list[int]]:
        """The number of inputs and, if all are one-hot, the first input of each entry."""
        space, quantities = env.observations, self._quantities(env)
        if isinstance(space, Box):
            return space.size, []
        if any(quantities):
            return sum(1 if q else n for q, n in zip(quantities, space.counts, strict=True)), []
        return sum(space.counts), [0, *itertools.accumulate(space.counts)][:-1]

    def observation(self, env: Environment, obs: Any) -> NDArray[Any]:
        """One observation, as `table` would give it."""
        space, quantities = env.observations, self._quantities(env)
        entries = env.encode_observation(obs).copy()
        if isinstance(space, Box):
            return entries
        if not ((entries >= 0) & (entries < space.counts) | (quantities or False)).all():
            raise IndexError(f"obs: {obs} is out of range for {space}")
        if not any(quantities):
            return entries
        assert env._observation_codec
        columns = zip(entries, env._observation_codec.first, space.counts, quantities, strict=True)
        features = [[x + first] if q else np.arange(n) == x for x, first, n, q in columns]
        return np.concatenate(features, dtype=np.float64)

    def output_map(self, task: Environment) -> list[list[float]]:
        """Each axis's centre, unit, low and high, for clip(centre + unit * outputs, low, high)."""
        actions = task.actions
        if isinstance(actions, Discrete):
            return []
        low, high = actions.low, actions.high
        centre, unit = np.zeros(actions.size), np.ones(actions.size)
        if self.scale_actions:
            bounded = (low > -_NO_BOUND) & (high < _NO_BOUND)
            centre = centre.clip(low, high)
            centre[bounded] = (high[bounded] + low[bounded]) / 2
            unit[bounded] = (high[bounded] - low[bounded]) / 2
            if codec := getattr(task, "inner", task)._action_codec:
                rounded = codec.starts[codec.whole & (codec.counts == 0)]
                unit[rounded] = np.maximum(unit[rounded], _LEAST_WHOLE_UNIT)
        return np.column_stack([centre, unit, low, high]).tolist()

    def _quantities(self, env: Environment) -> list[bool]:
        """Which entries of a discrete observation enter as they are. Empty stands for none."""
        codec = env._observation_codec
        return codec.in_box if codec and not self.discrete_boxes else []
