from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastrl._core.envs import Copies
from fastrl._core.learning import Episodes, Schedule
from fastrl._core.replay import Storage

class Diverged(Exception): ...
class Runaway(Exception): ...

class Perceptron:
    parameters: NDArray[np.float32]
    def __init__(self, sizes: Sequence[int], /) -> None: ...
    def forward(self, x: NDArray[np.float32], /) -> NDArray[np.float32]: ...
    def gradient(self, x: NDArray[np.float32], slopes: NDArray[np.float32], /) -> Perceptron: ...

class QFunction: ...

class PythonQFunction(QFunction):
    def __init__(self, agent: object, observation_bytes: int, /) -> None: ...

class UpdateOptions:
    def __init__(
        self,
        one_hot_counts: Sequence[int],
        batch_size: int,
        huber: bool,
        double_q: bool,
        prioritized: bool,
        max_gradient_norm: float,
        adam_epsilon: float,
        /,
    ) -> None: ...

class QPerceptron(QFunction):
    mean: Perceptron
    mean_square: Perceptron
    def __init__(
        self, network: Perceptron, target: Perceptron, options: UpdateOptions, /
    ) -> None: ...

class ValueLimit:
    scale: float
    overruns: int
    def note(
        self,
        values: NDArray[np.float32],
        rewards: NDArray[np.float32],
        discounts: NDArray[np.float32],
        largest_input: float,
        count: int,
        /,
    ) -> None: ...

class LoopOptions:
    def __init__(
        self,
        actions: int,
        offsets: Sequence[float],
        entries_are_bytes: bool,
        stacks_frames: bool,
        max_reward: float,
        learning_starts: int,
        train_every: int,
        gradient_steps: int,
        target_every: int,
        epsilon: Schedule,
        learning_rate: Schedule,
        beta: Schedule,
        /,
    ) -> None: ...

class Loop:
    episodes: Episodes
    updates: int
    updates_due: int
    target_age: int
    idle_updates: int
    first_unclipped: int
    limit: ValueLimit
    loss: float
    random: NDArray[np.uint64]
    def __init__(self, options: LoopOptions, /) -> None: ...
    def learn(
        self,
        q: QFunction,
        buffer: Storage,
        batch: Copies,
        steps: int,
        episodes: int,
        deliver_ctrl_c: Callable[[], None] | None,
        /,
    ) -> None: ...
    def update(self, q: QFunction, buffer: Storage, /) -> None: ...
    def choose(
        self, values: NDArray[np.float32], mask: NDArray[np.bool_], greedy: bool, /
    ) -> int: ...
