"""Stable-Baselines3's DQN on the kernels."""

from typing import Any

import numpy as np
import stable_baselines3 as original
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from fastrl._base.arrays import Float32s
from fastrl._core import borrowed
from fastrl.compat.sb3._model import Engine
from fastrl.compat.sb3._networks import Stack, layers_of
from fastrl.compat.sb3._off_policy import Batch, Figures, OffPolicy
from fastrl.compat.sb3._optimiser import Optimiser
from fastrl.compat.sb3._stock import require_stock


class QEngine(Engine):
    def __init__(self, model: Any) -> None:
        super().__init__(model, DQNPolicy, "q_net", "q_net_target")
        stacks = []
        for owner in model.q_net, model.q_net_target:
            require_stock(owner, QNetwork)
            stacks.append(Stack.of(owner, layers_of(owner.q_net)))
        self._network = self.add_network(int(model.action_space.n), *stacks)
        self.scheduled = self.policy.optimizer
        self._optimiser = Optimiser(self.policy.optimizer, self._network.gradients)

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        return self._network.evaluate(rows).argmax(axis=1)

    def descend(
        self, batch: Batch, weights: Float32s | None, max_norm: float
    ) -> tuple[float, Float32s]:
        """Step against the weighted Huber loss. Returns that, and the TD errors."""
        network = [self._network.core]
        (onward,) = borrowed.forward(network, [batch.next_observations], True)
        (values,) = borrowed.forward(network, [batch.observations], False)
        slopes, loss, errors = borrowed.td_loss(
            values, batch.actions, batch.rewards, batch.discounts, onward, weights
        )
        self._optimiser.step(borrowed.backward(network, [slopes]), float(max_norm))
        return loss, errors


class DQN(OffPolicy, original.DQN):  # type: ignore[misc]
    """Stable-Baselines3's DQN, with its arguments and results, on fastrl's kernels.

    What the kernels cannot run is left to the original code, and `compiled` says so.

    Example:
        >>> model = DQN("MlpPolicy", "CartPole-v1", device="cpu").learn(200)
        >>> print(model.compiled)
        compiled
    """

    _engine_kind = QEngine

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._train(gradient_steps, batch_size)

    def _update(self, engine: QEngine, step: int, batch_size: int) -> Figures:
        loss, _ = engine.descend(self._draw(engine, batch_size), None, self.max_grad_norm)
        yield "loss", loss

    def _act(self, engine: Engine, rows: Float32s, deterministic: bool) -> Any:
        if not deterministic and np.random.rand() < self.exploration_rate:  # noqa: NPY002
            return np.array([self.action_space.sample() for _ in range(len(rows))])
        return super()._act(engine, rows, deterministic)
