"""Masks as people write them, read as a flag per action."""

import functools
import itertools
from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Flags
from fastrl.envs._spaces import Discrete


def read_mask(name: str, mask: Any, actions: Discrete) -> Flags:
    """Return a flag per action, given that or a flag per value of each axis."""
    counts, pieces = actions.counts, _pieces(name, mask)
    one_array = len(pieces) == 1
    if one_array and len(counts) > 1 and (rows := pieces[0].squeeze()).ndim > 1 and rows.size:
        pieces = list(rows.reshape(-1, rows.shape[-1]))  # Each row may be for one axis.
    flags, sizes = np.concatenate(pieces, axis=None), [piece.size for piece in pieces]

    # Flags by axis may come apart or end to end, but no array may stop in the middle of an axis.
    ends, cuts = list(itertools.accumulate(counts)), set(itertools.accumulate(sizes))
    if len(counts) > 1 and len(flags) == ends[-1] and cuts.issubset(ends):
        axes = [flags[end - count : end] for count, end in zip(counts, ends, strict=True)]
        joint: Flags = functools.reduce(np.logical_and.outer, axes).ravel()
        if one_array and len(flags) == actions.n and (joint != flags).any():
            raise ValueError(
                f"{name}: its {len(flags)} flags could be for whole actions or for each axis of"
                f" {actions}; give a tuple with an array for each axis, or else make the action"
                f" space Discrete({actions.n})"
            )
        return joint

    if len(flags) != actions.n or len(set(sizes)) > 1:
        by_axis = f", or per value of each axis of {actions}" if len(counts) > 1 else ""
        found = " + ".join(map(str, sizes))
        raise ValueError(f"{name}: must have a flag per action{by_axis}, not {found} flags")
    if len(counts) > 1 and len(pieces) > 1:
        shape = np.shape(mask)
        if [n for n in shape if n > 1] != [n for n in counts if n > 1]:
            raise ValueError(f"{name}: must be flat or have shape {counts}, not {shape}")
    return flags


def _pieces(name: str, mask: Any) -> list[Flags]:
    """The arrays of flags in nested tuples and lists."""
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return [piece for part in mask for piece in _pieces(name, part)]
    return [checks.flags(name, mask)]
