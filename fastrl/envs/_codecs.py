"""Translates between members of Gymnasium's spaces and the flat entries that kernels use.

It imports Gymnasium, so others import it only once they have been given such a space.
"""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl.envs._spaces import Box, Discrete, Space

# A Box of integers this small is a tuple of discrete values. A larger one is an image or a reading.
_MAX_DISCRETE_BOX = 64
# With more values than this, such a Box's entry is easier to learn as an amount than as a choice.
_MAX_BOX_CHOICE = 128


class Codec:
    """The translation for one of Gymnasium's spaces.

    Attributes:
        given: Gymnasium's space.
        leaves: Its parts that are neither a Tuple nor a Dict, in order.
        space: Ours. It is `Discrete` if every leaf is, and else Gymnasium's flattened vector.
        first: The value that each discrete entry counts from. It is empty for a vector.
        in_box: Whether each discrete entry belongs to an integer Box.
        plain_index: Whether a member is one integer from 0, and so needs no translation.
    """

    in_bytes = False

    def __init__(self, kind: str, given: Any) -> None:
        self.kind, self.given, self.leaves = kind, given, list(_leaves(given))
        self.space: Space
        self.in_box: list[bool] = []
        self.plain_index = isinstance(given, spaces.Discrete) and not given.start
        ranges = [_ranges(leaf) for leaf in self.leaves]
        if ranges and all(ranges):
            firsts, counts = zip(*(pair for pairs in ranges for pair in pairs), strict=True)
            self.space, self.first = Discrete(*counts), np.array(firsts)
            self.in_box = [_is_box(leaf) for leaf in self.leaves for _ in range(_size(leaf))]
            return
        try:
            flat = spaces.flatten_space(given)
        except NotImplementedError:
            flat = given
        if not isinstance(flat, spaces.Box):
            raise TypeError(f"{kind}s: the {kind} space must have a fixed size, unlike {given}")
        self.space, self.first = Box(flat.low, flat.high), np.zeros(0, np.int64)

    @property
    def is_box(self) -> bool:
        """Whether the space was given as one Box."""
        return _is_box(self.given)

    @property
    def plain(self) -> bool:
        """Whether a member's numbers are its entries, with no offset or rearranging."""
        return self.is_box if isinstance(self.space, Box) else not self.first.any()

    @property
    def keys(self) -> list[str]:
        """The keys of its Dicts, in the order of their entries. Gymnasium's `==` ignores that."""
        return list(_keys(self.given))

    def require_array(self) -> None:
        """Refuse a space whose members a compiled function could not hold as one plain array."""
        if self.keys or any(leaf.shape is None for leaf in self.leaves):
            reason = "has no array form: use a Tuple, a Box or a MultiDiscrete"
        elif self.kind == "observation" and self.space.size != sum(map(_size, self.leaves)):
            reason = "mixes categories and vectors: use one Box, with the categories one-hot"
        else:
            return
        raise TypeError(f"{self.kind}s: {self.given} {reason}")

    def encode(self, name: str, value: Any) -> NDArray[Any]:
        """A member as flat entries."""
        if isinstance(self.space, Discrete):
            parts = _split(name, self.given, value)
            items = [checks.integers(name, item).ravel() for _, item in parts]
            return self.space.encode(name, np.concatenate(items)) - self.first
        if self.leaves[0] is not self.given:
            value = spaces.flatten(self.given, value)
        return self.space.encode(name, value)

    def encode_rows(self, name: str, batch: Any, count: int) -> NDArray[Any]:
        """A vector environment's batch of members as a new array of entries, (count, size)."""
        if isinstance(self.space, Box) and not all(map(_is_box, self.leaves)):
            items = [item for _, item in _split(name, self.given, batch)]
            members = (_nest(self.given, (item[i] for item in items)) for i in range(count))
            return np.array([self.encode(name, member) for member in members])
        read = checks.floats if isinstance(self.space, Box) else checks.integers
        parts = _split(name, self.given, batch)
        rows = np.concatenate([read(name, x).reshape(count, _size(leaf)) for leaf, x in parts], 1)
        return rows if isinstance(self.space, Box) else rows - self.first

    def assemble(self, numbers: NDArray[Any]) -> Any:
        """The member that holds a copy of these numbers, leaf by leaf, or a batch for rows."""
        if self.leaves[0] is self.given:
            return _member(self.given, numbers)
        ends = np.cumsum([_size(leaf) for leaf in self.leaves]).tolist()
        members = (
            _member(leaf, numbers[..., start:end])
            for leaf, start, end in zip(self.leaves, [0, *ends], ends, strict=False)
        )
        return _nest(self.given, members)


