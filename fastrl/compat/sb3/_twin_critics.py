"""Stable-Baselines3's SAC and TD3 on the kernels."""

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
from fastrl._core import mirror
from fastrl.compat.sb3._model import Engine
from fastrl.compat.sb3._networks import Network, draw, floats, layers_of
from fastrl.compat.sb3._off_policy import Batch, Figures, OffPolicy
from fastrl.compat.sb3._optimiser import Optimiser
from fastrl.compat.sb3._stock import require, require_one_of, require_stock

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


class _Critics(Engine):
    """An actor of squashed actions, and any number of critics with their target networks."""

    actor: Network

    def __init__(self, model: Any, policy_kind: type, *parts: str) -> None:
        super().__init__(model, policy_kind, "actor", "critic", "critic_target", *parts)
        self.size = math.prod(model.action_space.shape)  # Of an action.
        critics, targets = self._add_critics(model.critic), self._add_critics(model.critic_target)
        alike = [each.sizes for each in critics] == [each.sizes for each in targets]
        require(critics and alike, "its critics and their targets differ in shape")
        self.critics = [critic.core for critic in critics]
        self.targets = [target.core for target in targets]
        gradients = dict(pair for critic in critics for pair in critic.gradients.items())
        self._critic_optimiser = Optimiser(model.critic.optimizer, gradients)
        self.optimizers = [model.actor.optimizer, model.critic.optimizer]

    def _add_critics(self, owner: Any) -> list[Network]:
        require_stock(owner, ContinuousCritic)
        return [self.add_sequence(owner, each, 1, self.size) for each in owner.q_networks]

    def unscaled(self, actions: Float32s) -> Any:
        return self.policy.unscale_action(actions.reshape(-1, *self.policy.action_space.shape))

    def values(self, critics: list[Any], observations: Float32s, actions: Float32s) -> Float32s:
        """Those of each critic, (critics, rows, 1)."""
        inputs = np.concatenate([observations, actions], axis=1)
        return np.array(mirror.forward(critics, [inputs] * len(critics)))

    def fit_critics(self, batch: Batch, next_values: Float32s, weight: float) -> float:
        """Step against `weight` times the sum of their mean squared errors, and return that."""
        targets = batch.rewards + batch.discounts * next_values
        errors = self.values(self.critics, batch.observations, batch.actions) - targets
        slopes = errors * (2 * weight / len(targets))
        self._critic_optimiser.step(mirror.backward(self.critics, list(slopes)))
        return float(np.vdot(errors, slopes)) / 2

    def action_slopes(self, critics: list[Any], slopes: Float32s) -> Float32s:
        """Take the slopes at what `values` last gave back to its actions."""
        return np.add.reduce(mirror.backward_to_input(critics, list(slopes), self.size))


