"""DQN's update. Weights are [W, b, W, b, ...], each W being (outputs, inputs)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from fastrl.reference.nn import (
    Adam,
    Array,
    activations as activations,
    backpropagate as backpropagate,
)


class Units:
    """The units in which DQN's network works, from all the one-step transitions stored so far.

    The network takes `inputs(obs)`, and is given rewards divided by `value`. No observation may
    be an outlier, which the agent would count for less.
    """

    def __init__(
        self,
        obs: Array,
        reward: Array,
        next_obs: Array,
        terminated: Array,
        truncated: Array,
        *,
        discount: float,
    ) -> None:
        seen = np.concatenate([obs, next_obs[~terminated]], dtype=float)
        self.mean, self.deviation = seen.mean(0), seen.std(0)
        horizons = np.where(terminated | truncated, 1, 1 - discount**2).sum()
        returns = max(min(horizons, np.count_nonzero(reward)), 1)
        sizes, squares = np.abs(reward[reward != 0], dtype=float), 0.0
        for count, size in enumerate(sizes):
            typical = np.sqrt(squares / count) if count else np.sort(sizes)[len(sizes) // 2]
            squares += min(size, max(100 * typical, 10 * sizes[:count].max(initial=0))) ** 2
        self.value = float(np.sqrt(squares / returns)) or 1.0

    def inputs(self, obs: Array) -> Array:
        standard = (obs - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)
        return standard.clip(-100, 100).astype(np.float32)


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
        self.adam = Adam(self.weights, self.adam_epsilon, self.max_gradient_norm)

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
        self.adam.step(backpropagate(self.weights, values, slopes), self.learning_rate)
        return float(np.mean(importance * losses)), errors
