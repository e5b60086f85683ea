from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastrl._core.planning import Sampler

class BadOutput(ValueError): ...

class Layout:
    def __init__(
        self,
        state_size: int,
        observation_size: int,
        observation_counts: Sequence[int],
        action_size: int,
        actions: int,
        masked: bool,
        observation_starts: Sequence[int],
        choice_counts: Sequence[int],
        observes_bytes: bool,
        /,
    ) -> None: ...

class Environment: ...

class CSpace:
    counts: list[int]
    low: list[float]
    high: list[float]

class CEnvironment(Environment):
    observations: CSpace
    actions: CSpace
    time_limit: int
    state_size: int
    def __init__(self, address: int, owner: object, /) -> None: ...

def address_in(capsule: object, /) -> int: ...
def compiled(
    layout: Layout, reset: int, step: int, functions: object, params: object, /
) -> Environment: ...
def spaces_only(layout: Layout, /) -> Environment: ...
def sampled(sampler: Sampler, /) -> Environment: ...
def discretized(inner: Environment, edges: Sequence[Sequence[float]], /) -> Environment: ...
def features(inner: Environment, quantities: Sequence[bool], /) -> Environment: ...
def python(
    layout: Layout, adapter: object, sources: Sequence[tuple[object, object]], /
) -> Environment: ...
def vector(layout: Layout, adapter: object, stepper: object, count: int, /) -> Environment: ...

class Copies:
    state: NDArray[np.int64]
    random: NDArray[np.uint64]
    discrete_action: NDArray[np.int64]
    vector_action: NDArray[np.float64]
    discrete_observation: NDArray[np.int64]
    vector_observation: NDArray[np.float64]
    byte_observation: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    reward: NDArray[np.float64]
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    age: NDArray[np.int64]
    masked: bool
    has_objects: bool
    def __init__(self, environment: Environment, count: int, time_limit: int, /) -> None: ...
    def bind(self, environment: Environment, /) -> None: ...
    def seed(self, seeds: NDArray[np.uint64], /) -> None: ...
    def reset(self, all: bool, /) -> None: ...
    def step(self, autoreset: bool = False) -> None: ...
