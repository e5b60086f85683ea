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
    lower, upper = limit(f"{name}_min", low, size), limit(f"{name}_max", high, size)
    checks.require(f"{name}_min", lower, lower <= upper, f"must not exceed {name}_max")
    return lower, upper


def limit(name: str, value: Any, size: int, steps: int | None = None) -> Floats:
    """A new lower or upper bound, as `name` ends: (size,), or (steps, size) if that is allowed."""
    unbounded = np.inf if name.endswith("max") else -np.inf
    values = checks.floats(name, _without_none(value, unbounded))
    varies = values.shape == (steps, size) or (size == 1 and values.shape == (steps,))
    values = values.reshape(-1, size) if varies else values.squeeze()
    if not varies and values.shape not in ((), (size,)):
        shapes = f"({size},)" + (f" or {(steps, size)}" if steps else "")
        raise ValueError(f"{name}: must be a number or have shape {shapes}, not {values.shape}")
    valid = np.isfinite(values) | (values == unbounded)
    checks.require(name, values, valid, f"must be finite or {unbounded}")
    return np.full((*values.shape[:-1], size), values)


def _without_none(value: Any, number: float) -> Any:
    if isinstance(value, list | tuple):
        return [_without_none(item, number) for item in value]
    return number if value is None else value
