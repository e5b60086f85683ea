"""What observations and actions can be."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _core
from fastrl._base import checks
from fastrl._base.sealed import Sealed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


class Discrete(Sealed):
    """An integer from 0 below `counts`, or a tuple with one such integer per count.

    A table has a row for each of the `n` values, in the order of `numpy.ravel_multi_index`.
    """

    counts: tuple[int, ...]
    size: int
    n: int

    def __init__(self, *counts: int) -> None:
        if not counts:
            raise TypeError("counts: a discrete space needs at least one")
        self.counts = tuple(checks.integer("counts", count, 1) for count in counts)
        self.size = len(counts)
        self.n = math.prod(self.counts)

    def encode(self, name: str, value: Any) -> NDArray[np.int64]:
        """One value as its `size` entries."""
        return _sized(name, checks.integers(name, value), self.size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Discrete) and self.counts == other.counts

    def __hash__(self) -> int:
        return hash(self.counts)

    def __repr__(self) -> str:
        return f"Discrete({', '.join(map(str, self.counts))})"


class Box(Sealed):
    """A vector of `size` floats. The bounds may be infinite, and describe it but do not clip."""

    size: int
    low: NDArray[np.float64]
    high: NDArray[np.float64]

    def __init__(self, low: ArrayLike, high: ArrayLike, size: int | None = None) -> None:
        bounds = checks.floats("low", low).ravel(), checks.floats("high", high).ravel()
        self.size = max(map(len, bounds)) if size is None else checks.integer("size", size, 1)
        if not self.size or any(len(bound) not in (1, self.size) for bound in bounds):
            raise ValueError(f"low, high: must each be one number or {self.size or 'more'}")
        _core.require_memory(16.0 * self.size, "size: a box of this size")
        self.low, self.high = (np.broadcast_to(bound, self.size).copy() for bound in bounds)
        checks.require("high", self.high, self.low <= self.high, "must be at least low")

    def encode(self, name: str, value: Any) -> NDArray[np.float64]:
        """One value as its `size` entries."""
        return _sized(name, checks.finite(name, value), self.size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Box) and np.array_equal(
            [self.low, self.high], [other.low, other.high]
        )

    def __hash__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Box({self.low}, {self.high})"


Space = Discrete | Box
SpaceLike = Space | int | tuple[int, ...]


def as_space(name: str, space: Any) -> Space:
    """A space, from itself or from the counts of a discrete one."""
    if isinstance(space, Space):
        return space
    counts = space if isinstance(space, tuple | list) else [space]
    try:
        return Discrete(*[checks.integer(name, count, 1) for count in counts])
    except TypeError:
        raise TypeError(
            f"{name}: must be a count, a tuple of counts or a fastrl.envs.Box, not {space!r}"
        ) from None


def _sized(name: str, values: NDArray[Any], size: int) -> NDArray[Any]:
    if values.size != size:
        raise ValueError(f"{name}: must have {size} entries, not shape {values.shape}")
    return values.ravel()