class ByteCodec(Codec):
    """For a large Box of bytes or booleans, whose entries it keeps as uint8."""

    in_bytes = True

    def encode(self, name: str, value: Any) -> NDArray[Any]:
        return self.encode_rows(name, value, 1)[0]

    def encode_rows(self, name: str, batch: Any, count: int) -> NDArray[Any]:
        pixels = checks.array(name, batch)
        if pixels.size != count * self.space.size:
            raise ValueError(
                f"{name}: must have {self.space.size} entries, not shape {pixels.shape}"
            )
        if pixels.dtype not in (np.uint8, bool):
            whole = (pixels >= 0) & (pixels <= 255) & (pixels == np.trunc(pixels))
            checks.require(name, pixels, whole, "must be what the uint8 of its space can hold")
        return pixels.astype(np.uint8, order="C").reshape(count, -1)


class ActionCodec(Codec):
    """The translation for an action space, in both directions.

    A kernel's action is one index if `space` is discrete, and else a vector. Number i of the user's
    action starts at `starts[i]` in that vector, and is one of two kinds:

    - A choice, from a Discrete or a MultiDiscrete, takes `counts[i]` unbounded scores. Its value is
      `low[i]` plus the index of the highest.
    - An amount, whose `counts[i]` is 0, takes one entry, which is rounded if it must be `whole`.

    Args:
        given: The space.
        amounts: Whether an integer Box holds amounts, even if all its actions could be listed.
        raw: Whether a vector is read as Gymnasium's `unflatten` would read it: a choice is its
            first positive score, if any, and amounts round towards zero.
    """

    choices: tuple[int, ...] = ()  # These two are for FactoredCodec.
    offsets: Any = 0.0

    def __init__(self, given: Any, *, amounts: bool = False, raw: bool = False) -> None:
        super().__init__("action", given)
        if any(leaf.shape is None for leaf in self.leaves):
            raise TypeError(f"actions: must consist of choices and amounts, unlike {given}")
        self.amounts = amounts and any(self.in_box)
        self.raw, self.rounding = raw, np.trunc if raw else np.rint
        columns = zip(*map(_axes, self.leaves), strict=True)
        self.low, self.high, self.whole, choice = map(np.concatenate, columns)
        self.counts = np.zeros(len(choice), np.int64)
        self.counts[choice] = self.high[choice] - self.low[choice] + 1
        widths = np.maximum(self.counts, 1)
        self.starts = widths.cumsum() - widths
        self._choices, self._rounded = np.flatnonzero(choice).tolist(), bool(self.whole.any())

        if self.amounts or isinstance(self.space, Box):
            low, high = map(np.concatenate, zip(*map(_stated_bounds, self.leaves), strict=True))
            low[choice], high[choice] = -np.inf, np.inf
            self.space = Box(low.repeat(widths), high.repeat(widths))

    @property
    def plain_floats(self) -> int:
        """The bytes of an entry if a member is a flat array of the kernel's floats, and else 0."""
        flat = self.is_box and len(self.given.shape) == 1 and self.given.dtype.kind == "f"
        return self.given.dtype.itemsize if flat else 0

    def factored(self) -> ActionCodec:
        """The codec for independent choices and amounts."""
        one_choice = isinstance(self.space, Discrete) and self.space.size == 1
        if not self._rounded or (one_choice and all(map(_holds_choices, self.leaves))):
            return self
        return FactoredCodec(self.given)

    def for_policies(self, scaled: bool, amounts: bool) -> ActionCodec:
        """The codec for a policy's outputs."""
        if not self._rounded:
            return self
        codec = ActionCodec(self.given, amounts=amounts, raw=not scaled)
        return self if isinstance(codec.space, Discrete) else codec

    def encode(self, name: str, value: Any) -> NDArray[Any]:
        if isinstance(self.space, Box) and self._rounded:
            return np.asarray(self.to_kernel(name, value))
        return super().encode(name, value)

    def to_kernel(self, name: str, value: Any) -> Any:
        """The inverse of `decode`. An integer Box also takes fractions, to the nearest integer."""
        if not self._rounded:
            return super().encode(name, value)
        pieces = []
        for leaf, item in _split(name, self.given, value):
            piece = (checks.finite if _is_box(leaf) else checks.integers)(name, item).ravel()
            if len(piece) != _size(leaf):
                raise ValueError(f"{name}: must belong to {self.given}, unlike {value!r}")
            pieces.append(piece)
        numbers = np.concatenate(pieces, dtype=np.float64)
        numbers = np.where(self.whole, np.rint(numbers), numbers)
        if (self.whole & ((numbers < self.low) | (numbers > self.high))).any():
            raise IndexError(f"{name}: {value} is out of range for {self.given}")
        if isinstance(self.space, Discrete):
            entries = (numbers - self.low).astype(np.int64)
            return np.ravel_multi_index(tuple(entries), self.space.counts)
        vector = np.zeros(self.space.size)
        vector[self.starts] = np.where(self.counts, 0, numbers - self.offsets)
        for i in self._choices:
            vector[self.starts[i] + int(numbers[i] - self.low[i])] = 1
        return vector

    def decode(self, action: Any) -> Any:
        """A kernel's action as a member of the space, or an array of them as a batch."""
        if self.plain_index:
            return self.assemble(np.asarray(action)[..., None])
        if isinstance(self.space, Discrete):
            return self.assemble(
                np.array(np.unravel_index(action, self.space.counts)).T + self.first
            )
        numbers = action
        if self._rounded:
            numbers = action[..., self.starts] + self.offsets
            rounded = self.rounding(numbers).clip(self.low, self.high)
            numbers = np.where(self.whole, rounded, numbers)
            for i in self._choices:
                scores = action[..., self.starts[i] : self.starts[i] + self.counts[i]]
                if self.raw:
                    scores = np.where(scores > 0, 1, scores)
                numbers[..., i] = self.low[i] + scores.argmax(-1)
        return self.assemble(numbers)

    def axis_masks(self, name: str, mask: Any) -> Any:
        """Convert a mask in the form that the space's `sample` takes to flags for each axis.

        Any other mask is returned as it is.
        """
        nested = isinstance(mask, dict) or (
            isinstance(mask, tuple | list)
            and isinstance(self.given, spaces.Tuple)
            and len(mask) == len(self.given)
            and not any(map(np.isscalar, mask))
        )
        if nested:
            return tuple(
                _leaf_mask(name, leaf, part)
                for leaf, part in _split(name, self.given, mask)
                if part is not None or not self.choices or _holds_choices(leaf)
            )
        return _leaf_mask(name, self.given, mask)


