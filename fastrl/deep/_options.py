"""The options that both agents take: checked once, and saved with them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from fastrl._base import checks
from fastrl.envs.for_learners import check_time_limit
from fastrl.schedules import Schedule, as_schedule, linear

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MAX_FLOAT = float(np.finfo(np.float32).max)


class Keywords(TypedDict, total=False):
    """The keywords for `Options`, but for `discount`."""

    learning_rate: ArrayLike | Schedule
    epsilon: ArrayLike | Schedule
    batch_size: int
    capacity: int
    learning_starts: int
    train_every: int
    gradient_steps: int
    target_every: int
    loss: str
    max_gradient_norm: float | None
    adam_epsilon: float
    double: bool
    n_step: int
    prioritized: bool
    alpha: float
    beta: ArrayLike | Schedule
    reward_clip: float | None
    time_limit: int | None


@dataclass(kw_only=True)
class Options:
    discount: float
    learning_rate: Any = 1e-3
    epsilon: Any = linear(1, 0.05, steps=10_000)  # noqa: RUF009 (a schedule is frozen)
    batch_size: int = 64
    capacity: int = 100_000
    learning_starts: int = 1000
    train_every: int = 1
    gradient_steps: int = 1
    target_every: int = 250
    loss: str = "huber"
    max_gradient_norm: float | None = 10.0
    adam_epsilon: float = 1e-8
    double: bool = False
    n_step: int = 1
    prioritized: bool = False
    alpha: float = 0.6
    beta: Any = 0.4
    reward_clip: float | None = None
    time_limit: int | None = None

    def __post_init__(self) -> None:
        self.discount = checks.number("discount", self.discount, 0, 1)
        self.learning_rate = as_schedule("learning_rate", self.learning_rate, _MAX_FLOAT)
        self.epsilon = as_schedule("epsilon", self.epsilon, 1)
        self.beta = as_schedule("beta", self.beta, 1)
        self.alpha = checks.number("alpha", self.alpha, 0)
        self.adam_epsilon = checks.number("adam_epsilon", self.adam_epsilon, 1e-12, _MAX_FLOAT)
        self.time_limit = check_time_limit(self.time_limit)
        self.loss = checks.choice("loss", self.loss, ("huber", "squared"))

        values = vars(self)
        for name in "batch_size", "capacity", "train_every", "target_every", "n_step":
            values[name] = checks.integer(name, values[name], 1, 2**62)
        for name in "learning_starts", "gradient_steps":
            values[name] = checks.integer(name, values[name], 0, 2**62)
        for name in "double", "prioritized":
            if not isinstance(values[name], bool | np.bool_):
                raise TypeError(f"{name}: must be True or False, not {values[name]!r}")
            values[name] = bool(values[name])
        for name in "max_gradient_norm", "reward_clip":
            if values[name] is not None:
                values[name] = checks.number(name, values[name])
                if values[name] <= 0:
                    raise ValueError(f"{name}: must be above 0, or None, not {values[name]}")
