"""Converts or refuses the arguments that the compiled calls cannot use as they are.

`timed` says that a value has a time axis first, as in `extend`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Flags, Floats
from fastrl.replay._batch import Batch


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


def _survived(values: NDArray[Any], stored: NDArray[Any]) -> Flags:
    """Which of `values` came through the conversion to `stored` with at most a float's rounding."""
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
        raise ValueError(f"{name}: {unknown[0]!r} is unknown to this buffer, which has {[*keys]}")
    if missing := [key for key in keys if key not in value]:
        raise ValueError(f"{name}: {missing[0]!r} is missing")
    return [value[key] for key in keys]


def flat_errors(ids: Any, errors: Any) -> tuple[NDArray[np.int64], Floats]:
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