class FactoredCodec(ActionCodec):
    """Actions as a vector of each choice's value, counted from 0, and then the amounts.

    Attributes:
        choices: The number of values of each choice.
        offsets: What to add to each number of the user's action: a choice's first value, or 0.
    """

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        choice = np.repeat(list(map(_holds_choices, self.leaves)), list(map(_size, self.leaves)))
        order = np.argsort(~choice, kind="stable")
        self.choices = tuple(int(n) for n in (self.high - self.low + 1)[choice])
        self.offsets, self.starts = np.where(choice, self.low, 0), order.argsort()
        self.counts[:], self._choices = 0, []  # No choice takes scores.
        low, high = map(np.concatenate, zip(*map(_stated_bounds, self.leaves), strict=True))
        self.space = Box((low - self.offsets)[order], (high - self.offsets)[order])

    def factored(self) -> ActionCodec:
        return self


def _parts(space: Any) -> dict[Any, Any] | None:
    """The subspaces of a Tuple or a Dict by their keys, or None for any other space: a leaf."""
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space.spaces))
    return space.spaces if isinstance(space, spaces.Dict) else None


def _leaves(space: Any) -> Iterator[Any]:
    if (parts := _parts(space)) is None:
        yield space
    else:
        for part in parts.values():
            yield from _leaves(part)


def _keys(space: Any) -> Iterator[str]:
    for key, part in (_parts(space) or {}).items():
        if isinstance(space, spaces.Dict):
            yield str(key)
        yield from _keys(part)


