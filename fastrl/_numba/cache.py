"""Keeps fastrl's own Numba code on disk between processes."""

from collections.abc import Callable
from typing import Any

import numba


def cached(function: Callable[..., Any], decorator: Any = numba.njit) -> Any:
    """Under a read-only install Numba turns to the user's cache. With neither, it would raise."""
    try:
        return decorator(cache=True)(function)
    except (RuntimeError, OSError):
        return decorator()(function)
