"""What follows from a network's sizes. The first is a width, or the `Convolutions` of an image."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastrl._base import checks, memory
from fastrl._core import nn
from fastrl.nn._convolutions import Convolutions

Sizes = tuple[Any, ...]

ACTIVATIONS = "relu", "tanh", "fourier"  # In the order of csrc/nn/perceptron.h.
_MAX_WIDTH = 2**31 - 1


def widths(name: str, sizes: Any) -> tuple[int, ...]:
    if not np.iterable(sizes):
        raise TypeError(f"{name}: must be a sequence of layer sizes, like (64, 64), not {sizes!r}")
    return tuple(checks.integer(name, size, 1, _MAX_WIDTH) for size in sizes)


def checked_sizes(name: str, sizes: Any) -> Sizes:
    if isinstance(sizes, Sequence) and sizes and isinstance(sizes[0], Convolutions):
        return sizes[0], *widths(name, sizes[1:])
    return widths(name, sizes)


def convolutions_of(sizes: Sizes) -> Convolutions | None:
    return sizes[0] if isinstance(sizes[0], Convolutions) else None


def kernel_of(convolutions: Convolutions | None) -> nn.Convolutions:
    return convolutions._kernel() if convolutions else nn.Convolutions()


def input_shape(sizes: Sizes) -> tuple[int, ...]:
    return first.shape if (first := convolutions_of(sizes)) else sizes[:1]


def weight_shapes(sizes: Sizes) -> list[tuple[int, ...]]:
    """Each layer's W, whose first axis is for its outputs."""
    filters = first._weight_shapes() if (first := convolutions_of(sizes)) else []
    return filters + [(outputs, inputs) for inputs, outputs in itertools.pairwise(_dense(sizes))]


def as_numbers(sizes: Sizes) -> NDArray[np.int64]:
    """What a checkpoint holds of the sizes, to tell whether its weights are for them."""
    if first := convolutions_of(sizes):
        return np.r_[first.shape, first.channels == "last", np.ravel(first.layers), sizes[1:]]
    return np.array(sizes)


def architecture(
    sizes: Sizes, activation: str, *, free: int = 0, layer_norm: bool = False
) -> nn.Architecture:
    convolutions = convolutions_of(sizes)
    if convolutions and activation == "fourier":
        raise ValueError("activation: Fourier features pass no gradient to the convolutions")
    kind = ACTIVATIONS.index(activation)
    return nn.Architecture(_dense(sizes), kind, free, layer_norm, kernel_of(convolutions))


def require_room(name: str, sizes: Sizes, copies: int) -> None:
    """Refuse a network whose `copies`, such as its gradient and Adam's moments, would not fit."""
    parameters = sum(math.prod(shape) + shape[0] for shape in weight_shapes(sizes))
    memory.require(f"{name}: a network of this size", 4 * copies * parameters)


def _dense(sizes: Sizes) -> tuple[int, ...]:
    return (first.outputs, *sizes[1:]) if (first := convolutions_of(sizes)) else sizes
