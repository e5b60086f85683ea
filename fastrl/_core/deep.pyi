from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Float32s, Floats
from fastrl._core.learning import Collector
from fastrl._core.nn import Adam, Architecture, Convolutions, Inputs, Perceptron
from fastrl._core.replay import Storage

class Diverged(Exception): ...
class Runaway(Exception): ...

class Units:
    measures_observations: bool
    measures_rewards: bool
    first_unmeasured: int
    inputs: Inputs
    squares: float
    rewarded: float
    horizons: float
    largest: float
    second_largest: float
    value: float
    def __init__(
        self,
        offsets: Floats,
        entry_bytes: int,
        counts: Sequence[int],
        convolutions: Convolutions,
        /,
    ) -> None: ...
    def set_entry_bytes(self, size: int, /) -> None: ...

class Minibatch:
    obs: NDArray[np.uint8]
    next_obs: NDArray[np.uint8]
    mask: Flags
    next_mask: Flags
    terminated: Flags
    truncated: Flags
    action: NDArray[np.int64]
    ids: NDArray[np.int64]
    reward: Float32s
    discount: Float32s
    weights: Float32s

class Loop:
    steps_due: int
    updates_due: int
    idle_updates: int
    first_unclipped: int
    def __init__(self, collector: Collector, units: Units, options: object, /) -> None: ...
    def learn(
        self,
        learner: Learner,
        buffer: Storage | None,
        steps: int,
        episodes: int,
        deliver_ctrl_c: Callable[[], None] | None,
        /,
    ) -> None: ...
    def update(self, learner: Learner, buffer: Storage | None, runs_python: bool, /) -> None: ...

class QNetwork: ...

class PythonQNetwork(QNetwork):
    def __init__(self, agent: object, units: Units, /) -> None: ...

class QPerceptron(QNetwork):
    adam: Adam
    def __init__(
        self, network: Perceptron, target: Perceptron, units: Units, options: object, /
    ) -> None: ...

class ValueLimit:
    scale: float
    overruns: int

class Learner:
    batch: Minibatch
    limit: ValueLimit
    updates: int
    loss: float
    totals: Floats
    random: NDArray[np.uint64]

class QLearner(Learner):
    target_age: int
    target_is_behind: bool
    def __init__(
        self, network: QNetwork, units: Units, collector: Collector, options: object, /
    ) -> None: ...
    def choose(self, values: Float32s, mask: Flags, greedy: bool, /) -> int: ...

class Trainee:
    network: Perceptron
    target: Perceptron | None
    adam: Adam

class TwinOptions:
    def __init__(
        self,
        amounts: Sequence[Sequence[float]],
        actor: Architecture,
        critic: Architecture,
        target_rate: float,
        adam_epsilon: float,
        /,
    ) -> None: ...

class TwinCritics(Learner):
    actor: Trainee
    critics: list[Trainee]
    user_random: NDArray[np.uint64]
    def decide(self, entries: Floats, greedy: bool, /) -> Floats: ...
    def evaluate(self, entries: Floats, amounts: Floats, /) -> Floats: ...

class SAC(TwinCritics):
    temperature: float
    learned_temperature: Floats
    def __init__(
        self, units: Units, collector: Collector, twin: TwinOptions, options: object, /
    ) -> None: ...

class TD3(TwinCritics):
    def __init__(
        self, units: Units, collector: Collector, twin: TwinOptions, options: object, /
    ) -> None: ...
