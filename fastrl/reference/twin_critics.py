"""The updates of SAC and TD3, on networks as in `reference.nn`, with actions from -1 to 1."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from fastrl.reference import nn
from fastrl.reference.nn import Array


class Transitions(NamedTuple):
    """A batch. `discount` is 0 after a termination."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    discount: Array
    importance: Array | float = 1.0


class Network:
    """A perceptron with its target and its optimiser. The derivatives are of its last call."""

    def __init__(self, weights: list[Array], layer_norm: bool = False) -> None:
        self.weights, self.target = ([w.copy() for w in weights] for _ in range(2))
        self.adam, self.layer_norm = nn.Adam(self.weights, 1e-8, None), layer_norm

    def __call__(self, *inputs: Array, target: bool = False) -> Array:
        weights = self.target if target else self.weights
        self.values = nn.activations(weights, np.hstack(inputs), "relu", self.layer_norm)
        return self.values[-1]

    def input_slopes(self, slopes: Array) -> Array:
        first, *_ = nn.layer_slopes(self.weights, self.values, slopes, "relu", self.layer_norm)
        return first @ self.weights[0]

    def step(self, slopes: Array, learning_rate: float) -> None:
        gradient = nn.backpropagate(self.weights, self.values, slopes, "relu", self.layer_norm)
        self.adam.step(gradient, learning_rate)

    def move_target(self, share: float) -> None:
        for target, weight in zip(self.target, self.weights, strict=True):
            target += share * (weight - target)


@dataclass(eq=False)
class _TwinCritics:
    actor: Network
    critics: list[Network]
    _: KW_ONLY
    learning_rate: float = 3e-4
    target_rate: float = 0.005

    def _next_value(self, batch: Transitions, action: Array) -> Array:
        return np.hstack([q(batch.next_obs, action, target=True) for q in self.critics]).min(1)

    def _fit(self, batch: Transitions, next_value: Array, weight: float) -> tuple[float, Array]:
        """Step the critics, and return their loss and the mean size of their errors."""
        target = batch.reward + batch.discount * next_value
        errors = np.array([q(batch.obs, batch.action)[:, 0] - target for q in self.critics])
        slopes = 2 * weight * batch.importance * errors / len(target)
        for q, slope in zip(self.critics, slopes, strict=True):
            q.step(slope[:, None], self.learning_rate)
        return float(np.sum(slopes * errors) / 2), abs(errors).mean(0)


@dataclass(eq=False, kw_only=True)
class SACUpdate(_TwinCritics):
    """A call is one update, given standard normals for each action. It returns as `_fit` does."""

    temperature: float
    target_entropy: float | None  # None keeps the temperature as it is.

    def __post_init__(self) -> None:
        self._log_temperature = np.log([self.temperature])
        self._adam = nn.Adam([self._log_temperature], 1e-8, None)

    def _sample(self, obs: Array, noise: Array) -> tuple[Array, Array]:
        mean, log_deviation = np.hsplit(self.actor(obs), 2)
        log_deviation = log_deviation.clip(-20, 2)
        action = np.tanh(mean + np.exp(log_deviation) * noise)
        gaussian = -(noise**2) / 2 - log_deviation - float(np.log(2 * np.pi)) / 2
        return action, (gaussian - np.log(1 - action**2 + 1e-6)).sum(1)

    def __call__(self, batch: Transitions, noise: Array, next_noise: Array) -> tuple[float, Array]:
        temperature, (rows, size) = self.temperature, noise.shape
        action, log_probability = self._sample(batch.next_obs, next_noise)
        soft_value = self._next_value(batch, action) - temperature * log_probability
        result = self._fit(batch, soft_value, weight=0.5)

        action, log_probability = self._sample(batch.obs, noise)
        lower = np.argmin([q(batch.obs, action) for q in self.critics], axis=0)
        rises = [
            q.input_slopes((lower == i).astype(action.dtype)) for i, q in enumerate(self.critics)
        ]
        squash, log_deviation = 1 - action**2, self.actor.values[-1][:, size:]
        to_action = temperature * 2 * action / (squash + 1e-6) - np.add(*rises)[:, -size:]
        to_mean = to_action * squash
        clipped = log_deviation.clip(-20, 2)
        to_deviation = (to_mean * np.exp(clipped) * noise - temperature) * (
            clipped == log_deviation
        )
        self.actor.step(np.hstack([to_mean, to_deviation]) / rows, self.learning_rate)

        if self.target_entropy is not None:
            excess = -log_probability.mean(keepdims=True) - self.target_entropy
            self._adam.step([excess], self.learning_rate)
            self.temperature = np.exp(self._log_temperature).item()
        for q in self.critics:
            q.move_target(self.target_rate)
        return result


@dataclass(eq=False, kw_only=True)
class TD3Update(_TwinCritics):
    """A call is one update, given standard normals for the next actions."""

    target_noise: float = 0.2
    target_noise_clip: float = 0.5
    policy_delay: int = 2
    cloning_weight: float = 0

    def __call__(self, batch: Transitions, next_noise: Array) -> tuple[float, Array]:
        noise = (self.target_noise * next_noise).clip(
            -self.target_noise_clip, self.target_noise_clip
        )
        action = (np.tanh(self.actor(batch.next_obs, target=True)) + noise).clip(-1, 1)
        result = self._fit(batch, self._next_value(batch, action), weight=1)
        critic, (rows, size) = self.critics[0], action.shape
        if critic.adam.steps % self.policy_delay:
            return result

        action = np.tanh(self.actor(batch.obs))
        value = critic(batch.obs, action)
        slopes = -critic.input_slopes(np.ones_like(value))[:, -size:]
        if self.cloning_weight:
            pull = self.cloning_weight * 2 * (action - batch.action) / size
            slopes = slopes / abs(value).mean() + pull
        self.actor.step(slopes * (1 - action**2) / rows, self.learning_rate)
        for network in self.actor, *self.critics:
            network.move_target(self.target_rate)
        return result
