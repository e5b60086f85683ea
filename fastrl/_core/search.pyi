from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Floats
from fastrl._core.envs import Environment
from fastrl._core.learning import Episodes, Schedule

_Pair = tuple[Floats, Floats]  # The mean and the scale.
_Settings = tuple[int, int, Schedule, Schedule, float, bool, bool]  # As in strategies.h.

class Network:
    def __init__(
        self, widths: Sequence[int], bias: bool, offsets: list[int], axes: list[list[float]], /
    ) -> None: ...

def roll_out(
    environment: Environment,
    network: Network,
    time_limit: int,
    policies: Floats,
    seeds: NDArray[np.uint64],
    whitening: _Pair,
    with_moments: bool,
    /,
) -> tuple[Floats, NDArray[np.int64], Floats, Floats]: ...
def act(
    network: Network, policy: Floats, obs: NDArray[Any], whitening: _Pair, mask: Flags | None, /
) -> Any: ...
def reps_weights(
    returns: Floats, costs: Floats | None, kl: float, bound: float, weights: Floats, /
) -> bool: ...

class Strategy:
    episodes: Episodes
    def __init__(self, network: Network, settings: _Settings, /) -> None: ...
    def views(self) -> dict[str, NDArray[Any]]: ...
    def propose(self) -> None: ...
    def update(self) -> None: ...
    def learn(
        self, environment: Environment, time_limit: int, steps: int, episodes: int, /
    ) -> None: ...
