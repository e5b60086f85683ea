from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Float32s, Floats
from fastrl._core.learning import Collector, Schedule
from fastrl._core.nn import Adam, Architecture, Inputs, Moments, Perceptron

class ActionSpace:
    def __init__(self, counts: Sequence[int], amounts: Sequence[Sequence[float]], /) -> None: ...

class Options:
    def __init__(
        self,
        actions: ActionSpace,
        observation_counts: Sequence[int],
        actor: Architecture,
        critic: Architecture,
        discount: float,
        trace_decay: float,
        epochs: int,
        batch_size: int,
        learning_rate: Schedule,
        entropy_bonus: Schedule,
        adam_epsilon: float,
        scale_observations: bool,
        scale_rewards: bool,
        /,
    ) -> None: ...

class Learned:
    actor: Perceptron
    critic: Perceptron
    actor_adam: Adam
    critic_adam: Adam
    inputs: Inputs
    returns: Moments
    updates: int
    random: NDArray[np.uint64]
    figures: Floats

class ActorCritic:
    learned: Learned
    randoms: NDArray[np.uint64]
    actions: Float32s
    log_probabilities: Float32s
    def learn(self, steps: int, episodes: int, ctrl_c: Callable[[], None] | None, /) -> None: ...
    def decide(self, observations: Floats, masks: Flags, greedy: bool, /) -> Floats: ...
    def value_of(self, output: float, /) -> float: ...

class PPOOptions:
    def __init__(
        self, clip: Schedule, value_weight: float, max_gradient_norm: float, target_kl: float, /
    ) -> None: ...

class PPO(ActorCritic):
    def __init__(self, own: PPOOptions, collector: Collector, options: Options, /) -> None: ...

class TRPOOptions:
    def __init__(
        self, kl: Schedule, conjugate_steps: int, damping: float, line_search: bool, /
    ) -> None: ...

class TRPO(ActorCritic):
    def __init__(self, own: TRPOOptions, collector: Collector, options: Options, /) -> None: ...
