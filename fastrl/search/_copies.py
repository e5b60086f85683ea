"""Copies of an object's state, as its properties give them."""

from typing import Any

from numpy.typing import NDArray


def read_only(copy: NDArray[Any]) -> NDArray[Any]:
    """`copy`, on which an edit raises where it would have been lost."""
    copy.setflags(write=False)
    return copy
