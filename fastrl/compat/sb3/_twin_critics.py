"""Stable-Baselines3's SAC, TD3 and DDPG on the kernels."""

import math
from typing import Any

import numpy as np
import stable_baselines3 as original
import torch
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3

from fastrl._base.arrays import Float32s
from fastrl._core import borrowed
from fastrl.compat.sb3._deferred import Deferred
from fastrl.compat.sb3._model import Engine
from fastrl.compat.sb3._networks import Network, Stack, draw, floats, layers_of
from fastrl.compat.sb3._off_policy import Batch, Figures, OffPolicy
from fastrl.compat.sb3._optimiser import Optimiser
from fastrl.compat.sb3._stock import require, require_one_of, require_stock


def _mean(values: Float32s) -> float:
    return float(values.sum()) / values.size  # NumPy's own takes several times as long.


def _tanh(values: Float32s) -> Float32s:
    return floats(torch.from_numpy(values).tanh())  # NumPy's saturates later, and Adam notices.


def _critics_of(owner: Any) -> list[Stack]:
    require_stock(owner, ContinuousCritic)
    return [Stack.of(owner, layers_of(network)) for network in owner.q_networks]


class _Critics(Engine):
    """An actor of squashed actions, and any number of critics with their target networks."""

    actor: Network

    def __init__(self, model: Any, policy_kind: type, *parts: str) -> None:
        super().__init__(model, policy_kind, "actor", "critic", "critic_target", *parts)
        self.size = math.prod(model.action_space.shape)  # Of an action.
        stacks, targets = _critics_of(model.critic), _critics_of(model.critic_target)
        require(len(stacks) == len(targets) > 0, "its critics and their targets differ in number")
        pairs = zip(stacks, targets, strict=True)
        critics = [self.add_network(1, *pair, actions=self.size) for pair in pairs]
        self.critics = [critic.core for critic in critics]
        gradients = dict(pair for critic in critics for pair in critic.gradients.items())
        self._critic_optimiser = Optimiser(model.critic.optimizer, gradients)
        self.scheduled = [model.actor.optimizer, model.critic.optimizer]

    def unscaled(self, actions: Float32s) -> Any:
        return self.policy.unscale_action(actions.reshape(-1, *self.policy.action_space.shape))

    def values(
        self, critics: list[Any], observations: Float32s, actions: Float32s, by_target: bool = False
    ) -> Float32s:
        """Those of each critic, (critics, rows, 1)."""
        inputs = np.concatenate([observations, actions], axis=1)
        return np.array(borrowed.forward(critics, [inputs] * len(critics), by_target))

    def next_values(self, batch: Batch, actions: Float32s) -> Float32s:
        """The lowest of the targets' values at the next observations."""
        return self.values(self.critics, batch.next_observations, actions, True).min(axis=0)

    def fit_critics(self, batch: Batch, next_values: Float32s, weight: float) -> float:
        """Step against `weight` times the sum of their mean squared errors, and return that."""
        targets = batch.rewards + batch.discounts * next_values
        errors = self.values(self.critics, batch.observations, batch.actions) - targets
        slopes = errors * (2 * weight / len(targets))
        self._critic_optimiser.step(borrowed.backward(self.critics, list(slopes)))
        return float(np.vdot(errors, slopes)) / 2

    def action_slopes(self, critics: list[Any], slopes: Float32s) -> Float32s:
        """Take the slopes at what `values` last gave back to its actions."""
        return np.add.reduce(borrowed.backward_to_actions(critics, list(slopes)))


class _SoftActor(_Critics):
    def __init__(self, model: Any) -> None:
        super().__init__(model, sac.SACPolicy)
        actor = model.actor
        require_stock(actor, sac.Actor)
        require_one_of(actor.action_dist, [SquashedDiagGaussianDistribution], "its distribution")
        layers = layers_of(actor.latent_pi), [actor.mu, actor.log_std]
        self.actor = self.add_network(
            2 * self.size, Stack(actor, actor.features_extractor, *layers)
        )
        self.actor_optimiser = Optimiser(actor.optimizer, self.actor.gradients)

        self.temperature_optimiser = None
        if model.ent_coef_optimizer is not None:
            require(model.log_ent_coef is not None, "it lacks a log_ent_coef")
            gradient = torch.empty_like(model.log_ent_coef)
            gradients = {model.log_ent_coef: gradient}
            self.temperature_optimiser = Optimiser(model.ent_coef_optimizer, gradients)
            self.temperature_slope = floats(gradient)
            self.scheduled.append(model.ent_coef_optimizer)

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        outputs, shape = self.actor.evaluate(rows), (len(rows), self.size)
        noise = np.zeros(shape, np.float32) if deterministic else draw(torch.Tensor.normal_, *shape)
        means, log_std = outputs[:, : self.size], outputs[:, self.size :]
        log_std = np.minimum(np.maximum(log_std, sac.LOG_STD_MIN), sac.LOG_STD_MAX)
        action_dist = self.policy.actor.action_dist
        action_dist.distribution = Deferred(action_dist, means, log_std)
        return self.unscaled(self.distribution().sample(outputs, noise)[0])

    def distribution(self) -> borrowed.SquashedGaussian:
        epsilon = self.policy.actor.action_dist.epsilon
        return borrowed.SquashedGaussian(self.size, sac.LOG_STD_MIN, sac.LOG_STD_MAX, epsilon)