def _split(name: str, space: Any, value: Any) -> Iterator[tuple[Any, Any]]:
    """Each leaf, with its part of a `value` that is nested as the space is."""
    if (parts := _parts(space)) is None:
        yield space, value
        return
    try:
        items = [value[key] for key in parts] if len(value) == len(parts) else None
    except (TypeError, LookupError):
        items = None
    if items is None:
        raise ValueError(f"{name}: must belong to {space}, unlike {reprlib.repr(value)}")
    for part, item in zip(parts.values(), items, strict=True):
        yield from _split(name, part, item)


def _nest(space: Any, members: Iterator[Any]) -> Any:
    """The inverse of `_split`."""
    if (parts := _parts(space)) is None:
        return next(members)
    items = {key: _nest(part, members) for key, part in parts.items()}
    return items if parts is space.spaces else tuple(items.values())


def _is_box(leaf: Any) -> bool:
    return isinstance(leaf, spaces.Box)


def _size(leaf: Any) -> int:
    return math.prod(leaf.shape)


def _member(leaf: Any, numbers: NDArray[Any]) -> Any:
    shape = numbers.shape[:-1] + leaf.shape
    if not shape and leaf.dtype.kind != "f":
        return int(numbers[0])
    return numbers.astype(leaf.dtype).reshape(shape)


def _ranges(leaf: Any) -> list[tuple[int, int]]:
    """The first value and the count of each entry of a discrete leaf. Any other has none."""
    if isinstance(leaf, spaces.Discrete):
        return [(int(leaf.start), int(leaf.n))]
    if isinstance(leaf, spaces.MultiDiscrete):
        return [(int(a), int(n)) for a, n in zip(leaf.start.flat, leaf.nvec.flat, strict=True)]
    if isinstance(leaf, spaces.MultiBinary):
        return [(0, 2)] * _size(leaf)
    if _is_box(leaf) and leaf.low.dtype.kind in "biu":
        bounds = zip(leaf.low.flat, leaf.high.flat, strict=True)
        if leaf.low.size <= _MAX_DISCRETE_BOX and leaf.is_bounded():
            ranges = [(int(low), int(high) - int(low) + 1) for low, high in bounds]
            return ranges if all(count < 2**63 for _, count in ranges) else []
    return []


def _holds_choices(leaf: Any) -> bool:
    """Whether a policy should give each value of a leaf's entries a probability of its own."""
    counts = [count for _, count in _ranges(leaf)]
    return not _is_box(leaf) or 0 < max(counts, default=0) <= _MAX_BOX_CHOICE


def _axes(leaf: Any) -> tuple[NDArray[Any], ...]:
    """The range of each number in a leaf, whether it is whole, and whether it is a choice."""
    whole = np.full(_size(leaf), leaf.dtype.kind != "f")
    if _is_box(leaf):
        low, high = np.array([leaf.low.ravel(), leaf.high.ravel()], np.float64)
        return low, high, whole, np.zeros_like(whole)
    first, count = np.array(_ranges(leaf), np.float64).T
    return first, first + count - 1, whole, whole & (not isinstance(leaf, spaces.MultiBinary))


def _stated_bounds(leaf: Any) -> tuple[Floats, Floats]:
    """A leaf's range, but infinite where an integer type's own limit stands for no bound."""
    low, high, _, _ = _axes(leaf)
    if _is_box(leaf) and leaf.dtype.kind in "iu":
        limits, large = np.iinfo(leaf.dtype), leaf.dtype.itemsize >= 4
        low[~leaf.bounded_below.ravel() | large & (low < 0) & (low == limits.min)] = -np.inf
        high[~leaf.bounded_above.ravel() | large & (high == limits.max)] = np.inf
    return low, high


def _leaf_mask(name: str, leaf: Any, mask: Any) -> Any:
    if mask is None:
        return tuple(np.ones(count, bool) for _, count in _ranges(leaf))
    if isinstance(leaf, spaces.MultiBinary) and not isinstance(mask, tuple):
        # Gymnasium has a code for each switch: 0 holds it off, 1 holds it on, and 2 frees it.
        codes = checks.array(name, mask).ravel()
        if len(codes) == _size(leaf) and codes.dtype.kind in "iu":
            checks.require(name, codes, (codes >= 0) & (codes <= 2), "must be 0, 1 or 2")
            return tuple(np.c_[codes != 1, codes != 0])
    return mask
