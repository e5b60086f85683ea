import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Floats
from fastrl._core.envs import Copies

class Schedule:
    def __init__(self, shape: int, clock: int, span: float, values: Floats, /) -> None: ...
    def at(self, time: int, /) -> float: ...

class Episodes:
    steps: int
    running_return: float
    running_length: int
    def count(self) -> int: ...
    def add(self, reward: float, ended: bool, /) -> None: ...
    def returns(self, last: int, /) -> Floats: ...
    def lengths(self, last: int, /) -> NDArray[np.int64]: ...
    def make_room(self, more: int, /) -> None: ...
    def extend(self, returns: Floats, lengths: NDArray[np.int64], /) -> None: ...

class Collector:
    episodes: Episodes
    tick: int
    observation: Floats | NDArray[np.uint8]
    next_observation: Floats | NDArray[np.uint8]
    mask: Flags
    reward: Floats
    filled: Flags
    first: Flags
    terminated: Flags
    running_return: Floats
    running_length: NDArray[np.int64]
    def __init__(self, copies: Copies, ticks: int, /) -> None: ...
