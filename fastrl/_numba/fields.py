"""A replay buffer's fields in Numba code. Each is an array or a nested tuple, as its example is."""

from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.extending import overload, register_jitable


def conform(name: str, value: Any, example: Any, envs: tuple[int, ...]) -> Any:
    """A flat tuple of `value`'s parts, each checked, in its example's dtype, and addressable."""


def allocate(example: Any, rows: int) -> Any:
    """`example` with room for `rows` in each part."""


def flatten(field: Any) -> Any:
    """A flat tuple of the parts."""


@overload(conform, prefer_literal=True, strict=False)
def _conform(name: Any, value: Any, example: Any, envs: Any) -> Any:
    if not isinstance(name, types.StringLiteral):
        return None
    label = name.literal_value
    if isinstance(example, types.BaseTuple):
        if not isinstance(value, types.BaseTuple) or len(value) != len(example):
            raise TypingError(f"{label}: must be a tuple of this buffer's {len(example)} parts")
        if not example.types:
            return lambda name, value, example, envs: ()
        return lambda name, value, example, envs: (
            conform(name, value[0], example[0], envs) + conform(name, value[1:], example[1:], envs)
        )

    axes, dtype = len(envs) + example.ndim - 1, example.dtype
    is_array = isinstance(value, types.Array)
    given = value.dtype if is_array else value
    if not isinstance(given, types.Number | types.Boolean) or getattr(value, "ndim", 0) != axes:
        raise TypingError(f"{label}: must be {f'an array of {axes} axes' if axes else 'a number'}")
    as_it_is = given == dtype and is_array and value.layout == "C"
    rounds = isinstance(given, types.Float) and isinstance(dtype, types.Float)
    wrong_shape = f"{label}: does not have the shape that this buffer stores"
    changed = f"{label}: has a value that would change as {dtype}"

    def from_number(name: Any, value: Any, example: Any, envs: Any) -> Any:
        clean = dtype(value)
        if _changed(value, clean, rounds):
            raise ValueError(changed)
        return ((clean,),)

    def from_array(name: Any, value: Any, example: Any, envs: Any) -> Any:
        if value.shape != envs + example.shape[1:]:
            raise ValueError(wrong_shape)
        if as_it_is:
            return (value,)
        clean = np.empty(value.shape, example.dtype)
        for place, item in enumerate(value.flat):
            clean.flat[place] = item
            if _changed(item, clean.flat[place], rounds):
                raise ValueError(changed)
        return (clean,)

    return from_array if is_array else from_number


@register_jitable
def _changed(value: Any, clean: Any, rounds: bool) -> bool:
    if rounds:
        return np.isinf(clean) and not np.isinf(value)
    return clean != value or type(value)(clean) != value


@overload(allocate, strict=False)
def _allocate(example: Any, rows: Any) -> Any:
    if isinstance(example, types.Array):
        return lambda example, rows: np.empty((rows,) + example.shape[1:], example.dtype)  # noqa: RUF005
    if isinstance(example, types.NoneType) or not example.types:
        return lambda example, rows: example
    return lambda example, rows: (allocate(example[0], rows),) + allocate(example[1:], rows)  # noqa: RUF005


@overload(flatten, strict=False)
def _flatten(field: Any) -> Any:
    if isinstance(field, types.Array):
        return lambda field: (field,)
    if not field.types:
        return lambda field: ()
    return lambda field: flatten(field[0]) + flatten(field[1:])
