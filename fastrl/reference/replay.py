"""Replay as one array per field."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

__all__ = ["ReplayBuffer"]

_FIELDS = "obs", "action", "reward", "next_obs", "terminated", "truncated"
_DTYPES = {"reward": np.float32, "terminated": np.bool_, "truncated": np.bool_}


class ReplayBuffer:
    """The last `capacity` transitions. The one with a given id is in row `id % capacity`."""

    def __init__(self, capacity: int, *, discount: float | None = None, seed: Any = None) -> None:
        self.capacity, self.discount = capacity, discount
        self.rng = np.random.default_rng(seed)
        self.arrays: dict[str, NDArray[Any]] = {}
        self.next_id = 0

    def __len__(self) -> int:
        return min(self.next_id, self.capacity)

    def add(self, *step: Any) -> None:
        """Store (obs, action, reward, next_obs, terminated, truncated)."""
        if not self.arrays:
            self._allocate(step)
        row = self.next_id % self.capacity
        for array, value in zip(self.arrays.values(), step, strict=True):
            array[row] = value
        self.next_id += 1

    def extend(self, *steps: Any) -> None:
        """`add`, with a time axis first."""
        if not self.arrays:
            self._allocate([values[0] for values in steps])
        count = len(steps[0])
        rows = (self.next_id + np.arange(count)[-self.capacity :]) % self.capacity
        for array, values in zip(self.arrays.values(), steps, strict=True):
            array[rows] = values[-self.capacity :]
        self.next_id += count

    def get(self, ids: NDArray[np.int64]) -> SimpleNamespace:
        """The transitions with these ids."""
        rows = ids % self.capacity
        batch = {name: array.take(rows, 0) for name, array in self.arrays.items()}
        if self.discount is not None:
            batch["discount"] = np.where(batch["terminated"], 0, np.float32(self.discount))
        return SimpleNamespace(**batch, ids=ids)

    def sample(self, batch_size: int) -> SimpleNamespace:
        """Uniform draws with replacement."""
        return self.get(self.rng.integers(self.next_id - len(self), self.next_id, batch_size))

    def _allocate(self, step: Any) -> None:
        for name, value in zip(_FIELDS, step, strict=True):
            value = np.asarray(value, _DTYPES.get(name))
            self.arrays[name] = np.zeros((self.capacity, *value.shape), value.dtype)
