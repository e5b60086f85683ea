"""Stable-Baselines3's DQN, with its training step rewritten for prioritized replay."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import DQN

from fastrl._base import checks
from fastrl.compat.sb3._buffers import PrioritizedReplayBuffer


class PrioritizedDQN(DQN):  # type: ignore[misc]
    """Stable-Baselines3's DQN on prioritized replay (Schaul and others, 2016).

    Transitions are drawn in proportion to (|TD error| + 1e-6) ** alpha. The buffer fixes `alpha`
    and `n_steps`, and with n-step returns `gamma`, so assigning another raises AttributeError.

    Args:
        *dqn_args, **dqn_kwargs: Those of `stable_baselines3.DQN`, from `policy` and `env` on.
        alpha: The exponent of the priorities. At 0 the draws are uniform.
        beta: The exponent of the importance weights. It rises to 1 over a call of `learn`.
        n_steps: The most steps whose rewards a target sums. The default is 1.

    Example:
        >>> model = PrioritizedDQN("MlpPolicy", "CartPole-v1", n_steps=3, buffer_size=1000)
        >>> model.learn(20).replay_buffer.size()
        20
    """

    replay_buffer_class: Any
    replay_buffer_kwargs: dict[str, Any]
    n_steps = 1

    def __init__(
        self,
        *dqn_args: Any,
        alpha: float = 0.6,
        beta: float = 0.4,
        n_steps: int | None = None,
        **dqn_kwargs: Any,
    ) -> None:
        self.alpha = checks.number("alpha", alpha, 0)
        self.beta = beta
        set_up = dqn_kwargs.pop("_init_setup_model", True)  # `load` sets the model up itself.
        super().__init__(*dqn_args, _init_setup_model=False, **dqn_kwargs)
        self.n_steps = self.n_steps if n_steps is None else n_steps  # DQN takes it only from 2.7.
        if set_up:
            self._setup_model()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "beta":
            value = checks.number("beta", value, 0, 1)
        buffer = vars(self).get("replay_buffer")
        if isinstance(buffer, PrioritizedReplayBuffer):
            fixed = name in ("alpha", "n_steps") or (name == "gamma" and buffer.n_steps > 1)
            if fixed and value != getattr(buffer, name):
                raise AttributeError(
                    f"{name}: is fixed at {getattr(buffer, name)} by the replay buffer: build"
                    f" another model, or load this one with {name}={value!r}"
                )
        super().__setattr__(name, value)

    def _setup_model(self) -> None:
        self.replay_buffer_class = self.replay_buffer_class or PrioritizedReplayBuffer
        _require_priorities("replay_buffer_class", self.replay_buffer_class)
        # The base class drops n_steps for a buffer that is not its own, with a warning.
        given = {"n_steps": self.n_steps, "replay_buffer_kwargs": self.replay_buffer_kwargs}
        ours = {"alpha": self.alpha, "n_steps": self.n_steps, "gamma": self.gamma}
        self.__dict__.update(n_steps=1, replay_buffer_kwargs=ours | self.replay_buffer_kwargs)
        try:
            super()._setup_model()
        finally:
            self.__dict__.update(given)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        """Descend the weighted Huber loss, and give each transition its new TD error.

        `learn` calls this, as it does in any off-policy model.

        Args:
            gradient_steps: How many batches to draw and learn from.
            batch_size: The transitions in each.

        Example:
            >>> model = PrioritizedDQN("MlpPolicy", "CartPole-v1", buffer_size=1000).learn(20)
            >>> model.train(gradient_steps=2, batch_size=8)
            >>> model.logger.name_to_value["train/n_updates"]
            2
        """
        _require_priorities("replay_buffer", type(self.replay_buffer))
        if self.replay_buffer.n_steps > 1 and self.replay_buffer.gamma != self.gamma:
            raise ValueError(
                f"gamma: is {self.gamma}, but the replay buffer sums its returns with"
                f" {self.replay_buffer.gamma}: assign that to the model, or use another buffer"
            )
        optimizer, losses = self.policy.optimizer, []
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer)
        beta = 1 - (1 - self.beta) * max(self._current_progress_remaining, 0)
        for _ in range(gradient_steps):
            batch = self.replay_buffer.sample(batch_size, self._vec_normalize_env, beta=beta)
            values = self.q_net(batch.observations).gather(1, batch.actions.long())
            with torch.no_grad():
                discounts = self.gamma if batch.discounts is None else batch.discounts
                onward = self.q_net_target(batch.next_observations).amax(1, keepdim=True)
                targets = batch.rewards + (1 - batch.dones) * discounts * onward
                self.replay_buffer.update_priorities(batch.ids, targets - values)
            huber = torch.nn.functional.smooth_l1_loss(values, targets, reduction="none")
            loss = (batch.weights * huber).mean()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            optimizer.step()
            losses.append(loss.item())

        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/loss", np.mean(losses))
        self.logger.record("train/beta", beta)


def _require_priorities(name: str, kind: type) -> None:
    if not issubclass(kind, PrioritizedReplayBuffer):
        raise TypeError(f"{name}: must be a PrioritizedReplayBuffer, not a {kind.__name__}")
