"""Masks as people write them, read as a flag per action."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl._base import checks

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastrl.envs._spaces import Discrete

    Flags = NDArray[np.bool_]


def read_mask(name: str, mask: Any, actions: Discrete) -> Flags:
    """A flag per action, from that or from a flag per value of each axis, apart or end to end."""
    counts, edges = actions.counts, list(itertools.accumulate(actions.counts))
    pieces = _pieces(name, mask)
    one_array = len(pieces) == 1
    if one_array and len(counts) > 1 and (rows := pieces[0].squeeze()).ndim > 1 and rows.size:
        pieces = list(rows.reshape(-1, rows.shape[-1]))
    pieces = [piece.ravel() for piece in pieces]
    flags = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    cuts = set(itertools.accumulate(map(len, pieces)))
    if len(counts) > 1 and len(flags) == edges[-1] and cuts.issubset(edges):
        axes = [flags[end - count : end] for count, end in zip(counts, edges, strict=True)]
        joint: Flags = functools.reduce(np.logical_and.outer, axes).ravel()
        if one_array and len(flags) == actions.n and (joint != flags).any():
            raise ValueError(
                f"{name}: its {len(flags)} flags could be for whole actions or for each axis of"
                f" {actions}; give a tuple with an array for each axis, or else make the action"
                f" space Discrete({actions.n})"
            )
        return joint
    if len(flags) != actions.n or len(set(map(len, pieces))) > 1:
        by_axis = f", or per value of each axis of {actions}" if len(counts) > 1 else ""
        sizes = " + ".join(str(len(piece)) for piece in pieces)
        raise ValueError(f"{name}: must have a flag per action{by_axis}, not {sizes} flags")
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
