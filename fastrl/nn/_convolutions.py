"""The shape of the convolutional layers that may start a network, for csrc/nn/images.h."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrl._base import checks, memory
from fastrl._core import nn

_MAX_SIZE = 2**31 - 1
_FEW_CHANNELS = 4  # As in a colour image, or a stack of frames.


@dataclass(frozen=True, init=False)
class Convolutions:
    """An image and the layers of filters over it, which can be the input of a `Perceptron`.

    Each layer computes what `torch.nn.Conv2d` does, followed by ReLU.

    Args:
        shape: One image's: (height, width), or that with the channels before or after it.
        layers: For each, (filters, size, stride) or (filters, size, stride, padding). The filters
            are square, and the padding is zeros on every side.
        channels: "first" or "last". By default they are the axis beside two equal ones, or the only
            end of the shape that is at most 4, unless those two signs disagree.

    Attributes:
        shape, layers, channels: As above, with every padding and the place of the channels stated.

    Raises:
        ValueError: A filter is larger than its input, or the shape leaves `channels` open.

    Example:
        >>> convolutions = Convolutions((10, 10, 4), [(16, 3, 1)])
        >>> convolutions.channels, convolutions.outputs
        ('last', 1024)
    """

    shape: tuple[int, ...]
    layers: tuple[tuple[int, int, int, int], ...]
    channels: str

    def __init__(
        self, shape: Sequence[int], layers: Sequence[Sequence[int]], *, channels: str | None = None
    ) -> None:
        if not np.iterable(shape) or len(shape) not in (2, 3):
            raise ValueError(f"shape: must be an image's, with two or three axes, not {shape!r}")
        shape = tuple(checks.integer("shape", size, 1, _MAX_SIZE) for size in shape)
        place = _place_of_channels(shape) if channels is None else channels
        place = checks.choice("channels", place, ("first", "last"))
        vars(self).update(shape=shape, layers=_checked_layers(layers), channels=place)
        images, paddings = self._images(), [layer[-1] for layer in self.layers]
        floats = sum(
            count * (height + 2 * padding) * (width + 2 * padding)
            for (count, height, width), padding in zip(images, [*paddings, 0], strict=True)
        )
        memory.require("convolutions: their values for one image", 4 * floats)

    @property
    def outputs(self) -> int:
        """How many values the last layer gives for one image."""
        return math.prod(self._images()[-1])

    def _images(self) -> list[tuple[int, int, int]]:
        """The (channels, height, width) of the input, and of each layer's output."""
        *sides, count = (*self.shape, 1)[:3]
        if self.channels == "first" and len(self.shape) == 3:
            count, *sides = self.shape
        images = [(count, sides[0], sides[1])]
        for filters, size, stride, padding in self.layers:
            if size > min(sides) + 2 * padding:
                raise ValueError(
                    f"convolutions: filters of size {size} do not fit the {sides[0]} x {sides[1]}"
                    f" image that layer {len(images) - 1} gets; make them smaller, or add padding"
                )
            sides = [(side + 2 * padding - size) // stride + 1 for side in sides]
            images.append((filters, sides[0], sides[1]))
        return images

    def _weight_shapes(self) -> list[tuple[int, ...]]:
        pairs = zip(self.layers, self._images(), strict=False)
        return [(filters, count, size, size) for (filters, size, *_), (count, *_) in pairs]

    def _kernel(self) -> nn.Convolutions:
        count, height, width = self._images()[0]
        return nn.Convolutions(height, width, count, self.channels == "first", self.layers)


def _place_of_channels(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "first"
    start, middle, end = shape
    signs = (middle == end, middle == start), (start <= _FEW_CHANNELS, end <= _FEW_CHANNELS)
    places = {"first" if first else "last" for first, last in signs if first != last}
    if len(places) == 1:
        return places.pop()
    raise ValueError(f"channels: could be at either end of {shape}; give 'first' or 'last'")


def _checked_layers(layers: Any) -> tuple[tuple[int, int, int, int], ...]:
    listed: Any = list(layers) if np.iterable(layers) else []
    if not listed or not all(isinstance(layer, Sized) and len(layer) in (3, 4) for layer in listed):
        raise ValueError(
            "convolutions: must list (filters, size, stride) for each layer, like [(16, 3, 1)],"
            f" not {layers!r}"
        )
    checked = []
    for layer in listed:
        filters, size, stride = (checks.integer("convolutions", n, 1, _MAX_SIZE) for n in layer[:3])
        padding = checks.integer("convolutions: a padding", (*layer, 0)[3], 0, size - 1)
        checked.append((filters, size, stride, padding))
    return tuple(checked)
