"""Turns a buffer into an archive's settings and arrays, and back. Rows are saved oldest first.

A learner that keeps a buffer uses `contents` and `restore` to put it in its own checkpoint.
"""

import ast
import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fastrl._base.archive import Archive, Pieces
from fastrl._base.arrays import Flags
from fastrl._core.replay import Storage, flag_bits
from fastrl.replay._layout import Layout, Leaf
from fastrl.replay._options import Options
from fastrl.replay._per_step import BufferBase, WritesPaused

Contents = tuple[dict[str, Any], dict[str, Pieces]]

VERSION = 2

# The saved names of what `Storage.cursor` returns. A paid reset is one that had a reward.
_CURSOR = "random", "next_id", "max_priority", "frame_ranges", "excess_gaps", "paid_resets"
_FLAG_ROWS = 1 << 16  # The flags of this many rows are unpacked at a time, to save memory.


def contents(buffer: BufferBase) -> contextlib.AbstractContextManager[Contents]:
    """The settings and arrays of `buffer`, which no other thread changes inside the block."""
    settings: dict[str, Any] = {"options": dataclasses.asdict(buffer._options)}
    storage, layout = buffer._storage, buffer._layout
    if storage is None or layout is None:
        settings["declared"] = {name: _encode(tree) for name, tree in buffer._declared.items()}
        return contextlib.nullcontext((settings | {"random": buffer._seed, "layout": None}, {}))

    def describe() -> Contents:
        cursor = dict(zip(_CURSOR, storage.cursor(), strict=True))
        flags, arrays = _arrays(buffer._options, layout, storage)
        for name, bit in flag_bits.items():
            arrays[name] = Pieces(arrays["reward"].shape, np.dtype(bool), _unpack(flags, bit))
        return settings | cursor | {"layout": _encode(layout.trees)}, arrays

    return WritesPaused(storage, describe)


def restore(buffer: BufferBase, saved: Archive) -> None:
    """Make a buffer that has not been initialised into the saved one."""
    settings = saved.settings
    buffer._options = options = Options(**settings["options"])
    buffer._seed = settings["random"]
    buffer._declared = {name: _decode(tree) for name, tree in settings.get("declared", {}).items()}
    if settings["layout"] is None:
        return
    layout = Layout(*_decode(settings["layout"]))
    storage = layout.allocate(options, buffer._seed)
    saved_bits = dict(flag_bits)
    if "reset_by_hand" not in saved.names:
        settings = settings | _migrate_format_1(saved["steady"], options.num_envs or 1)
        del saved_bits["reset_by_hand"]
    storage.reopen([settings[key] for key in _CURSOR])
    flags, arrays = _arrays(options, layout, storage)
    for name, pieces in arrays.items():
        saved.read_into(name, pieces)
    packed = sum(saved[name] * np.uint8(bit) for name, bit in saved_bits.items())
    for part, values in zip(flags, np.split(packed, [len(flags[0])]), strict=True):
        part[:, 0] = values
    storage.verify()
    buffer._attach(options, layout, storage)


def _migrate_format_1(steady: Flags, envs: int) -> dict[str, Any]:
    """The counts of csrc/replay/add.cpp under which a format 1 buffer reads resets as it did."""
    if not len(steady):
        return {"excess_gaps": [0] * envs, "paid_resets": 0}
    exact = steady[-envs:]
    return {"excess_gaps": np.where(exact, 0, 2).tolist(), "paid_resets": 2 if exact.all() else 1}


def oldest_first(storage: Storage, by_slot: NDArray[Any]) -> list[NDArray[Any]]:
    """Split a view of the filled slots in two, which are in the order of their ids."""
    oldest = storage.next_id() % max(len(by_slot), 1)
    return [by_slot[oldest:], by_slot[:oldest]]


def _arrays(
    options: Options, layout: Layout, storage: Storage
) -> tuple[list[NDArray[np.uint8]], dict[str, Pieces]]:
    """Views of the storage: its packed flags, and all else by name."""
    flags, rewards, *columns = storage.row_views()

    def rows(by_slot: NDArray[Any], shape: tuple[int, ...], dtype: Any) -> Pieces:
        return Pieces((len(by_slot), *shape), np.dtype(dtype), oldest_first(storage, by_slot))

    arrays = {"reward": rows(rewards, (), np.float32)}
    if options.priority:
        arrays["priorities"] = rows(storage.priority_view(), (), np.float64)
    for column, leaf, view in zip(layout.columns, layout.leaves, columns, strict=True):
        if leaf.frames:
            arrays[f"frame_numbers/{column.name}"] = rows(view, (leaf.frames,), np.int64)
        else:
            arrays[f"columns/{column.name}"] = rows(view, leaf.shape, leaf.dtype)

    shared = [i for i in range(layout.obs_parts) if layout.leaves[i].frames]
    for store, i in enumerate(shared):
        leaf, chunks = layout.leaves[i], storage.frame_views(store)
        shape = (sum(map(len, chunks)), *leaf.frame_shape)
        arrays[f"frames/{layout.columns[i].name}"] = Pieces(shape, leaf.dtype, chunks)
    return oldest_first(storage, flags), arrays


def _unpack(flags: list[NDArray[np.uint8]], bit: int) -> Iterator[Flags]:
    for part in flags:
        for start in range(0, len(part), _FLAG_ROWS):
            yield part[start : start + _FLAG_ROWS] & bit != 0


def _encode(tree: Any) -> Any:
    """A layout's tree, as JSON can hold it."""
    if isinstance(tree, Leaf):
        return vars(tree) | {"dtype": repr(npy.dtype_to_descr(tree.dtype))}
    if isinstance(tree, dict):
        return {"parts": {key: _encode(part) for key, part in tree.items()}}
    return [_encode(part) for part in tree]


def _decode(tree: Any) -> Any:
    if isinstance(tree, list):
        return tuple(map(_decode, tree))
    if "parts" in tree:
        return {key: _decode(part) for key, part in tree["parts"].items()}
    dtype = npy.descr_to_dtype(ast.literal_eval(tree["dtype"]))
    if dtype.hasobject or dtype.subdtype or min(tree["shape"], default=0) < 0:
        raise ValueError(f"no column can be {tree}")
    return Leaf(tuple(tree["shape"]), dtype, tree["frames"], tree["axis"])
