"""What the compiled DQN, SAC and TD3 share: their batches, and the frame of their `train`."""

import copy
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common import buffers

from fastrl._base.arrays import Float32s
from fastrl.compat.sb3._model import CompiledModel, Engine
from fastrl.compat.sb3._networks import floats

Figures = Iterator[tuple[str, float]]


class Batch(NamedTuple):
    observations: Float32s
    actions: Float32s
    next_observations: Float32s
    rewards: Float32s  # (rows, 1), like the next.
    discounts: Float32s  # What multiplies the next value, which is 0 after a termination.


class OffPolicy(CompiledModel):
    def collect_rollouts(self, *args: Any, **kwargs: Any) -> Any:
        # The original starts by setting the policy's mode, which takes as long as acting for a
        # whole rollout. The engine takes that one call, before any of the user's code runs.
        attributes, last = vars(self.policy), self._compilation

        def set_once(mode: bool) -> None:
            del attributes["set_training_mode"]
            last.engine.set_training_mode(mode)

        if last and last.engine:
            attributes.setdefault("set_training_mode", set_once)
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
        buffer = self.replay_buffer
        if type(buffer).__module__ == buffers.__name__:
            # These spend half their time making tensors, and a copy will do as drawing changes none.
            buffer = copy.copy(buffer)
            buffer.to_torch = np.asarray
        return self._as_batch(engine, buffer.sample(batch_size, env=self._vec_normalize_env))

    def _as_batch(self, engine: Engine, samples: Any) -> Batch:
        discounts = getattr(samples, "discounts", None)  # Only n-step returns have them.
        return Batch(
            engine.observations.rows(samples.observations),
            floats(samples.actions),
            engine.observations.rows(samples.next_observations),
            floats(samples.rewards),
            (1 - floats(samples.dones)) * floats(self.gamma if discounts is None else discounts),
        )
