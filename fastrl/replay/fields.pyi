from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

class Column:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    nbytes: int
    _owner: object
    def __init__(self, name: str, shape: tuple[int, ...], dtype: DTypeLike, index: int) -> None: ...

class Group:
    name: str
    keys: tuple[str, ...] | None
    children: tuple[Column | Group, ...]
    def __init__(
        self, name: str, keys: Iterable[str] | None, children: Iterable[Column | Group]
    ) -> None: ...
