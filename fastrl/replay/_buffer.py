"""The buffer's options, layout and pickling. Its per-step calls are in _front.pyx."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastrl import _checks, _core
from fastrl._core.replay import Storage
from fastrl.replay import _values
from fastrl.replay._front import Column, Front

_Layout = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]


class ReplayBuffer(Front):
    """The last `capacity` transitions, to draw uniform batches from.

    The first `add` or `extend` fixes the shape and dtype of observations and actions. Given a
    `discount`, each batch has one too. Memory is committed as the buffer fills.
    """

    def __init__(self, capacity: int, *, discount: float | None = None, seed: Any = None) -> None:
        self._capacity = _checks.integer("capacity", capacity, 1)
        self._discount = None if discount is None else _checks.number("discount", discount, 0, 1)
        self._random: list[int] = _checks.random_state(seed).tolist()
        self._layout: _Layout = {}
        _core.require_memory(8.0 * self._capacity, "capacity: a buffer of this size")

    @property
    def capacity(self) -> int:
        """The most transitions that the buffer holds."""
        return self._capacity

    @property
    def nbytes(self) -> int:
        """The memory that the stored transitions take now."""
        return self._storage.nbytes() if self._storage else 0

    @property
    def columns(self) -> tuple[Column, ...]:
        """The `name`, `shape` and `dtype` of each array that the C API takes, in its order."""
        return _columns(self._layout)

    @property
    def handle(self) -> int:
        """The address that the C API takes as a `fastrl_replay*`, valid while the buffer lives."""
        if self._storage is None:
            raise ValueError("the buffer has no layout yet: add a transition first")
        return self._storage.handle()

    def __repr__(self) -> str:
        return f"<ReplayBuffer: {len(self)} of {self._capacity} transitions>"

    def __reduce__(self) -> tuple[Any, ...]:
        contents = None
        if self._storage:
            self._storage.freeze()
            try:
                contents = self._storage.cursor(), [a.copy() for a in self._storage.stored_bytes()]
            finally:
                self._storage.thaw()
        return type(self), (self._capacity,), (vars(self), contents)

    def __setstate__(self, state: tuple[dict[str, Any], Any]) -> None:
        attributes, contents = state
        vars(self).update(attributes)
        if contents:
            cursor, arrays = contents
            storage = self._allocate(self._layout, *cursor)
            for view, array in zip(storage.stored_bytes(), arrays, strict=True):
                view[:] = array
            self._adopt(self, storage, self._layout)

    def _begin(self, timed: bool, *step: Any) -> bool:
        """Take the layout from a first step and store it, unless another thread was first."""
        obs = _values.as_array("obs", step[0])
        action = _values.as_array("action", step[1])
        obs_dtype = np.result_type(obs, _values.as_array("next_obs", step[3]))
        layout = {
            "obs": (obs.shape[timed:], obs_dtype),
            "next_obs": (obs.shape[timed:], obs_dtype),
            "action": (action.shape[timed:], np.result_type(action)),
        }
        # The step goes in through another front, so that a bad one fixes nothing.
        storage, trial = self._allocate(layout, self._random, 0), Front()
        self._adopt(trial, storage, layout)
        (trial.extend if timed else trial.add)(*step)
        if first := self._adopt(self, storage, layout):
            self._layout = layout
        return first

    def _allocate(self, layout: _Layout, random: list[int], next_id: int) -> Storage:
        sizes = [column.nbytes for column in _columns(layout)]
        return Storage(self._capacity, sizes, self._discount, random, next_id)

    def _adopt(self, front: Front, storage: Storage, layout: _Layout) -> bool:
        obs, next_obs, action = _columns(layout)
        return front._attach(storage, obs, next_obs, action, self._discount is not None)


def _columns(layout: _Layout) -> tuple[Column, ...]:
    return tuple(Column(name, *layout[name], index) for index, name in enumerate(layout))
