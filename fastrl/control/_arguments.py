"""Reads the vectors, bounds and weights of one plant."""

from typing import Any

import numpy as np

from fastrl._base import checks
from fastrl._base.arrays import Floats
from fastrl.control import _matrices


def vector(name: str, value: Any, size: int | None = None) -> Floats:
    """A finite vector, of `size` entries if that is given. A lone number, row or column passes."""
    values = checks.finite(name, value)
    if values.size != max(values.shape, default=1) or values.size != (size or values.size or 1):
        raise ValueError(f"{name}: must have shape ({size or 'n'},), not {values.shape}")
    return values.reshape(-1)


def per_step(name: str, value: Any, steps: int, size: int) -> Floats:
    """A vector for each step, or one vector or number for all, which broadcasts to that."""
    values = checks.finite(name, value)
    if values.shape == (steps, size) or (size == 1 and values.shape == (steps,)):
        return values.reshape(steps, size)
    if values.squeeze().shape in ((), (size,)):
        return values.squeeze()
    raise ValueError(f"{name}: must have shape {(size,)} or {(steps, size)}, not {values.shape}")


def rows(name: str, values: Floats, size: int) -> Floats:
    """`values` as (..., size). The last axis may have been left out if its size is 1."""
    if values.shape[-1:] == (size,):
        return values
    if size == 1:
        return values[..., None]
    raise ValueError(f"{name}: must have shape (..., {size}), not {values.shape}")


def single(name: str, matrices: Floats) -> Floats:
    """Return `matrices`, or raise unless it is one matrix with entries."""
    if matrices.ndim != 2 or not matrices.size:
        raise ValueError(f"{name}: must be one matrix with entries, not of shape {matrices.shape}")
    return matrices


def matrix(name: str, value: Any, height: int, width: int | None) -> Floats:
    """A new finite matrix."""
    return single(name, _matrices.matrix(name, value, height, width)).copy()


def weight(name: str, value: Any, size: int) -> Floats:
    """A new symmetric matrix."""
    values = _matrices.symmetric(name, matrix(name, value, size, size))
    return values / 2 + values.T / 2


def joint_weights(Q: Any, R: Any, N: Any, n: int, m: int) -> Floats:
    """The weights of a state and an input side by side: [[Q, N], [N', R]]."""
    N = np.zeros((n, m)) if N is None else matrix("N", N, n, m)
    return np.block([[weight("Q", Q, n), N], [N.T, weight("R", R, m)]])


def split_weights(joint: Floats, n: int) -> tuple[Floats, Floats, Floats]:
    """Views of Q, R and N in their `joint_weights`."""
    return joint[:n, :n], joint[n:, n:], joint[:n, n:]


def bounds(name: str, low: Any, high: Any, size: int) -> tuple[Floats, Floats]:
    """New vectors from the arguments `name`_min and `name`_max. None means no bound."""
    lower = _side(f"{name}_min", low, -np.inf, size)
    upper = _side(f"{name}_max", high, np.inf, size)
    checks.require(f"{name}_min", lower, lower <= upper, f"must not exceed {name}_max")
    return lower, upper


def _side(name: str, value: Any, unbounded: float, size: int) -> Floats:
    if value is None:
        return np.full(size, unbounded)
    if isinstance(value, list | tuple):
        value = [unbounded if item is None else item for item in value]
    values = checks.floats(name, value).squeeze()
    if values.shape not in ((), (size,)):
        raise ValueError(f"{name}: must be a number or have shape ({size},), not {values.shape}")
    valid = np.isfinite(values) | (values == unbounded)
    checks.require(name, values, valid, f"must be finite or {unbounded}")
    return np.full(size, values)
