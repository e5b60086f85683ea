from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Floats, Indices
from fastrl._core.envs import Copies
from fastrl._core.learning import Episodes, Schedule

class Setup:
    def __init__(
        self, states: int, actions: int, arrays: Floats, discount: float, rate: Schedule, /
    ) -> None: ...

class Exploration:
    def __init__(
        self, epsilon: Schedule, temperature: Schedule, value: float, visits: int, /
    ) -> None: ...

class Policy:
    def __init__(self, actions: Indices, probabilities: Floats, /) -> None: ...

class Learner:
    episodes: Episodes
    random: NDArray[np.uint64]
    def learn(self, copies: Copies, steps: int, episodes: int, /) -> None: ...
    def act(self, state: int, mask: Flags | None, greedy: bool, /) -> int: ...
    def greedy_actions(self, copies: Copies, /) -> Indices: ...
    def observe(
        self,
        state: int,
        action: int,
        reward: float,
        next_state: int,
        terminated: bool,
        truncated: bool,
        next_mask: Flags | None,
        next_action: int | None,
        /,
    ) -> None: ...
    def set_formulas(self, learning_rate: int, exploration: int, params: int, /) -> None: ...
    def save(self) -> dict[str, NDArray[Any]]: ...
    def load(self, columns: dict[str, NDArray[Any]], /) -> None: ...

def temporal_difference(
    setup: Setup, exploration: Exploration, target: int, trace_decay: float, replacing: bool, /
) -> Learner: ...
def double_q(setup: Setup, exploration: Exploration, /) -> Learner: ...
def dyna_q(setup: Setup, exploration: Exploration, planning_steps: int, /) -> Learner: ...
def sweeping(
    setup: Setup,
    exploration: Exploration,
    planning_steps: int,
    threshold: float,
    solve_every: int,
    /,
) -> Learner: ...
def passive_td(setup: Setup, policy: Policy, trace_decay: float, replacing: bool, /) -> Learner: ...
def monte_carlo(setup: Setup, policy: Policy, first_visit: bool, /) -> Learner: ...
def passive_counting(setup: Setup, policy: Policy, /) -> Learner: ...
def count_steps(
    state: Indices,
    action: Indices,
    reward: Floats,
    next_state: Indices,
    terminated: Flags,
    states: int,
    actions: int,
    /,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]: ...
