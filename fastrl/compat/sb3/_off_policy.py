"""What the compiled DQN, SAC and TD3 share: their batches, and the frame of their `train`."""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from fastrl._base.arrays import Float32s
from fastrl.compat.sb3._model import CompiledModel, Engine
from fastrl.compat.sb3._networks import floats
from fastrl.compat.sb3._stock import is_original

Figures = Iterator[tuple[str, float]]

_arrays = attrgetter("observations", "actions", "next_observations", "rewards", "dones", "timeouts")


class Batch(NamedTuple):
    observations: Float32s
    actions: Float32s
    next_observations: Float32s
    rewards: Float32s  # (rows, 1), like the next.
    discounts: Float32s  # What multiplies the next value, which is 0 after a termination.


class OffPolicy(CompiledModel):
    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        if self._compilation and self._compilation.engine:
            _intercept_mode(self.policy, self._compilation.engine)
        return super().collect_rollouts(*args, **kwargs)

    def _train(self, gradient_steps: int, batch_size: int) -> None:
        engine = self._compile().engine
        if engine is None:
            return self._train_in_pytorch(gradient_steps, batch_size)
        engine.set_training_mode(True)
        self._update_learning_rate(engine.optimizers)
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
        if not _is_plain(buffer):
            return self._as_batch(engine, buffer.sample(batch_size, env=env))

        # These are the buffer's own draws. Its `sample` would take longer than a small update.
        slots = np.random.randint(buffer.size(), size=batch_size)  # noqa: NPY002
        if buffer.n_envs > 1:
            slots = slots * buffer.n_envs + np.random.randint(buffer.n_envs, size=batch_size)  # noqa: NPY002
        obs, actions, next_obs, rewards, dones, timeouts = [
            array.reshape(-1, *array.shape[2:]).take(slots, axis=0) for array in _arrays(buffer)
        ]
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


def _intercept_mode(policy: Any, engine: Engine) -> None:
    """Hand the next call of `set_training_mode` to the engine, whose way is far quicker.

    The original's `collect_rollouts` starts with that call, so no user code sees this.
    """

    def set_once(mode: bool) -> None:
        del policy.__dict__["set_training_mode"]
        engine.set_training_mode(mode)

    policy.__dict__.setdefault("set_training_mode", set_once)


def _is_plain(buffer: Any) -> bool:
    return (
        type(buffer) is ReplayBuffer
        and not buffer.optimize_memory_usage
        and is_original(buffer.sample)
        and is_original(buffer._get_samples)
    )
