from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._core.envs import Environment
from fastrl._core.learning import Episodes, Schedule

_Floats = NDArray[np.float64]

class Network:
    def __init__(
        self,
        widths: Sequence[int],
        bias: bool,
        offsets: Sequence[int],
        centre: Sequence[float],
        unit: Sequence[float],
        low: Sequence[float],
        high: Sequence[float],
        /,
    ) -> None: ...

def roll_out(
    environment: Environment,
    network: Network,
    time_limit: int,
    policies: _Floats,
    seeds: NDArray[np.uint64],
    mean: _Floats,
    scale: _Floats,
    with_moments: bool,
    /,
) -> tuple[_Floats, NDArray[np.int64], _Floats, _Floats]: ...
def act(
    network: Network,
    policy: _Floats,
    observation: NDArray[Any],
    mean: _Floats,
    scale: _Floats,
    mask: NDArray[np.bool_] | None,
    /,
) -> Any: ...
def reps_weights(
    returns: _Floats, costs: _Floats | None, kl: float, bound: float, /
) -> tuple[_Floats, bool]: ...

class Settings:
    def __init__(
        self,
        directions: int,
        top: int,
        step_size: Schedule,
        noise: Schedule,
        weight_decay: float,
        whiten: bool,
        paired: bool,
        /,
    ) -> None: ...

class Strategy:
    episodes: Episodes
    def __init__(self, network: Network, settings: Settings, /) -> None: ...
    def views(self) -> dict[str, NDArray[Any]]: ...
    def propose(self) -> None: ...
    def update(self) -> None: ...
    def learn(
        self, environment: Environment, time_limit: int, steps: int, episodes: int, /
    ) -> None: ...
