"""The slow and thorough conversions, for whatever the compiled front does not recognise."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from fastrl._base import checks
from fastrl.replay._batch import Batch

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from fastrl.replay._fields import Column, Group


def as_array(name: str, value: Any) -> NDArray[Any]:
    """`value` as an array in its own dtype, which may be any that has a fixed size."""
    try:
        return checks.array(name, value)
    except TypeError as error:
        if error.__cause__ or (values := np.asarray(value)).dtype.hasobject:
            raise
        return values


def convert(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`value` as a clean array of exactly `shape` and `dtype`. Only floats may be rounded."""
    values = as_array(name, value)
    if values.shape != shape:
        raise ValueError(f"{name}: must have shape {shape}, not {values.shape}")
    if values.dtype == dtype:
        return checks.clean(values, dtype)
    if dtype == np.bool_ and values.dtype.kind in "iuf":
        return checks.flags(name, values)

    real = values.dtype.kind in "biuf" and dtype.kind in "iufc"
    if not real and values.dtype.kind != dtype.kind:
        raise TypeError(f"{name}: is stored as {dtype}, which cannot hold {values.dtype}")
    with np.errstate(all="ignore"):
        stored = checks.clean(values, dtype)
        checks.require(name, values, _survived(values, stored), f"must fit in {dtype}")
    return stored


def _survived(values: NDArray[Any], stored: NDArray[Any]) -> NDArray[np.bool_]:
    if values.dtype.kind in "fc" and stored.dtype.kind in "fc":
        return np.isfinite(stored) == np.isfinite(values)
    if stored.dtype.kind == "c":
        stored = stored.real
    # Either comparison alone misses something: one a wrap-around, the other a rounding.
    return (stored == values) & (stored.astype(values.dtype) == values)


def is_steps_of(kind: type, value: Any) -> bool:
    """Whether `value` is a sequence of dicts or of tuples, one to a step."""
    is_sequence = isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.object_
    return is_sequence and len(value) > 0 and all(isinstance(step, kind) for step in value)


def split(
    name: str, keys: tuple[str, ...] | None, count: int, value: Any, timed: bool
) -> list[Any]:
    """The parts of a dict with `keys`, or without them of a tuple of `count`."""
    if timed and is_steps_of(tuple if keys is None else Mapping, value):
        steps = [split(name, keys, count, step, False) for step in value]
        return [list(part) for part in zip(*steps, strict=True)]
    if keys is None:
        if not isinstance(value, tuple | list) or len(value) != count:
            raise ValueError(f"{name}: must be a tuple of {count} parts")
        return list(value)
    if not isinstance(value, Mapping):
        raise TypeError(f"{name}: must be a dict of {list(keys)}, not {type(value).__name__}")
    if unknown := [key for key in value if key not in keys]:
        raise ValueError(
            f"{name}: {unknown[0]!r} is unknown to this buffer, which has {list(keys)}"
        )
    if missing := [key for key in keys if key not in value]:
        raise ValueError(f"{name}: {missing[0]!r} is missing")
    return [value[key] for key in keys]


def with_final_obs(
    field: Column | Group, next_obs: Any, ended: NDArray[np.bool_], info: Any, timed: bool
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
    """The axes of `place` are lists of infos as far as those go, and then axes of the entry."""
    if place and not isinstance(info, Mapping):
        return _final_obs(info[place[0]], place[1:])
    return info["final_obs"][place[0]] if place else info["final_obs"]


def _replace(
    field: Any, value: Any, leading: tuple[int, ...], finals: dict[Any, Any], timed: bool
) -> Any:
    name = field.name.replace("next_obs", "info['final_obs']", 1)
    if not hasattr(field, "children"):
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
    """Catch a same-step environment under another mode's name."""
    if mode != "all_real" and _has_final_obs(info):
        raise ValueError(f"info: has 'final_obs', so autoreset_mode is 'same_step', not {mode!r}")


def _has_final_obs(info: Any) -> bool:
    if isinstance(info, Mapping):
        return "final_obs" in info
    return isinstance(info, list | tuple | np.ndarray) and any(map(_has_final_obs, info))


def flat_errors(ids: Any, errors: Any) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Both as vectors. `errors` may have the trailing axis of 1 that a network gives them."""
    ids, errors = checks.integers("ids", ids), checks.floats("errors", errors)
    if errors.shape not in (ids.shape, (*ids.shape, 1)):
        raise ValueError(f"errors: must have shape {ids.shape}, not {errors.shape}")
    return ids.ravel(), errors.ravel()


def as_fields(out: Any) -> dict[str, Any]:
    """The arrays of `out=`, by name."""
    if isinstance(out, Batch):
        return vars(out)
    if not isinstance(out, Mapping):
        raise TypeError(f"out: must be a Batch or a dict, not {type(out).__name__}")
    return dict(out)


def as_view(name: str, value: Any) -> NDArray[Any]:
    """An array on the memory of `value`, never on a copy."""
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        return np.asarray(value)
    if getattr(value, "is_cpu", False) and not value.requires_grad:
        return value.numpy()
    raise TypeError(
        f"out: {name} is written in place, so must be a NumPy array or a CPU tensor without "
        f"gradients, not {type(value).__name__}"
    )


def refuse_out(
    name: str, values: NDArray[Any], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NoReturn:
    """Say why a batch cannot be written into `values`."""
    if values.dtype != dtype:
        raise TypeError(f"out: {name} must be {dtype}, not {values.dtype}")
    if values.shape != shape:
        raise ValueError(f"out: {name} must have shape {shape}, not {values.shape}")
    raise ValueError(f"out: {name} is written in place, so must be writable and C-contiguous")
