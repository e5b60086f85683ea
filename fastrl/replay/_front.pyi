from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastrl._core.replay import Storage
from fastrl.replay._batch import Batch

class Column:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    def __init__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, index: int) -> None: ...

class Front:
    _storage: Storage | None
    def _attach(
        self, storage: Storage, obs: Column, next_obs: Column, action: Column, discounted: bool
    ) -> bool: ...
    def __len__(self) -> int: ...
    def add(
        self,
        obs: Any,
        action: Any,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None: ...
    def extend(
        self,
        obs: Any,
        action: Any,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
    ) -> None: ...
    def sample(self, batch_size: int) -> Batch: ...
