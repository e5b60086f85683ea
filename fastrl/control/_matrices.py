"""Reads a plant's matrices as people write them, and lines up their leading axes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks
from fastrl._base.arrays import Floats

Shape = tuple[int, ...]


def square(name: str, value: Any) -> Floats:
    """Finite square matrices (..., n, n). A lone number is 1 x 1."""
    values = checks.finite(name, value)
    if values.ndim < 2 and values.size == 1:
        return values.reshape(1, 1)
    if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
        raise ValueError(f"{name}: must be a square matrix, not of shape {values.shape}")
    return values


def matrix(name: str, value: Any, rows: int | None, cols: int | None) -> Floats:
    """Finite matrices (..., rows, cols), where one of the sizes may be None for any.

    A number or a vector passes where it can only be one row or one column.
    """
    values = checks.finite(name, value)
    shapes = [values.shape] if values.ndim >= 2 else [(values.size, 1), (1, values.size)]
    for shape in shapes:
        if rows in (None, shape[-2]) and cols in (None, shape[-1]):
            return values.reshape(shape)
    wanted = ", ".join("any" if size is None else str(size) for size in (rows, cols))
    raise ValueError(f"{name}: must have shape ({wanted}), not {values.shape}")


def entry_scales(values: Floats) -> Floats:
    """sqrt(|x_ii x_jj|) for each entry (i, j), which has that entry's units."""
    roots = np.sqrt(np.abs(values.diagonal(0, -2, -1)))
    return roots[..., None] * roots[..., None, :]


def symmetric(name: str, values: Floats) -> Floats:
    """Return `values`, or raise unless they are symmetric to float32's rounding, pair by pair.

    The rule is that of csrc/control/riccati/problems.cpp.
    """
    sizes = np.abs(values)
    scales = np.maximum(entry_scales(values), np.maximum(sizes, sizes.mT))
    allowed = 1e-6 * scales + 2e-14 * sizes.max((-2, -1), keepdims=True, initial=0)
    checks.require(name, values, np.abs(values - values.mT) <= allowed, "must be symmetric")
    return values


def plant(A: Any, B: Any) -> tuple[Floats, Floats]:
    """A (..., n, n) and B (..., n, m)."""
    A = square("A", A)
    return A, matrix("B", B, A.shape[-1], None)


def lq_problem(A: Any, B: Any, Q: Any, R: Any, N: Any) -> dict[str, Floats]:
    """The matrices by name, with sizes that agree. N is left out if it is None."""
    A, B = plant(A, B)
    n, m = B.shape[-2:]
    problem = {"A": A, "B": B, "Q": matrix("Q", Q, n, n), "R": matrix("R", R, m, m)}
    return problem if N is None else problem | {"N": matrix("N", N, n, m)}


def discounted(A: Floats, B: Floats, discount: Any, continuous: bool) -> tuple[Floats, Floats]:
    """The plant whose plain costs are the given one's, when time t counts discount**t."""
    if discount is None:
        return A, B
    discount = checks.number("discount", discount, 0, 1)
    if not continuous:
        return math.sqrt(discount) * A, math.sqrt(discount) * B
    if discount == 0:
        raise ValueError("discount: must be above 0 in continuous time")
    return A + math.log(discount) / 2 * np.eye(A.shape[-1]), B


def batch_shape(matrices: dict[str, Floats]) -> Shape:
    """The shape that the matrices' leading axes broadcast to."""
    leading = {name: values.shape[:-2] for name, values in matrices.items() if values.ndim > 2}
    try:
        return np.broadcast_shapes(*leading.values()) if leading else ()
    except ValueError:
        shapes = ", ".join(f"{name} has {shape}" for name, shape in leading.items())
        raise ValueError(f"the leading axes do not broadcast: {shapes}") from None


def stack(values: Floats, batch: Shape) -> Floats:
    """One clean matrix per member of the batch along a single axis, or the one that all share."""
    if values.ndim == 2:
        return checks.clean(values, np.float64)
    shape = values.shape[-2:]
    members = checks.clean(np.broadcast_to(values, batch + shape), np.float64)
    return members.reshape(math.prod(batch), *shape)


def poles(loops: Floats, continuous: bool = False) -> NDArray[np.complex128]:
    """Each matrix's eigenvalues, slowest first, or NaN for a matrix that is not finite."""
    finite = np.isfinite(loops).all((-2, -1))
    found = np.full(loops.shape[:-1], np.nan, np.complex128)
    found[finite] = np.linalg.eigvals(loops[finite])
    growth = found.real if continuous else np.abs(found)
    return np.take_along_axis(found, np.argsort(-growth, stable=True), -1)