class SAC(OffPolicy, original.SAC):  # type: ignore[misc]
    """Stable-Baselines3's SAC, with its arguments and results, on fastrl's kernels.

    What the kernels cannot run is left to the original code, and `compiled` says so.

    Example:
        >>> model = SAC("MlpPolicy", "Pendulum-v1", device="cpu").learn(110)
        >>> print(model.compiled)
        compiled
    """

    _engine_kind = _SoftActor

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self._train(gradient_steps, batch_size)

    def _update(self, engine: _SoftActor, step: int, batch_size: int) -> Figures:
        batch = self._draw(engine, batch_size)
        rows, policy = len(batch.rewards), engine.distribution()
        learned = engine.temperature_optimiser
        temperature = math.exp(self.log_ent_coef.item()) if learned else self.ent_coef_tensor.item()
        yield "ent_coef", temperature

        # One pass draws the actions at the observations, and after them those at the next ones.
        now, then = slice(rows), slice(rows, None)
        observations = np.concatenate([batch.observations, batch.next_observations])
        draws = np.concatenate([draw(torch.Tensor.normal_, rows, engine.size) for _ in range(2)])
        (outputs,) = borrowed.forward([engine.actor.core], [observations], False)
        actions, log_probabilities = policy.sample(outputs, draws)

        onward = engine.next_values(batch, actions[then]) - temperature * log_probabilities[then]
        yield "critic_loss", engine.fit_critics(batch, onward, 0.5)

        entropy = -_mean(log_probabilities[now])
        if learned:
            engine.temperature_slope[...] = slope = entropy - self.target_entropy
            yield "ent_coef_loss", self.log_ent_coef.item() * slope
            learned.step(abs(slope))

        # The actor's loss is the mean of -(the lowest critic's value + temperature * entropy).
        values = engine.values(engine.critics, batch.observations, actions[now])
        is_lowest = np.arange(len(values))[:, None, None] == values.argmin(axis=0)
        slopes = engine.action_slopes(engine.critics, is_lowest * np.float32(-1 / rows))
        slopes = policy.gradient(outputs[now], draws[now], actions[now], slopes, temperature / rows)
        engine.actor_optimiser.step(borrowed.backward([engine.actor.core], [slopes]))
        yield "actor_loss", -_mean(values.min(axis=0)) - temperature * entropy

        if step % self.target_update_interval == 0:
            borrowed.move_targets(engine.critics, self.tau)


class _DeterministicActor(_Critics):
    def __init__(self, model: Any) -> None:
        super().__init__(model, td3.TD3Policy, "actor_target")
        stacks = []
        for owner in model.actor, model.actor_target:
            require_stock(owner, td3.Actor)
            *modules, squash = layers_of(owner.mu)
            require_one_of(squash, [torch.nn.Tanh], "its actor's last module")
            stacks.append(Stack.of(owner, modules))
        self.actor = self.add_network(self.size, *stacks)
        self.actor_optimiser = Optimiser(model.actor.optimizer, self.actor.gradients)

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        return self.unscaled(_tanh(self.actor.evaluate(rows)))


class TD3(OffPolicy, original.TD3):  # type: ignore[misc]
    """Stable-Baselines3's TD3, with its arguments and results, on fastrl's kernels.

    What the kernels cannot run is left to the original code, and `compiled` says so.

    Example:
        >>> model = TD3("MlpPolicy", "Pendulum-v1", device="cpu").learn(110)
        >>> print(model.compiled)
        compiled
    """

    _engine_kind = _DeterministicActor

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._train(gradient_steps, batch_size)

    def _update(self, engine: _DeterministicActor, step: int, batch_size: int) -> Figures:
        batch = self._draw(engine, batch_size)
        actor = [engine.actor.core]
        noise = draw(torch.Tensor.normal_, *batch.actions.shape) * float(self.target_policy_noise)
        noise = noise.clip(-float(self.target_noise_clip), float(self.target_noise_clip))
        (outputs,) = borrowed.forward(actor, [batch.next_observations], True)
        actions = (_tanh(outputs) + noise).clip(-1, 1)
        yield "critic_loss", engine.fit_critics(batch, engine.next_values(batch, actions), 1)
        if (self._n_updates + 1) % self.policy_delay:
            return

        # The actor's loss is the mean of -(the first critic's value).
        actions = _tanh(borrowed.forward(actor, [batch.observations], False)[0])
        first = engine.critics[:1]
        values = engine.values(first, batch.observations, actions)
        slopes = engine.action_slopes(first, np.full_like(values, -1 / len(actions)))
        engine.actor_optimiser.step(borrowed.backward(actor, [slopes * (1 - actions**2)]))
        yield "actor_loss", -_mean(values)

        borrowed.move_targets(engine.critics + actor, self.tau)


class DDPG(TD3, original.DDPG):  # type: ignore[misc]
    """Stable-Baselines3's DDPG, which is a TD3 with other defaults, on fastrl's kernels.

    Example:
        >>> model = DDPG("MlpPolicy", "Pendulum-v1", device="cpu").learn(110)
        >>> print(model.compiled)
        compiled
    """
