"""What a buffer's `sample` returns."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

_ONLY_IF = {"discount": "the buffer was made with discount="}


class Batch:
    """Transitions side by side. The arrays are the caller's own: no later call writes to them."""

    obs: Any
    """(B, *obs.shape)"""
    action: Any
    """(B, *action.shape)"""
    reward: NDArray[np.float32]
    """(B,)"""
    next_obs: Any
    """(B, *obs.shape)"""
    terminated: NDArray[np.bool_]
    """(B,)"""
    truncated: NDArray[np.bool_]
    """(B,)"""
    discount: NDArray[np.float32]
    """(B,) What multiplies the value of `next_obs`: 0 if terminated."""
    ids: NDArray[np.int64]
    """(B,) Each transition's place in the order of adding, from 0."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __getattr__(self, name: str) -> Any:
        if name in _ONLY_IF:
            raise AttributeError(f"a batch has {name} only if {_ONLY_IF[name]}")
        raise AttributeError(f"this batch has no {name!r}, only {', '.join(vars(self))}")

    def __repr__(self) -> str:
        return f"Batch({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
