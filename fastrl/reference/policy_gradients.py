"""The updates of PPO and TRPO, on networks as in `reference.nn`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastrl.reference import nn
from fastrl.reference.nn import Array


class Steps(NamedTuple):
    """A rollout, or a batch from one, with a row for each step."""

    inputs: Array
    masks: Array  # A flag for each value of each choice.
    actions: Array  # The choices, and then the amounts.
    log_probabilities: Array
    advantages: Array
    returns: Array

    def __call__(self, rows: Array) -> "Steps":
        return Steps(*(column[rows] for column in self))


@dataclass
class Actor:
    """A softmax for each of `counts`, and then Gaussians. `weights` end with the log deviations."""

    weights: list[Array]
    counts: Sequence[int]
    activation: str = "tanh"


class Distribution:
    """An actor's distribution over actions at each of some steps."""

    def __init__(self, actor: Actor, steps: Steps) -> None:
        *self.layers, self.log_deviations = actor.weights
        self.actor, self.values = actor, nn.activations(self.layers, steps.inputs, actor.activation)
        logits, self.means = np.hsplit(self.values[-1], [sum(actor.counts)])
        # Whether two logits belong to the same choice.
        owners = np.repeat(np.arange(len(actor.counts)), actor.counts)
        self.same = (owners[:, None] == owners).astype(logits.dtype)
        self.logs = logits - np.log((np.exp(logits) * steps.masks) @ self.same)
        self.probabilities = np.exp(self.logs) * steps.masks

        choices, amounts = np.hsplit(steps.actions, [len(actor.counts)])
        self.chosen = choices[:, owners] == np.arange(len(owners)) - np.searchsorted(owners, owners)
        self.z = (amounts - self.means) / np.exp(self.log_deviations)
        normaliser = np.sum(self.log_deviations + 0.5 * float(np.log(2 * np.pi)))
        log_probabilities = (self.logs * self.chosen).sum(1) - (self.z**2).sum(1) / 2 - normaliser
        self.ratios = np.exp(log_probabilities - steps.log_probabilities)
        self.entropy = (
            normaliser + self.z.shape[1] / 2 - (self.probabilities * self.logs).sum(1).mean()
        )

    def gradient(self, weights: Array, entropy_weight: float) -> list[Array]:
        """That of mean(weights * log probability) + entropy_weight * entropy."""
        p, weights = self.probabilities, weights[:, None]
        entropy_slopes = -p * (self.logs - (p * self.logs) @ self.same)
        logits = weights * (self.chosen - p) + entropy_weight * entropy_slopes
        means = weights * self.z / np.exp(self.log_deviations)
        deviations = (weights * (self.z**2 - 1)).mean(0) + entropy_weight
        return [*self._backpropagate(np.c_[logits, means]), deviations]

    def times_fisher(self, direction: list[Array]) -> list[Array]:
        change = nn.tangent(self.layers, self.values, direction[:-1], self.actor.activation)
        logits, means = np.hsplit(change, [len(self.same)])
        logits = self.probabilities * (logits - (self.probabilities * logits) @ self.same)
        means = means / np.exp(2 * self.log_deviations)
        return [*self._backpropagate(np.c_[logits, means]), 2 * direction[-1]]

    def divergence(self, other: "Distribution") -> float:
        """The mean of KL(self || other)."""
        log_ratio = self.log_deviations - other.log_deviations
        gaps = (self.means - other.means) / np.exp(other.log_deviations)
        gaussians = (np.exp(2 * log_ratio) + gaps**2 - 1) / 2 - log_ratio
        return np.c_[self.probabilities * (self.logs - other.logs), gaussians].sum(1).mean()

    def _backpropagate(self, slopes: Array) -> list[Array]:
        return nn.backpropagate(
            self.layers, self.values, slopes / len(slopes), self.actor.activation
        )


def standardised(advantages: Array) -> Array:
    if len(advantages) == 1:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std(ddof=1) + 1e-8)


def critic_gradient(critic: list[Array], steps: Steps, activation: str = "tanh") -> list[Array]:
    """That of the mean squared error. Only an actor has Fourier features."""
    activation = "tanh" if activation == "fourier" else activation
    values = nn.activations(critic, steps.inputs, activation)
    errors = values[-1] - steps.returns[:, None]
    return nn.backpropagate(critic, values, 2 * errors / len(errors), activation)


def ppo(
    actor: Actor,
    critic: list[Array],
    adam: nn.Adam,
    batches: Iterable[Steps],
    *,
    learning_rate: float = 3e-4,
    clip: float = 0.2,
    value_weight: float = 0.5,
    entropy_bonus: float = 0.0,
) -> None:
    """Take a step on each batch. `adam` holds the actor's weights, and then the critic's."""
    for batch in batches:
        policy, advantages = Distribution(actor, batch), standardised(batch.advantages)
        gains = policy.ratios * advantages
        clipped = policy.ratios.clip(1 - clip, 1 + clip) * advantages < gains
        gradient = policy.gradient(-np.where(clipped, 0, gains), -entropy_bonus)
        gradient += [value_weight * g for g in critic_gradient(critic, batch, actor.activation)]
        adam.step(gradient, learning_rate)


def trpo(
    actor: Actor,
    rollout: Steps,
    *,
    kl: float = 0.01,
    conjugate_steps: int = 15,
    damping: float = 0.1,
    line_search: bool = True,
    entropy_bonus: float = 0.0,
) -> Actor:
    """Return the actor after its one step."""
    start, advantages = Distribution(actor, rollout), standardised(rollout.advantages)
    ends = np.cumsum([w.size for w in actor.weights])

    def flat(arrays: list[Array]) -> Array:
        return np.concatenate([array.ravel() for array in arrays])

    def shaped(vector: Array) -> list[Array]:
        return [
            p.reshape(w.shape) for p, w in zip(np.split(vector, ends), actor.weights, strict=False)
        ]

    def times_fisher(vector: Array) -> Array:
        return flat(start.times_fisher(shaped(vector))) + damping * vector

    def objective(policy: Distribution) -> float:
        return np.mean(policy.ratios * advantages) + entropy_bonus * policy.entropy

    search = residual = flat(start.gradient(start.ratios * advantages, entropy_bonus))
    direction = np.zeros_like(residual)
    for _ in range(conjugate_steps):
        product, size = times_fisher(search), residual @ residual
        length = size / (search @ product)
        direction, residual = direction + length * search, residual - length * product
        search = residual + (residual @ residual) / size * search

    step = np.sqrt(2 * kl / (direction @ times_fisher(direction))) * direction
    for trial in range(10):
        moved = Actor(
            shaped(flat(actor.weights) + 0.8**trial * step), actor.counts, actor.activation
        )
        policy = Distribution(moved, rollout)
        if not line_search or (
            objective(policy) > objective(start) and start.divergence(policy) < kl
        ):
            return moved
    return actor
