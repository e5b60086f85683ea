"""A DQN's network as its user sees it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastrl._base.arrays import Float32s
from fastrl._base.suspension import holding
from fastrl._core import nn
from fastrl.nn import Perceptron
from fastrl.nn.internal import unless_overflowed

if TYPE_CHECKING:
    from fastrl.deep._dqn import DQN


class LiveNetwork(Perceptron):
    """One of an agent's networks, with the scaling folded into its first and last layers.

    Weights that are set would change their meaning as the scaling moved, so setting them stops it.
    A copy or a pickle is a plain `Perceptron`.
    """

    def __init__(self, agent: DQN, scaled: Perceptron) -> None:
        self.sizes, self.activation = scaled.sizes, scaled.activation
        self._agent, self._scaled, self._lock = agent, scaled, scaled._lock

    @property
    def _kernel(self) -> nn.Perceptron:  # type: ignore[override]
        """A copy, from which the inherited methods read."""
        kernel, weights = self._new_kernel(), self._agent._scaling.folded(self._scaled.weights)
        kernel.parameters = np.concatenate([array.ravel() for array in weights])
        return kernel

    @property
    def weights(self) -> list[Float32s]:
        return super().weights

    @weights.setter
    def weights(self, weights: Sequence[ArrayLike]) -> None:
        checked = self._plain(weights)
        with holding(self._lock):
            self._agent._stop_scaling()
            self._scaled._kernel.parameters = checked._kernel.parameters

    def move_towards(self, other: Perceptron, share: float) -> None:
        moved = self._plain(self.weights)
        moved.move_towards(other, share)
        self.weights = moved.weights

    def __call__(self, x: ArrayLike) -> Float32s:
        # Folded weights neither clip the inputs nor centre them in float64, as `q_values` does.
        agent, (rounded, leading) = self._agent, self._inputs(x)
        rows = agent._observations.checked("x", x).reshape(rounded.shape)
        with holding(self._lock):
            y = self._scaled._kernel.forward(rows, agent._inputs) * agent._scaling.kernel.value
        return unless_overflowed("x", y).reshape(*leading, self.sizes[-1])

    def __reduce__(self) -> Any:
        return copy.copy, (self._plain(self.weights),)

    def _plain(self, weights: Sequence[ArrayLike]) -> Perceptron:
        network = Perceptron(self.sizes, seed=0)
        network.weights = weights
        return network
