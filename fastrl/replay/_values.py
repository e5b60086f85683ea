"""The slow and thorough conversions, for whatever the compiled front does not recognise."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastrl import _checks

if TYPE_CHECKING:
    from numpy.typing import NDArray


def as_array(name: str, value: Any) -> NDArray[Any]:
    """`value` as an array in its own dtype, which may be any that has a fixed size."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "cmMSUV":
        if value.dtype.hasobject:
            raise TypeError(f"{name}: must not hold Python objects, as {value.dtype} does")
        return np.asarray(value)
    return _checks.array(name, value)


def convert(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`value` as a clean array of exactly `shape` and `dtype`. Only floats may be rounded."""
    values = as_array(name, value)
    if values.shape != shape:
        raise ValueError(f"{name}: must be of shape {shape}, not {values.shape}")
    if values.dtype == dtype:
        return _checks.clean(values, dtype)
    if dtype == np.bool_ and values.dtype.kind in "iuf":
        return _checks.flags(name, values)

    real = values.dtype.kind in "biuf" and dtype.kind in "iufc"
    if not real and values.dtype.kind != dtype.kind:
        raise TypeError(f"{name}: is stored as {dtype}, which cannot hold {values.dtype}")
    with np.errstate(all="ignore"):
        stored = _checks.clean(values, dtype)
        _checks.require(name, values, _survived(values, stored), f"must fit in {dtype}")
    return stored


def _survived(values: NDArray[Any], stored: NDArray[Any]) -> NDArray[np.bool_]:
    if values.dtype.kind in "fc" and stored.dtype.kind in "fc":
        return np.isfinite(stored) == np.isfinite(values)
    if stored.dtype.kind == "c":
        stored = stored.real
    # Either comparison alone misses something: one a wrap-around, the other a rounding.
    return (stored == values) & (stored.astype(values.dtype) == values)
