"""A space as plain data, and its members as rows of numbers. Neither needs Gymnasium."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl.envs import Box, Discrete

Description = dict[str, Any]  # Of a space, as JSON can hold it.

_CATEGORICAL = "Discrete", "MultiDiscrete", "fastrl.Discrete"


def describe(space: Any) -> Description:
    """One of our spaces or of Gymnasium's. A leaf has bounds, and a Tuple or a Dict has parts."""
    if isinstance(space, Box):
        return _leaf("Box", (space.size,), "float64", space.low, space.high)
    if isinstance(space, Discrete):
        shape = (space.size,) if space.size > 1 else ()
        return _leaf("fastrl.Discrete", shape, "int64", 0, np.subtract(space.counts, 1))

    from gymnasium import spaces

    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "parts": [[i, describe(part)] for i, part in enumerate(space)]}
    if isinstance(space, spaces.Dict) and all(isinstance(key, str | int) for key in space):
        return {"kind": "Dict", "parts": [[key, describe(space[key])] for key in space]}
    if isinstance(space, spaces.Box):
        return _leaf("Box", space.shape, space.dtype, space.low, space.high)
    if isinstance(space, spaces.MultiBinary):
        return _leaf("MultiBinary", space.shape, space.dtype, 0, 1)
    if isinstance(space, spaces.Discrete):
        return _leaf("Discrete", (), space.dtype, space.start, space.start + (space.n - 1))
    if isinstance(space, spaces.MultiDiscrete):
        last = space.start + (space.nvec - 1)
        return _leaf("MultiDiscrete", space.shape, space.dtype, space.start, last)
    raise TypeError(f"env: an exported policy cannot describe the space {space}")


def _leaf(kind: str, shape: Any, dtype: Any, low: Any, high: Any) -> Description:
    bounds = np.array(np.broadcast_arrays(low, high), float).reshape(2, -1)
    low, high = bounds[:, :1] if (bounds == bounds[:, :1]).all() else bounds  # As in an image.
    sizes, name = [int(size) for size in shape], np.dtype(dtype).name
    return {"kind": kind, "shape": sizes, "dtype": name, "low": low.tolist(), "high": high.tolist()}


class Layout:
    """A member's numbers are those of each leaf in turn, flattened and otherwise as they are.

    Attributes:
        low, high: The bounds of each number, (size,).
        whole: Whether it is an integer, (size,).
        single: Whether it is a float32, (size,).
        counts: How many values it has if it is a category, and else 0, (size,).
        dtype: NumPy's common type of the leaves.
    """

    def __init__(self, description: Description) -> None:
        self.description = description
        self._leaves = [_Leaf(leaf) for leaf in _leaves(description)]
        self._nested = "parts" in description
        self.low, self.high, self.whole, self.single, self.counts = (
            np.concatenate([getattr(leaf, name) for leaf in self._leaves])
            for name in ("low", "high", "whole", "single", "counts")
        )
        self.size = len(self.low)
        self.dtype = np.result_type(*(leaf.dtype for leaf in self._leaves))

    def read(self, obs: Any) -> tuple[NDArray[Any], bool]:
        """The rows of a member or of a batch, (rows, size), and whether it is a batch."""
        if not self._nested:
            return self._leaves[0].read(obs)
        items = list(_split(self.description, obs, plain=True))
        parts = [leaf.read(item) for leaf, (item, _) in zip(self._leaves, items, strict=True)]
        if len({(len(rows), batched) for rows, batched in parts}) > 1:
            shapes = [np.shape(item) for item, _ in items]
            raise ValueError(
                f"obs: its parts, of shapes {shapes}, are not for as many observations"
            )
        batched = parts[0][1]
        if batched and not all(plain for _, plain in items):
            raise ValueError(
                "obs: could be listed by observation or by part; give a batch of a Tuple space as a"
                " vector environment does, as a tuple with a NumPy array for each part"
            )
        return np.concatenate([rows for rows, _ in parts], axis=1), batched

    def write(self, rows: NDArray[Any], batched: bool) -> Any:
        """The inverse of `read`."""
        if not self._nested:
            return self._leaves[0].write(rows, batched)
        parts = np.split(rows, np.cumsum([leaf.size for leaf in self._leaves[:-1]]), axis=1)
        pairs = zip(self._leaves, parts, strict=True)
        items = (leaf.write(part.astype(leaf.dtype), batched) for leaf, part in pairs)
        return _nest(self.description, items, tuple, dict)

    def space(self) -> Any:
        """The space that was described."""
        if self.description["kind"] == "fastrl.Discrete":
            return Discrete(*self.counts)

        from gymnasium import spaces

        leaves = (leaf.gymnasium_space() for leaf in self._leaves)
        return _nest(self.description, leaves, spaces.Tuple, spaces.Dict)