class _SoftActor(_Critics):
    def __init__(self, model: Any) -> None:
        super().__init__(model, sac.SACPolicy)
        actor = model.actor
        require_stock(actor, sac.Actor)
        require_one_of(actor.action_dist, [SquashedDiagGaussianDistribution], "its distribution")
        hidden, heads = layers_of(actor.latent_pi), [actor.mu, actor.log_std]
        self.actor = self.add_network(actor, actor.features_extractor, hidden, heads, 2 * self.size)
        self.actor_optimiser = Optimiser(actor.optimizer, self.actor.gradients)

        self.temperature_optimiser = None
        if model.ent_coef_optimizer is not None:
            require(model.log_ent_coef is not None, "it lacks a log_ent_coef")
            gradient = torch.empty_like(model.log_ent_coef)
            gradients = {model.log_ent_coef: gradient}
            self.temperature_optimiser = Optimiser(model.ent_coef_optimizer, gradients)
            self.temperature_slope = floats(gradient)
            self.optimizers.append(model.ent_coef_optimizer)

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        means, log_deviations = self.split(self.actor.evaluate(rows))
        if not deterministic:
            means = means + np.exp(log_deviations) * draw(torch.Tensor.normal_, *means.shape)
        return self.unscaled(np.tanh(means))

    def split(self, outputs: Float32s) -> tuple[Float32s, Float32s]:
        """The means and the log deviations."""
        log_deviations = outputs[:, self.size :].clip(sac.LOG_STD_MIN, sac.LOG_STD_MAX)
        return outputs[:, : self.size], log_deviations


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
        rows, epsilon = len(batch.rewards), self.actor.action_dist.epsilon
        learned = engine.temperature_optimiser
        temperature = math.exp(self.log_ent_coef.item()) if learned else self.ent_coef_tensor.item()
        yield "ent_coef", temperature

        # One pass draws the actions at the observations, and after them those at the next ones.
        now, then = slice(rows), slice(rows, None)
        observations = np.concatenate([batch.observations, batch.next_observations])
        (outputs,) = mirror.forward([engine.actor.core], [observations])
        means, log_deviations = engine.split(outputs)
        noise = np.concatenate([draw(torch.Tensor.normal_, rows, engine.size) for _ in range(2)])
        offsets = np.exp(log_deviations) * noise
        actions = np.tanh(means + offsets)
        squash = 1 - actions**2
        surprises = noise**2 / 2 + log_deviations + _HALF_LOG_TWO_PI + np.log(squash + epsilon)
        entropies = surprises.sum(axis=1, keepdims=True)

        onward = engine.values(engine.targets, batch.next_observations, actions[then]).min(axis=0)
        yield "critic_loss", engine.fit_critics(batch, onward + temperature * entropies[then], 0.5)

        entropy = float(entropies[now].mean())
        if learned:
            engine.temperature_slope[...] = slope = entropy - self.target_entropy
            yield "ent_coef_loss", self.log_ent_coef.item() * slope
            learned.step(abs(slope))

        # The actor's loss is the mean of -(the lowest critic's value + temperature * entropy).
        values = engine.values(engine.critics, batch.observations, actions[now])
        is_lowest = np.arange(len(values))[:, None, None] == values.argmin(axis=0)
        from_values = engine.action_slopes(engine.critics, floats(is_lowest) * (-1 / rows))
        from_entropy = actions[now] * (2 * temperature / rows) / (squash[now] + epsilon)
        mean_slopes = (from_values + from_entropy) * squash[now]
        is_free = log_deviations[now] == outputs[now, engine.size :]
        deviation_slopes = (mean_slopes * offsets[now] - temperature / rows) * is_free
        slopes = np.concatenate([mean_slopes, deviation_slopes], axis=1)
        engine.actor_optimiser.step(mirror.backward([engine.actor.core], [slopes]))
        yield "actor_loss", -float(values.min(axis=0).mean()) - temperature * entropy

        if step % self.target_update_interval == 0:
            mirror.move_towards(engine.targets, engine.critics, self.tau)


class _DeterministicActor(_Critics):
    def __init__(self, model: Any) -> None:
        super().__init__(model, td3.TD3Policy, "actor_target")
        self.actor, self.target_actor = map(self._add_actor, (model.actor, model.actor_target))
        alike = self.actor.sizes == self.target_actor.sizes
        require(alike, "its actor and the actor's target differ in shape")
        self.actor_optimiser = Optimiser(model.actor.optimizer, self.actor.gradients)

    def _add_actor(self, owner: Any) -> Network:
        require_stock(owner, td3.Actor)
        *layers, squash = layers_of(owner.mu)
        require_one_of(squash, [torch.nn.Tanh], "its actor's last module")
        return self.add_network(owner, owner.features_extractor, layers[:-1], layers[-1:], self.size)

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        return self.unscaled(np.tanh(self.actor.evaluate(rows)))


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
        actor, target_actor = [engine.actor.core], [engine.target_actor.core]
        (outputs,) = mirror.forward(target_actor, [batch.next_observations])
        noise = draw(torch.Tensor.normal_, *outputs.shape) * float(self.target_policy_noise)
        clip = float(self.target_noise_clip)
        actions = (np.tanh(outputs) + noise.clip(-clip, clip)).clip(-1, 1)
        onward = engine.values(engine.targets, batch.next_observations, actions).min(axis=0)
        yield "critic_loss", engine.fit_critics(batch, onward, 1)
        if (self._n_updates + 1) % self.policy_delay:
            return

        # The actor's loss is the mean of -(the first critic's value).
        actions = np.tanh(mirror.forward(actor, [batch.observations])[0])
        first = engine.critics[:1]
        values = engine.values(first, batch.observations, actions)
        slopes = engine.action_slopes(first, np.full_like(values, -1 / len(actions)))
        engine.actor_optimiser.step(mirror.backward(actor, [slopes * (1 - actions**2)]))
        yield "actor_loss", -float(values.mean())

        mirror.move_towards(engine.targets, engine.critics, self.tau)
        mirror.move_towards(target_actor, actor, self.tau)
