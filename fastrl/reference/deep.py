"""A perceptron and DQN's update. Weights are [W, b, W, b, ...], each W being (outputs, inputs)."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def activations(weights: list[Array], x: Array) -> list[Array]:
    """The input, each hidden layer's values, and the output."""
    values = [x]
    for W, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        values.append(np.maximum(values[-1] @ W.T + b, 0))
    return [*values, values[-1] @ weights[-2].T + weights[-1]]


def backpropagate(weights: list[Array], values: list[Array], slopes: Array) -> list[Array]:
    """The gradient of sum(slopes * output) with respect to the weights, given the `activations`."""
    gradient: list[Array] = []
    for layer in reversed(range(len(weights) // 2)):
        gradient[:0] = slopes.T @ values[layer], slopes.sum(0)
        if layer:
            slopes = slopes @ weights[2 * layer] * (values[layer] > 0)
    return gradient


@dataclass(eq=False)
class DQNUpdate:
    """DQN's networks and optimiser. A call is one update, and returns its loss and TD errors."""

    weights: list[Array]
    _: KW_ONLY
    learning_rate: float
    loss: str = "huber"
    double: bool = False
    max_gradient_norm: float | None = 10.0
    adam_epsilon: float = 1e-8

    def __post_init__(self) -> None:
        self.weights = [w.copy() for w in self.weights]
        self.target = [w.copy() for w in self.weights]
        self.means = [np.zeros_like(w) for w in self.weights]
        self.mean_squares = [np.zeros_like(w) for w in self.weights]
        self.updates = 0

    def __call__(
        self,
        obs: Array,
        action: Array,
        reward: Array,
        next_obs: Array,
        discount: Array,
        next_mask: Array | bool = True,
        importance: Array | float = 1.0,
    ) -> tuple[float, Array]:
        rows = np.arange(len(obs))
        next_values = activations(self.target, next_obs)[-1]
        ranking = activations(self.weights, next_obs)[-1] if self.double else next_values
        next_action = np.where(next_mask, ranking, -np.inf).argmax(1)
        values = activations(self.weights, obs)
        errors = values[-1][rows, action] - (reward + discount * next_values[rows, next_action])

        slope = errors.clip(-1, 1) if self.loss == "huber" else 2 * errors
        losses = slope * (errors - slope / 2) if self.loss == "huber" else errors**2
        slopes = np.zeros_like(values[-1])
        slopes[rows, action] = importance * slope / len(obs)
        self._adam(backpropagate(self.weights, values, slopes))
        return float(np.mean(importance * losses)), errors

    def _adam(self, gradient: list[Array]) -> None:
        norm = float(np.sqrt(sum(np.vdot(g, g) for g in gradient)))
        scale = min(1.0, (self.max_gradient_norm or np.inf) / (norm + 1e-6))
        self.updates += 1
        size = self.learning_rate / (1 - 0.9**self.updates)
        for w, g, m, v in zip(self.weights, gradient, self.means, self.mean_squares, strict=True):
            g *= scale
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            w -= size * m / (np.sqrt(v / (1 - 0.999**self.updates)) + self.adam_epsilon)
