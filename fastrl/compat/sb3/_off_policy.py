"""What the compiled DQN, SAC and TD3 share: their batches, and the frame of their `train`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastrl._base.arrays import Float32s
from fastrl.compat.sb3._model import CompiledModel, Engine
from fastrl.compat.sb3._networks import floats
from fastrl.compat.sb3._shortcuts import draw_columns, intercept_mode, is_plain, quick_steps

Figures = Iterator[tuple[str, float]]


class Batch(NamedTuple):
    observations: Float32s
    actions: Float32s
    next_observations: Float32s
    rewards: Float32s  # (rows, 1), like the next.
    discounts: Float32s  # What multiplies the next value, which is 0 after a termination.


class OffPolicy(CompiledModel):
    def collect_rollouts(self, env: Any, *args: Any, **kwargs: Any) -> Any:
        if self._compilation and self._compilation.engine:
            intercept_mode(self.policy, self._compilation.engine.set_training_mode)
        with quick_steps(env):
            return super().collect_rollouts(env, *args, **kwargs)

    def _train(self, gradient_steps: int, batch_size: int) -> None:
        engine = self._compile().engine
        if engine is None:
            return self._train_in_pytorch(gradient_steps, batch_size)
        engine.set_training_mode(True)
        self._update_learning_rate(engine.scheduled)
        log = defaultdict(list)
        with engine.lock:
            for step in range(gradient_steps):
                for name, figure in self._update(engine, step, batch_size):
                    log[name].append(figure)
                self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, figures in log.items():
            self.logger.record(f"train/{name}", sum(figures) / len(figures))

    def _train_in_pytorch(self, gradient_steps: int, batch_size: int) -> None:
        super().train(gradient_steps, batch_size)

    def _update(self, engine: Any, step: int, batch_size: int) -> Figures:
        """Take update number `step` of this `train`, and yield what there is to log."""
        raise NotImplementedError

    def _draw(self, engine: Engine, batch_size: int) -> Batch:
        buffer, env = self.replay_buffer, self._vec_normalize_env
        if not is_plain(buffer):
            return self._as_batch(engine, buffer.sample(batch_size, env=env))

        obs, actions, next_obs, rewards, dones, timeouts = draw_columns(buffer, batch_size)
        rewards, ends = rewards[:, None], dones * (1 - timeouts)
        if env is not None:
            obs, next_obs = env.normalize_obs(obs), env.normalize_obs(next_obs)
            rewards = env.normalize_reward(rewards)
        rows, discounts = engine.observations.rows, floats((1 - ends[:, None]) * self.gamma)
        return Batch(rows(obs), floats(actions), rows(next_obs), floats(rewards), discounts)

    def _as_batch(self, engine: Engine, samples: Any) -> Batch:
        discounts = getattr(samples, "discounts", None)  # Only n-step returns have them.
        return Batch(
            engine.observations.rows(samples.observations),
            floats(samples.actions),
            engine.observations.rows(samples.next_observations),
            floats(samples.rewards),
            (1 - floats(samples.dones)) * floats(self.gamma if discounts is None else discounts),
        )
