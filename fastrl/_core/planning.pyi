from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base.arrays import Flags, Floats, Indices

_Pairs = tuple[int, int, Indices | None, Indices | None, Indices | None]
_Table = tuple[Indices, Indices, Floats, Floats | None, Flags | None]
_Traits = tuple[int, bool, float, float]

class Model:
    @staticmethod
    def from_dense(pairs: _Pairs, rows: Floats, borrowed: bool, /) -> Model: ...
    @staticmethod
    def from_table(
        pairs: _Pairs, rows: _Table, exits: Floats | None, roundings: int, /
    ) -> Model: ...
    @staticmethod
    def from_function(
        pairs: _Pairs, kernel: int, params: int, owner: object, length: float, traits: _Traits, /
    ) -> Model: ...
    @staticmethod
    def from_choices(
        levels: int, shocks: Floats, kernel: int, params: int, owner: object, /
    ) -> Model: ...
    def mix(self, probabilities: Floats, /) -> Model: ...
    def with_pairs(self, pairs: _Pairs, /) -> Model: ...
    def with_rewards(self, rewards: Floats, relative: float = 0, absolute: float = 0) -> Model: ...
    def follow(self, chosen: Indices, /) -> Model: ...
    def sparse_rows(self) -> tuple[Indices, Indices, Floats, Floats | None]: ...
    def dense_rows(self) -> Floats | None: ...
    def bellman(self, values: Floats, discount: float, /) -> Floats: ...
    def score(self, values: Floats, discount: float, rewarded: bool, /) -> Floats: ...
    def bytes(self) -> int: ...
    def handle(self) -> int: ...
    states: int
    actions: int
    pairs: int
    stored: bool
    first_pair: Indices | None
    action: Indices | None
    row_of: Indices | None
    rewards: Floats
    reward_error: tuple[float, float]
    roundings: int
    terminates: bool

class Iteration:
    def history(self, start: int, /) -> bytes: ...
    values: Floats
    relative_values: Floats
    policy: NDArray[np.int64]
    probabilities: Floats
    error_bound: float
    status: str
    methods: list[str]
    iterations: int
    floor: float

class Sampler:
    def __init__(self, model: Model, start: Floats, pairs: Indices, rows: _Table, /) -> None: ...
    def simulate(
        self, weights: Floats, steps: int, start: int, time_limit: int, seed: Indices, /
    ) -> tuple[NDArray[Any], ...]: ...

class Graph:
    def __init__(self, model: Model, /) -> None: ...
    def end_components(self, usable: Flags, /) -> tuple[Flags, Indices]: ...
    def sure_pairs(self, targets: Flags, /) -> Flags: ...
    def attract(self, usable: Flags, targets: Flags, terminating: bool = True) -> Indices: ...

class ChainSolver:
    def __init__(self, discount: float, /) -> None: ...
    def follow(self, chain: Model, /) -> None: ...
    def solve(self, b: Floats, accuracy: float, transposed: Model | None = None) -> Floats: ...
    def eliminate(self) -> None: ...
    relative_error: float

def stable_order(keys: Indices, /) -> NDArray[np.int64]: ...
def advantages(model: Model, values: Floats, /) -> tuple[Floats, Floats]: ...
def sweep_in_order(model: Model, start: Floats | None, sweeps: float, /) -> Floats | None: ...
def undiscounted_sweeps(
    model: Model, values: Floats, in_place: bool, policy_sweeps: int, count: int, /
) -> tuple[Floats, Floats]: ...
def solve_discounted(
    model: Model,
    discount: float,
    method: str,
    sweeps: int,
    tolerance: tuple[float, float] | None,
    max_iterations: int | None,
    initial: Floats | None,
    observer: Callable[[Iteration], object] | None,
    temperature: float = 0,
) -> Iteration: ...
def solve_finite_horizon(
    model: Model,
    discount: float,
    horizon: int,
    values: Floats,
    policy: Indices,
    progress: Callable[[int], object] | None,
    /,
) -> float: ...