class _Leaf:
    def __init__(self, description: Description) -> None:
        self.kind = checks.choice(
            "kind", description["kind"], ("Box", "MultiBinary", *_CATEGORICAL)
        )
        self.shape = tuple(checks.integer("shape", size, 0) for size in description["shape"])
        self.dtype = checks.array("dtype", np.zeros(0, str(description["dtype"]))).dtype
        self.size = math.prod(self.shape)
        self.low, self.high = memory.zeros("shape", (2, self.size))
        self.low[:], self.high[:] = description["low"], description["high"]
        checks.require("high", self.high, self.low <= self.high, "must be at least low")
        self.whole = np.full(self.size, self.dtype.kind != "f")
        self.single = np.full(self.size, self.dtype == np.float32)
        self.counts = np.zeros(self.size, np.int64)
        if self.kind in _CATEGORICAL:
            self.counts[:] = checks.integers("counts", self.high - self.low + 1)

    def read(self, obs: Any) -> tuple[NDArray[Any], bool]:
        values = checks.array("obs", obs)
        batched = values.shape != self.shape and not (self.size == 1 and not values.ndim)
        if batched and (not values.ndim or values.shape[1:] != self.shape):
            raise ValueError(
                f"obs: must have shape {self.shape}, after a leading axis if it is a batch,"
                f" not {values.shape}"
            )
        if values.dtype.kind == "f" and self.dtype.kind != "f":
            values = checks.integers("obs", values)
        elif np.count_nonzero(finite := np.isfinite(values)) < values.size:
            checks.require("obs", values, finite, "must be finite")
        rows = values.reshape(len(values) if batched else 1, self.size)
        if self.kind != "Box" and np.count_nonzero(wrong := (rows < self.low) | (rows > self.high)):
            raise IndexError(f"obs: {rows[wrong][0]} is out of range for its {self.kind} space")
        return rows, batched

    def write(self, rows: NDArray[Any], batched: bool) -> Any:
        if batched:
            return rows.reshape(len(rows), *self.shape)
        if not self.shape and self.dtype.kind != "f":
            return int(rows.item())
        return (
            tuple(rows[0].tolist()) if self.kind == "fastrl.Discrete" else rows.reshape(self.shape)
        )

    def gymnasium_space(self) -> Any:
        from gymnasium import spaces

        low, high, counts = (x.reshape(self.shape) for x in (self.low, self.high, self.counts))
        if self.kind == "Discrete":
            return spaces.Discrete(int(counts), start=int(low))
        if self.kind == "MultiDiscrete":
            return spaces.MultiDiscrete(counts, start=low.astype(np.int64))
        if self.kind == "MultiBinary":
            return spaces.MultiBinary(self.shape)
        dtype: Any = self.dtype
        return spaces.Box(low.astype(dtype), high.astype(dtype), self.shape, dtype)


def _leaves(description: Description) -> Iterator[Description]:
    if "parts" not in description:
        yield description
    for _, part in description.get("parts", ()):
        yield from _leaves(part)


def _split(description: Description, obs: Any, plain: bool) -> Iterator[tuple[Any, bool]]:
    """Each leaf's part of `obs`, and whether it would be a batch in a vector environment's form."""
    if "parts" not in description:
        yield obs, plain
        return
    keys = [key for key, _ in description["parts"]]
    try:
        items = [obs[key] for key in keys] if len(obs) == len(keys) else None
    except (TypeError, LookupError):
        items = None
    if items is None:
        raise ValueError(f"obs: must be a {description['kind']} with the parts {keys}")
    for (_, part), item in zip(description["parts"], items, strict=True):
        arrays = isinstance(obs, tuple) and ("parts" in part or hasattr(item, "shape"))
        yield from _split(part, item, plain and (arrays or description["kind"] == "Dict"))


def _nest(description: Description, items: Iterator[Any], as_tuple: Any, as_dict: Any) -> Any:
    if "parts" not in description:
        return next(items)
    pairs = [(key, _nest(part, items, as_tuple, as_dict)) for key, part in description["parts"]]
    return as_dict(pairs) if description["kind"] == "Dict" else as_tuple(x for _, x in pairs)
