"""Finds a vector environment's masks: in `action_masks`, or else the info and the observation."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from fastrl._base.arrays import Flags
from fastrl._core.envs import BadOutput
from fastrl.envs import _wrappers
from fastrl.envs._spaces import Discrete
from fastrl.envs._wrappers import MASK_KEY

_ADVICE = (
    "give the outermost wrapper an action_masks() method, or use from_gymnasium(env, masks=False)"
)


class VectorMasks:
    """Reads a row of flags for each copy. `chain` has the layers down to the first copy.

    Calls cannot be intercepted in other processes, so a mask that a wrapper hides, or whose actions
    it changes, is refused and not translated.
    """

    def __init__(self, chain: list[Any]) -> None:
        self._count, self._method = chain[0].num_envs, None
        owner = next(filter(_wrappers.has_mask_method, chain), None)
        if isinstance(owner, VectorEnv):
            self._method = functools.partial(_wrappers.call_mask_method, owner)
        elif owner is not None:
            self._method = functools.partial(chain[0].unwrapped.call, "action_masks")
        self._observed = owner is None and _wrappers.observes_mask(chain[0])
        if owner is None and not self._observed and any(map(_wrappers.observes_mask, chain)):
            raise ValueError(f"env: a wrapper hides obs['action_mask']; {_ADVICE}")
        above = chain if owner is None else chain[: chain.index(owner)]
        self._mapper = next(filter(_wrappers.maps_actions, above), None)

    def mask_in(self, obs: Any) -> Any:
        """The mask that one copy's observation holds, or None."""
        return obs[MASK_KEY] if self._observed and self._mapper is None else None

    def read(self, task: Any, obs: Any, info: Any, terminated: Flags | None) -> Flags | None:
        """The flags after a call, or None if it gave no mask. A terminated copy's go unread."""
        if self._method:
            return self._encode(task, [self._method()], terminated)
        observed = column(obs, MASK_KEY, self._count) if self._observed else None
        return self._encode(task, [observed, column(info, MASK_KEY, self._count)], terminated)

    def read_final(self, task: Any, finals: Any, info: Any, truncated: Flags) -> Flags | None:
        """The flags at the final observations of same-step mode, which no method can still give."""
        if not np.count_nonzero(truncated):
            return None
        places = finals if self._observed else None, column(info, "final_info", self._count)
        columns = [column(list(x), MASK_KEY, self._count) for x in places if x is not None]
        return self._encode(task, columns, ~truncated)

    def _encode(self, task: Any, columns: list[Any], unread: Flags | None) -> Flags | None:
        read = (self._rows(task, masks, unread) for masks in columns if masks is not None)
        if not (found := [rows for rows in read if rows is not None]):
            return None
        flags: Flags = functools.reduce(np.logical_and, found)
        if self._mapper is not None and not flags.all():
            raise BadOutput(
                f"the mask may come from beneath {type(self._mapper).__name__}, which changes"
                f" actions; {_ADVICE}"
            )
        return flags

    def _rows(self, task: Any, masks: Any, unread: Flags | None) -> Flags | None:
        one_axis = isinstance(task.actions, Discrete) and task.actions.size == 1
        plain = type(masks) is np.ndarray and masks.dtype in (np.bool_, np.int8)
        if one_axis and plain and masks.shape == (self._count, task.actions.n):
            return np.ascontiguousarray(masks != 0)
        try:
            if len(masks) != self._count:
                raise ValueError(f"mask: must have a row for each of {self._count} copies")
            read = {
                i: task.encode_mask(mask)
                for i, mask in enumerate(masks)
                if mask is not None and (unread is None or not unread[i])
            }
        except (TypeError, ValueError) as error:
            raise BadOutput(f"{error}; from_gymnasium(env, masks=False) ignores it") from None
        if not read:
            return None
        rows = np.ones((self._count, len(next(iter(read.values())))), bool)
        rows[list(read)] = list(read.values())
        return rows


def column(batch: Any, key: str, count: int) -> Any:
    """Each copy's entry for `key`, or None, in a dict of batches or a list of dicts.

    If no copy has an entry, the whole result is None.
    """
    if not isinstance(batch, Mapping):
        entries = [item.get(key) if item else None for item in batch]
        return entries if any(entry is not None for entry in entries) else None
    if (values := batch.get(key)) is None:
        return None
    present = batch.get(f"_{key}", [True] * count)
    if isinstance(values, np.ndarray) and np.count_nonzero(present) == count:
        return values
    return [_row(values, i) if present[i] else None for i in range(count)]


def _row(batch: Any, i: int) -> Any:
    """One copy's part of a batch. In an info, "_key" says which copies have a "key"."""
    if isinstance(batch, tuple):
        return tuple(_row(part, i) for part in batch)
    if not isinstance(batch, Mapping):
        return batch[i]
    markers = {f"_{key}" for key in batch}
    return {
        key: _row(part, i)
        for key, part in batch.items()
        if key not in markers and (f"_{key}" not in batch or batch[f"_{key}"][i])
    }
