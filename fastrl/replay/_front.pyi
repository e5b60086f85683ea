from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from fastrl._core.replay import Storage
from fastrl.replay._batch import Batch
from fastrl.replay._layout import Layout
from fastrl.replay._options import Options

class Front:
    _options: Options
    _seed: list[int]
    _layout: Layout | None
    _storage: Storage | None
    def _attach(self, options: Options, layout: Layout, storage: Storage) -> bool: ...
    def __len__(self) -> int: ...
    def add(
        self,
        obs: Any,
        action: Any,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        info: Mapping[str, Any] | None = None,
        **extras: Any,
    ) -> None: ...
    def extend(
        self,
        obs: Any,
        action: Any,
        reward: ArrayLike,
        next_obs: Any,
        terminated: ArrayLike,
        truncated: ArrayLike,
        *,
        info: Sequence[Mapping[str, Any]] | None = None,
        **extras: Any,
    ) -> None: ...
    def sample(
        self,
        batch_size: int,
        *,
        batches: int | None = None,
        length: int | None = None,
        n_step: int | None = None,
        out: Batch | Mapping[str, Any] | None = None,
    ) -> Batch: ...
    def get(
        self,
        ids: ArrayLike,
        *,
        length: int | None = None,
        n_step: int | None = None,
        out: Batch | Mapping[str, Any] | None = None,
    ) -> Batch: ...

class PrioritizedFront(Front):
    def sample(
        self,
        batch_size: int,
        *,
        beta: float = 0.4,
        batches: int | None = None,
        length: int | None = None,
        n_step: int | None = None,
        out: Batch | Mapping[str, Any] | None = None,
    ) -> Batch: ...
    def update_priorities(self, ids: ArrayLike, errors: ArrayLike) -> None: ...
