"""Stable-Baselines3's PPO and A2C on the kernels."""

import math
from typing import Any, NamedTuple

import numpy as np
import stable_baselines3 as original
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.utils import explained_variance, obs_as_tensor

from fastrl._base.arrays import Float32s
from fastrl._core import borrowed
from fastrl.compat.sb3._distributions import distribution_of
from fastrl.compat.sb3._model import CompiledModel, Engine
from fastrl.compat.sb3._networks import Stack, floats, layers_of
from fastrl.compat.sb3._optimiser import Optimiser
from fastrl.compat.sb3._shortcuts import adder, quick_steps
from fastrl.compat.sb3._stock import require, require_stock


class _Batch(NamedTuple):
    observations: Float32s
    actions: Float32s
    old_values: Float32s
    old_log_probabilities: Float32s
    advantages: Float32s
    returns: Float32s


class _ActorCritic(Engine):
    def __init__(self, model: Any) -> None:
        super().__init__(model, ActorCriticPolicy)
        policy, trunks = self.policy, self.policy.mlp_extractor
        require_stock(model.rollout_buffer, RolloutBuffer)
        require_stock(trunks, MlpExtractor)
        require(not policy.squash_output, "it squashes its actions")
        if policy.share_features_extractor:
            self.observations.require_flattened(policy.features_extractor)

        self.distribution = distribution_of(policy)
        actor = policy.pi_features_extractor, layers_of(trunks.policy_net), [policy.action_net]
        critic = policy.vf_features_extractor, layers_of(trunks.value_net), [policy.value_net]
        self.actor = self.add_network(self.distribution.outputs, Stack(policy, *actor))
        self.critic = self.add_network(1, Stack(policy, *critic))
        self.both = [self.actor.core, self.critic.core]
        gradients = self.actor.gradients | self.critic.gradients | self.distribution.gradients
        self.scheduled, self.optimiser = policy.optimizer, Optimiser(policy.optimizer, gradients)

    def act(self, rows: Float32s, deterministic: bool) -> Any:
        actions = self.distribution.act(self.actor.evaluate(rows), deterministic)
        space = self.policy.action_space
        return _within(space, actions.reshape(-1, *space.shape))

    def explore(self, observations: Any) -> tuple[Any, Any, Any]:
        """What calling the policy gives, but with the actions as an array."""
        rows = self.observations.rows(observations)
        outputs, values = self.actor.evaluate(rows), self.critic.evaluate(rows)
        actions = self.distribution.act(outputs, deterministic=False)
        log_probabilities = self.distribution.log_probabilities(outputs, actions)
        actions = actions.reshape(-1, *self.policy.action_space.shape)
        return actions, torch.from_numpy(values), torch.from_numpy(log_probabilities)

    def shuffled(self, buffer: Any) -> _Batch:
        """The whole rollout, in the order that the original's batches would come in."""
        (samples,) = buffer.get(None)
        return _Batch(self.observations.rows(samples.observations), *map(floats, samples[1:]))


