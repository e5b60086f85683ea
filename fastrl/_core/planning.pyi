from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Flags = NDArray[np.bool_]
_Indices = NDArray[np.integer[Any]]

class Model:
    def __init__(
        self,
        states: int,
        actions: int,
        first_pair: _Indices | None,
        action: _Indices | None,
        row_of: _Indices | None,
        first: _Indices | None,
        next: _Indices | None,
        probability: _Floats,
        terminated: _Flags | None = None,
        exit: _Floats | None = None,
        roundings: int = 0,
        borrowed: bool = False,
    ) -> None: ...
    @staticmethod
    def from_function(
        states: int,
        actions: int,
        kernel: int,
        params: int,
        owner: object,
        length: float,
        roundings: int,
        terminates: bool,
        relative: float,
        absolute: float,
        /,
    ) -> Model: ...
    def with_pairs(
        self, first_pair: _Indices | None, action: _Indices | None, row_of: _Indices, /
    ) -> Model: ...
    def with_rewards(self, rewards: _Floats, relative: float, absolute: float, /) -> Model: ...
    def follow(self, choices: _Indices, /) -> Model: ...
    def sparse_rows(self) -> tuple[_Indices, _Indices | None, _Floats | None, _Floats | None]: ...
    def dense_rows(self) -> _Floats | None: ...
    def bellman(self, values: _Floats, discount: float, /) -> _Floats: ...
    def score(self, values: _Floats, discount: float, rewarded: bool, /) -> _Floats: ...
    def bytes(self) -> int: ...
    def handle(self) -> int: ...
    states: int
    actions: int
    pairs: int
    stored: bool
    first_pair: _Indices | None
    action: _Indices | None
    row_of: _Indices | None
    rewards: _Floats
    reward_error: tuple[float, float]
    row_length: float
    roundings: int
    terminates: bool

class Iteration:
    def __init__(
        self,
        model: Model,
        discount: float,
        absolute: float,
        relative: float,
        max_iterations: int,
        initial: _Floats | None,
        optimum: _Floats | None = None,
        allowed: _Floats | None = None,
        optimum_error: float = 0,
    ) -> None: ...
    def value_iteration(self) -> None: ...
    def gauss_seidel(self) -> None: ...
    def modified_policy_iteration(self, sweeps: int, /) -> None: ...
    def policy_iteration(self) -> None: ...
    def automatic(self) -> None: ...
    def result(self) -> tuple[_Floats, float]: ...
    def history(self, start: int, /) -> bytes: ...
    def relative_values(self) -> _Floats: ...
    def choices(self) -> _Indices: ...
    def observe(self, observer: Callable[[], object] | None, /) -> None: ...
    status: int
    iterations: int
    floor: float

class Sampler:
    def __init__(
        self,
        model: Model,
        start: _Floats,
        pairs: _Indices,
        first: _Indices,
        next: _Indices,
        probability: _Floats,
        reward: _Floats | None,
        terminated: _Flags | None,
        /,
    ) -> None: ...
    def simulate(
        self, weights: _Floats, steps: int, start: int, time_limit: int, seed: _Indices, /
    ) -> tuple[NDArray[Any], ...]: ...

class Graph:
    def __init__(self, model: Model, /) -> None: ...
    def end_components(self, usable: _Flags, /) -> tuple[_Flags, _Indices]: ...
    def attract(self, usable: _Flags, targets: _Flags, terminating: bool = True) -> _Indices: ...

class ChainSolver:
    def __init__(self, discount: float, /) -> None: ...
    def follow(self, chain: Model, /) -> None: ...
    def solve(self, b: _Floats, accuracy: float, transposed: Model | None, /) -> _Floats: ...
    def eliminate(self) -> None: ...
    relative_error: float

def stable_order(keys: _Indices, /) -> NDArray[np.int64]: ...
def advantages(model: Model, values: _Floats, /) -> tuple[_Floats, _Floats]: ...
def sweep_in_order(model: Model, sweeps: float, /) -> _Floats | None: ...
def backward_induction(
    model: Model,
    discount: float,
    begin: int,
    end: int,
    values: _Floats,
    choices: _Indices,
    bound: float,
    /,
) -> float: ...
