"""Converts or refuses the arguments that the compiled update rules cannot use as they are."""

from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks


def refuse_in_place(name: str, value: Any, ndim: int) -> NoReturn:
    """Say why a kernel cannot write into `value`."""
    if not isinstance(value, np.ndarray) or isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"{name}: is written in place, so must be a NumPy array, not {type(value).__name__}"
        )
    if value.dtype not in (np.float64, np.float32):
        raise TypeError(f"{name}: must be float64 or float32, not {value.dtype}")
    if value.ndim != ndim:
        raise ValueError(f"{name}: must be {ndim}-dimensional, not of shape {value.shape}")
    if not value.flags.writeable:
        raise ValueError(f"{name}: is written in place, but is read-only")
    raise ValueError(f"{name}: is written in place, so must be C-contiguous and aligned")


def other_table(other: Any, q: NDArray[Any]) -> NDArray[Any]:
    """The second table of double Q-learning, laid out as the first is."""
    values = checks.array("other", other)
    if values.shape != q.shape:
        raise ValueError(f"other: must have shape {q.shape} as q does, not {values.shape}")
    return checks.clean(values, q.dtype)


def columns(
    state: Any, action: Any, reward: Any, next_state: Any, terminated: Any, next_action: Any
) -> list[NDArray[Any]]:
    """Clean arrays of one shape, () or (n,). A single value stands for every transition."""
    named: dict[str, NDArray[Any]] = {
        "state": checks.integers("state", state),
        "action": checks.integers("action", action),
        "reward": checks.floats("reward", reward),
        "next_state": checks.integers("next_state", next_state),
        "terminated": checks.flags("terminated", terminated),
    }
    if next_action is not None:
        named["next_action"] = checks.integers("next_action", next_action)
    shape = next((column.shape[:1] for column in named.values() if column.ndim), ())
    for name, column in named.items():
        if column.ndim and column.shape != shape:
            raise ValueError(f"{name}: must be one value or of shape {shape}, not {column.shape}")
    return [c if c.shape == shape else np.full(shape, c) for c in named.values()]
