from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags
from fastrl._core.envs import Copies
from fastrl._core.learning import Episodes
from fastrl._core.nn import Adam, Perceptron
from fastrl._core.replay import Storage

class Diverged(Exception): ...
class Runaway(Exception): ...
class QFunction: ...

class PythonQFunction(QFunction):
    def __init__(self, agent: object, observation_bytes: int, /) -> None: ...

class QPerceptron(QFunction):
    adam: Adam
    def __init__(
        self, network: Perceptron, target: Perceptron, options: object, counts: Sequence[int], /
    ) -> None: ...

class ValueLimit:
    scale: float
    overruns: int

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
    def __init__(
        self, options: object, observations: object, actions: int, stacks_frames: bool, /
    ) -> None: ...
    def learn(
        self,
        q: QFunction,
        buffer: Storage | None,
        batch: Copies,
        steps: int,
        episodes: int,
        deliver_ctrl_c: Callable[[], None] | None,
        /,
    ) -> None: ...
    def update(self, q: QFunction, buffer: Storage | None, /) -> None: ...
    def choose(self, values: NDArray[np.float32], mask: Flags, greedy: bool, /) -> int: ...