class _OnPolicy(CompiledModel):
    _engine_kind = _ActorCritic
    _last_obs: Any
    _last_episode_starts: Any

    def collect_rollouts(
        self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        if not self.compiled:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        self._compile().engine.set_training_mode(False)
        with quick_steps(env):
            return self._collect(env, callback, rollout_buffer, n_rollout_steps)

    def _collect(self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        rollout_buffer.reset()
        callback.on_rollout_start()

        # Callbacks read and edit these variables, so they have the original's names and types.
        n_steps = 0
        while n_steps < n_rollout_steps:
            obs_tensor = _as_tensors(self._last_obs)
            actions, values, log_probs = self._explore(self._last_obs)
            clipped_actions = _within(self.action_space, actions)
            new_obs, rewards, dones, infos = env.step(clipped_actions)
            self.num_timesteps += env.num_envs
            callback.update_locals(locals())
            if not callback.on_step():
                return False

            self._update_info_buffer(infos, dones)
            for idx, done in enumerate(dones):
                if done and _timed_out(infos[idx]):
                    terminal_obs = self.policy.obs_to_tensor(infos[idx]["terminal_observation"])[0]
                    terminal_value = self._values(terminal_obs)[0]
                    rewards[idx] += self.gamma * terminal_value.item()
            if isinstance(self.action_space, spaces.Discrete):
                actions = actions[:, None]
            adder(rollout_buffer)(
                self._last_obs, actions, rewards, self._last_episode_starts, values, log_probs
            )
            self._last_obs, self._last_episode_starts, n_steps = new_obs, dones, n_steps + 1

        values = self._values(_as_tensors(new_obs))
        rollout_buffer.compute_returns_and_advantage(last_values=values, dones=dones)
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True

    # A callback may at any step change the policy into one that only PyTorch can run.

    def _explore(self, observations: Any) -> tuple[Any, Any, Any]:
        if engine := self._compile(acting=True).engine:
            return engine.explore(observations)
        with torch.no_grad():
            actions, values, log_probs = self.policy(obs_as_tensor(observations, self.device))
        return actions.cpu().numpy(), values, log_probs

    def _values(self, tensors: Any) -> Any:
        if engine := self._compile(acting=True).engine:
            return torch.from_numpy(engine.critic.evaluate(engine.observations.rows(tensors)))
        with torch.no_grad():
            return self.policy.predict_values(tensors)

    def train(self) -> None:
        engine = self._compile().engine
        if engine is None:
            return super().train()
        engine.set_training_mode(True)
        self._update_learning_rate(engine.scheduled)
        with engine.lock:
            figures = self._improve(engine)

        rollout = self.rollout_buffer
        figures["explained_variance"] = explained_variance(
            rollout.values.ravel(), rollout.returns.ravel()
        )
        if hasattr(self.policy, "log_std"):
            figures["std"] = float(np.exp(floats(self.policy.log_std)).mean())
        for name, figure in figures.items():
            self.logger.record(f"train/{name}", figure)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _improve(self, engine: _ActorCritic) -> dict[str, float]:
        """Learn from the rollout, and return what there is to log."""
        raise NotImplementedError

    def _step(self, engine: _ActorCritic, slopes: Float32s, norm: float, errors: Float32s) -> None:
        """Step against what `surrogate` has found, and the critic's squared errors."""
        value_slopes = errors * float(2 * self.vf_coef / len(errors))
        norm = math.hypot(norm, borrowed.backward(engine.both, [slopes, value_slopes]))
        engine.optimiser.step(norm, float(self.max_grad_norm))


class PPO(_OnPolicy, original.PPO):  # type: ignore[misc]
    """Stable-Baselines3's PPO, with its arguments and results, on fastrl's kernels.

    What the kernels cannot run is left to the original code, and `compiled` says so.

    Example:
        >>> model = PPO("MlpPolicy", "CartPole-v1", n_steps=64, device="cpu").learn(128)
        >>> print(model.compiled)
        compiled
    """

    def _improve(self, engine: _ActorCritic) -> dict[str, float]:
        progress = self._current_progress_remaining
        clips = {"clip_range": self.clip_range(progress)}
        if self.clip_range_vf is not None:
            clips["clip_range_vf"] = self.clip_range_vf(progress)

        batches: list[tuple[float, ...]] = []
        for epoch in range(self.n_epochs):
            first_of_epoch = len(batches)
            stopped = self._epoch(engine, batches, *map(float, clips.values()))
            self._n_updates += 1
            if stopped:
                if self.verbose >= 1:
                    print(f"Early stopping at step {epoch}: the KL divergence passed target_kl")
                break

        value_loss, policy_loss, entropy, kl, clipped = np.transpose(batches)
        loss = policy_loss - float(self.ent_coef) * entropy + float(self.vf_coef) * value_loss
        return clips | {
            "policy_gradient_loss": policy_loss.mean(),
            "value_loss": value_loss.mean(),
            "entropy_loss": -entropy.mean(),
            "loss": loss[-1],
            "approx_kl": kl[first_of_epoch:].mean(),
            "clip_fraction": clipped.mean(),
        }

    def _epoch(
        self, engine: _ActorCritic, log: list[Any], clip: float, value_clip: float | None = None
    ) -> bool:
        """Add each batch's figures to `log`, and return whether `target_kl` has cut it short."""
        rollout, bonus = engine.shuffled(self.rollout_buffer), float(self.ent_coef)
        for first in range(0, len(rollout.returns), self.batch_size):
            batch = _Batch(*[column[first : first + self.batch_size] for column in rollout])
            advantages = batch.advantages
            if self.normalize_advantage and len(advantages) > 1:
                advantages = _standardised(advantages)
            outputs, values = borrowed.forward(engine.both, [batch.observations] * 2, False)
            slopes, norm, figures = engine.distribution.surrogate(
                outputs, batch.actions, batch.old_log_probabilities, advantages, clip, bonus
            )

            errors = live_errors = values[:, 0] - batch.returns
            if value_clip is not None:
                change = values[:, 0] - batch.old_values
                errors = batch.old_values + change.clip(-value_clip, value_clip) - batch.returns
                live_errors = errors * (abs(change) <= value_clip)

            log.append((float(errors @ errors) / len(errors), *figures))
            _, _, kl, _ = figures
            if self.target_kl is not None and kl > 1.5 * self.target_kl:
                return True
            self._step(engine, slopes, norm, live_errors)
        return False


class A2C(_OnPolicy, original.A2C):  # type: ignore[misc]
    """Stable-Baselines3's A2C, with its arguments and results, on fastrl's kernels.

    What the kernels cannot run is left to the original code, and `compiled` says so.

    Example:
        >>> model = A2C("MlpPolicy", "CartPole-v1", device="cpu").learn(100)
        >>> print(model.compiled)
        compiled
    """

    def _improve(self, engine: _ActorCritic) -> dict[str, float]:
        batch = engine.shuffled(self.rollout_buffer)
        advantages = batch.advantages
        if self.normalize_advantage:
            advantages = _standardised(advantages)
        outputs, values = borrowed.forward(engine.both, [batch.observations] * 2, False)

        # Where the ratio is 1, the surrogate's gradient is the plain policy gradient.
        log_probabilities = engine.distribution.log_probabilities(outputs, batch.actions)
        slopes, norm, (_, entropy, _, _) = engine.distribution.surrogate(
            outputs, batch.actions, log_probabilities, advantages, math.inf, float(self.ent_coef)
        )
        errors = values[:, 0] - batch.returns
        self._step(engine, slopes, norm, errors)
        self._n_updates += 1
        return {
            "policy_loss": -float(advantages @ log_probabilities) / len(errors),
            "value_loss": float(errors @ errors) / len(errors),
            "entropy_loss": -entropy,
        }


def _timed_out(info: dict[str, Any]) -> bool:
    return bool(info.get("TimeLimit.truncated")) and info.get("terminal_observation") is not None


def _standardised(advantages: Float32s) -> Float32s:
    centred = advantages - advantages.sum() / len(advantages)
    return centred / (np.sqrt(centred @ centred / (len(centred) - 1)) + 1e-8)


def _within(space: Any, actions: Any) -> Any:
    return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions


def _as_tensors(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: torch.as_tensor(part) for key, part in observations.items()}
    return torch.from_numpy(observations)
