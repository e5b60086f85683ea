"""Gymnasium's same-step autoreset mode, in which an episode's last observation is in `info`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastrl._base.arrays import Flags
from fastrl.replay._conversions import convert, split
from fastrl.replay.fields import Column, Group


def with_final_obs(
    field: Column | Group, next_obs: Any, ended: Flags, info: Any, timed: bool
) -> Any:
    """A copy of `next_obs` with the reset observations replaced by the final ones from `info`."""
    if timed and info is not None and (isinstance(info, Mapping) or len(info) != len(ended)):
        raise ValueError(f"info: must be a list of {len(ended)} infos, one to a step")
    finals = {}
    for place in map(tuple, np.argwhere(ended).tolist()):
        try:
            finals[place] = _final_obs(info, place)
        except (TypeError, LookupError):
            raise ValueError(
                "info: an episode ended, and in the same_step autoreset mode its last observation "
                "is in info['final_obs']: pass the step's info="
            ) from None
    return _replace(field, next_obs, ended.shape, finals, timed)


def _final_obs(info: Any, place: tuple[int, ...]) -> Any:
    """Look up a (step, environment), through lists of infos and then along the entry's axis."""
    if place and not isinstance(info, Mapping):
        return _final_obs(info[place[0]], place[1:])
    return info["final_obs"][place[0]] if place else info["final_obs"]


def _replace(
    field: Column | Group, value: Any, leading: tuple[int, ...], finals: dict[Any, Any], timed: bool
) -> Any:
    """A copy of `value`, whose entry at each place in `finals` is replaced by what that maps to."""
    name = field.name.replace("next_obs", "info['final_obs']", 1)
    if isinstance(field, Column):
        values = convert(field.name, value, leading + field.shape, field.dtype).copy()
        for place, final in finals.items():
            values[place] = convert(name, final, field.shape, field.dtype)
        return values
    keys, count = field.keys, len(field.children)
    ends = {place: split(name, keys, count, final, False) for place, final in finals.items()}
    parts = [
        _replace(field.children[i], part, leading, {p: end[i] for p, end in ends.items()}, timed)
        for i, part in enumerate(split(field.name, keys, count, value, timed))
    ]
    return parts if keys is None else dict(zip(keys, parts, strict=True))


def refuse_final_obs(mode: str, info: Any) -> None:
    """Raise if `info` shows a same-step environment that was declared to be in another mode."""
    if mode != "all_real" and _has_final_obs(info):
        raise ValueError(f"info: has 'final_obs', so autoreset_mode is 'same_step', not {mode!r}")


def _has_final_obs(info: Any) -> bool:
    if isinstance(info, Mapping):
        return "final_obs" in info
    return isinstance(info, list | tuple | np.ndarray) and any(map(_has_final_obs, info))
