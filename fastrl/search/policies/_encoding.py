"""How an environment's observations become a policy's inputs, and its outputs become actions."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl import _core
from fastrl._base.arrays import Floats
from fastrl._learning.head import output_map
from fastrl._learning.policy import Policy, export
from fastrl.envs import Box, Environment
from fastrl.nn import Perceptron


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

    def export(
        self, env: Environment, weights: list[Floats], mean: Floats, scale: Floats
    ) -> Policy:
        """The policy whose tanh layers, [W, b, W, b, ...], see (inputs - mean) * scale."""
        space, quantities = env.observations, self._quantities(env)
        counts = np.zeros(space.size, int) if isinstance(space, Box) else np.array(space.counts)
        counts[np.flatnonzero(quantities)] = 0
        inputs, plain = _core.nn.Inputs(counts.tolist()), counts == 0
        if len(mean):
            one_hot = (~plain).repeat(np.maximum(counts, 1))
            inputs.centre[plain], inputs.scale[plain] = mean[~one_hot], scale[~one_hot]
            if any(quantities):  # The entries that `Inputs` takes count from 0.
                assert env._observation_codec
                inputs.centre[plain] -= env._observation_codec.first[plain]
            # `Inputs` leaves one-hot columns as they are, so the first layer whitens those.
            first = weights[0] * np.where(one_hot, scale, 1)
            weights = [first, weights[1] - first @ (mean * one_hot), *weights[2:]]
        network = Perceptron([inputs.width, *map(len, weights[1::2])], activation="tanh", seed=0)
        network.weights = weights
        task = self.task(env)
        return export(task, inputs, network, output_map(task, self.scale_actions))

    def _quantities(self, env: Environment) -> list[bool]:
        """Which entries of a discrete observation enter as they are. Empty stands for none."""
        codec = env._observation_codec
        return codec.in_box if codec and not self.discrete_boxes else []
