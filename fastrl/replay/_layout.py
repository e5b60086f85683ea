"""What a transition is made of, and which of its arrays are stored as shared frames.

A tree is a Leaf, or a dict or tuple of trees.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._core.replay import Storage
from fastrl.replay._batch import map_tree
from fastrl.replay._conversions import as_array, is_steps_of, split
from fastrl.replay._options import Options
from fastrl.replay.fields import Column, Group

Trees = dict[str, Any]  # By the names of `Layout`'s arguments.

# The names of `add`'s arguments and of a batch's fields, which no extra field may have.
_TAKEN = {"obs", "action", "reward", "next_obs", "terminated", "truncated", "info"}
_TAKEN |= {"discount", "ids", "weights"}

# Sharing an unstacked observation between steps halves its memory and costs a cache miss.
_SHARED_BYTES = 512


@dataclass(frozen=True)
class Leaf:
    """One array of a transition. Pickles of a buffer that has had no step may name this class."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    frames: int = 0  # How many lie along `axis`, or 0 if the array is stored whole in its row.
    axis: int = 0

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(n // self.frames if i == self.axis else n for i, n in enumerate(self.shape))


class Layout:
    """The trees of a transition, and their columns in the order of the C API."""

    def __init__(self, obs: Any, action: Any, extras: dict[str, Any]) -> None:
        if taken := _TAKEN.intersection(extras):
            raise ValueError(f"{taken.pop()}: is taken, so cannot name an extra field")
        self.trees = obs, action, extras
        self.columns: list[Column] = []
        self.leaves: list[Leaf] = []
        observation = self._field("obs", obs)
        self.obs_parts = len(self.columns)
        self.fields = (
            observation,
            self._field("next_obs", obs),
            self._field("action", action),
            Group("extra fields", extras, [self._field(*item) for item in extras.items()]),
        )

    def _field(self, name: str, tree: Any) -> Column | Group:
        """The compiled form of `tree`. Its arrays are appended to `columns`."""
        if isinstance(tree, Leaf):
            self.columns.append(Column(name, tree.shape, tree.dtype, len(self.columns)))
            self.leaves.append(tree)
            return self.columns[-1]
        keys = list(tree) if isinstance(tree, dict) else None
        if keys and not all(isinstance(key, str) for key in keys):
            raise TypeError(f"{name}: must have strings as keys, not {keys}")
        places = keys or range(len(tree))
        return Group(name, keys, [self._field(f"{name}[{p!r}]", tree[p]) for p in places])

    def allocate(self, options: Options, random: list[int]) -> Storage:
        """An empty storage of this layout."""
        parts = zip(self.columns[: self.obs_parts], self.leaves, strict=False)
        obs = [(c.nbytes, leaf.frames, math.prod(leaf.shape[: leaf.axis])) for c, leaf in parts]
        other_bytes = [column.nbytes for column in self.columns[2 * self.obs_parts :]]
        return Storage(options, obs, other_bytes, random)


def declared_trees(options: Options, obs: Any, action: Any, extras: Any) -> Trees:
    """The trees of those spaces or example arrays that were given."""
    trees = {}
    if obs is not None:
        trees["obs"] = _with_frames(_space_tree("observation_space", obs), options)
    if action is not None:
        trees["action"] = _space_tree("action_space", action)
    if extras is not None:
        trees["extras"] = _space_tree("extra_spaces", dict(extras))
    return trees


def from_step(
    options: Options, declared: Trees, timed: bool, step: Sequence[Any], extras: dict[str, Any]
) -> Layout:
    """Infer what was not `declared` from a first `add`, or if `timed` from a first `extend`."""
    shape = checks.array("reward", step[2]).shape
    if options.num_envs is None and len(shape) > timed:
        raise ValueError(
            f"reward: must have shape {shape[:timed]}, not {shape}; for several environments give "
            "the buffer env= or num_envs=, and for several steps use extend"
        )

    def tree(name: str, *values: Any) -> Any:
        return _value_tree(name, values, timed, options.num_envs)

    trees = dict(declared)
    if "obs" not in trees:
        trees["obs"] = _with_frames(tree("obs", step[0], step[3]), options)
    if "action" not in trees:
        trees["action"] = tree("action", step[1])
    if "extras" not in trees:
        trees["extras"] = {name: tree(name, value) for name, value in extras.items()}
    return Layout(**trees)


def _space_tree(name: str, space: Any) -> Any:
    space = getattr(space, "spaces", space) if isinstance(space, Mapping | Sequence) else space
    if isinstance(space, Mapping):
        return {key: _space_tree(f"{name}[{key!r}]", part) for key, part in space.items()}
    if isinstance(space, tuple) and not any(isinstance(part, int) for part in space):
        return tuple(_space_tree(f"{name}[{i}]", part) for i, part in enumerate(space))
    shape, dtype = getattr(space, "shape", None), getattr(space, "dtype", None)
    if shape is None or not isinstance(dtype, np.dtype) or dtype.hasobject:
        raise TypeError(f"{name}: must be a space or an array of fixed shape, not {space!r}")
    return Leaf(tuple(map(int, shape)), np.result_type(dtype))


def _value_tree(name: str, values: Sequence[Any], timed: bool, num_envs: int | None) -> Any:
    """The tree of the first of `values`, with dtypes that hold them all."""
    first = values[0][0] if timed and is_steps_of(Mapping, values[0]) else values[0]
    if not isinstance(first, Mapping):
        if _may_be_tuple_space(first, timed, num_envs):
            raise ValueError(
                f"{name}: is a tuple of arrays, which could be parts or environments: give the "
                "buffer env= or its spaces, or pass one array or a dict"
            )
        arrays = [as_array(name, value) for value in values]
        leading_axes = timed + (num_envs is not None)
        return Leaf(arrays[0].shape[leading_axes:], np.result_type(*(a.dtype for a in arrays)))
    keys = tuple(first)
    parts = zip(*(split(name, keys, len(keys), v, timed) for v in values), strict=True)
    return {
        key: _value_tree(f"{name}[{key!r}]", part, timed, num_envs)
        for key, part in zip(keys, parts, strict=True)
    }


def _may_be_tuple_space(value: Any, timed: bool, num_envs: int | None) -> bool:
    """Whether stacking `value` could take each part of a Tuple space for an environment."""
    if timed:
        return is_steps_of(tuple, value) and _may_be_tuple_space(value[0], False, num_envs)
    if not isinstance(value, tuple):
        return False
    return {getattr(part, "shape", ())[:1] for part in value} == {(num_envs,)}


def _with_frames(obs: Any, options: Options) -> Any:
    """`obs`, with each leaf marked for sharing where that saves memory."""
    depth, axis = options.frame_stack or 1, options.stack_axis
    shapes = []

    def mark(leaf: Leaf) -> Leaf:
        shapes.append(leaf.shape)
        nbytes = math.prod(leaf.shape) * leaf.dtype.itemsize
        if depth == 1 or not _is_stack(leaf.shape, depth, axis):
            return replace(leaf, frames=int(nbytes >= _SHARED_BYTES))
        saves = nbytes // depth + 16 * depth < 2 * nbytes  # Each frame's number takes 8 bytes.
        return replace(leaf, frames=depth * saves, axis=(axis or 0) % len(leaf.shape))

    marked = map_tree(mark, obs)
    if depth > 1 and not any(_is_stack(shape, depth, axis) for shape in shapes):
        raise ValueError(
            f"frame_stack: obs of shape {', '.join(map(str, shapes))} has no {depth} frames on "
            f"axis {axis or 0}; stack_axis= names the axis that they are stacked or joined on"
        )
    return marked


def _is_stack(shape: tuple[int, ...], depth: int, axis: int | None) -> bool:
    # Unless the axis is named, (84, 84, 4) must not pass for four frames of 21 rows.
    if axis is None:
        return shape[:1] == (depth,)
    return -len(shape) <= axis < len(shape) and shape[axis] % depth == 0
