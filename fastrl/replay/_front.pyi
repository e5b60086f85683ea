from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from fastrl._core.replay import Storage
from fastrl.replay._batch import Batch
from fastrl.replay._layout import Layout
from fastrl.replay._options import Options

_Info: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_T = TypeVar("_T")

class Frozen(Generic[_T]):
    def __init__(self, storage: Storage, describe: Callable[[], _T]) -> None: ...
    def __enter__(self) -> _T: ...
    def __exit__(self, *error: object) -> None: ...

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
        info: _Info | None = None,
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
        info: Sequence[_Info] | None = None,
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
