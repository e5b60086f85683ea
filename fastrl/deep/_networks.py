"""Standard PyTorch networks, and ways to call a user's: seeded, and blamed for their errors."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from fastrl import _checks
from fastrl.deep._perceptron import Perceptron, widths

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

# The channels, kernel size and stride of each convolution, and the least side that they leave.
_CONVOLUTIONS = (32, 8, 4), (64, 4, 2), (64, 3, 1)
_LEAST_SIDE = 36

# Modules draw from PyTorch's one generator, so threads take turns to put their own state in it.
_generator_lock = threading.RLock()
os.register_at_fork(
    before=_generator_lock.acquire,
    after_in_parent=_generator_lock.release,
    after_in_child=_generator_lock.release,
)


def nature_cnn(shape: Sequence[int], actions: int, *, scale: float = 1 / 255) -> nn.Sequential:
    """The network of Mnih and others (2015): three convolutions and a hidden layer of 512.

    `shape` is an image's: (channels, height, width), or (height, width, channels) if the last is
    the shorter. Inputs are multiplied by `scale`.
    """
    shape = widths("shape", shape)
    if not _is_image(shape):
        raise ValueError(f"shape: must be an image's, with sides from {_LEAST_SIDE}, not {shape}")
    channels_last = shape[-1] < shape[0]
    channels, *sides = (shape[-1], *shape[:-1]) if channels_last else shape
    layers = [_Pixels(_checks.number("scale", scale), channels_last)]
    for filters, size, stride in _CONVOLUTIONS:
        layers += [nn.Conv2d(channels, filters, size, stride), nn.ReLU()]
        channels, sides = filters, [(side - size) // stride + 1 for side in sides]
    layers += [nn.Flatten(), nn.Linear(channels * sides[0] * sides[1], 512), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(512, _checks.integer("actions", actions, 1)))


class _Pixels(nn.Module):  # type: ignore[misc]
    def __init__(self, scale: float, channels_last: bool) -> None:
        super().__init__()
        self.scale, self.channels_last = scale, channels_last

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images.movedim(-1, -3) if self.channels_last else images) * self.scale


def default(shape: tuple[int, ...], dtype: np.dtype[Any], actions: int) -> nn.Module:
    """The network for observations of this kind, from PyTorch's generator."""
    if _is_image(shape):
        return nature_cnn(shape, actions, scale=1 / 255 if dtype == np.uint8 else 1)
    if len(shape) == 1:
        return Perceptron((*shape, 64, 64, actions), seed=int(torch.randint(2**62, ()))).to_torch()
    raise TypeError(f"network: is needed, as observations of shape {shape} have no default one")


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[1], max(shape[0], shape[2])) >= _LEAST_SIDE


@contextlib.contextmanager
def blame_network(shape: tuple[int, ...]) -> Iterator[None]:
    """Surrounds a module's first call, where PyTorch's errors name neither it nor its input."""
    try:
        yield
    except RuntimeError as error:
        raise ValueError(f"network: fails on a float32 batch of shape {shape} ({error})") from error


def random_state(seed: Any) -> torch.Tensor:
    """A state for `drawing_from`."""
    return torch.Generator().manual_seed(int(_checks.random_state(seed)[0])).get_state()


@contextlib.contextmanager
def drawing_from(state: torch.Tensor) -> Iterator[None]:
    """PyTorch's draws on the CPU advance `state` inside the block, in place of the global one."""
    with _generator_lock:
        outside = torch.get_rng_state()
        try:
            torch.set_rng_state(state)
            yield
        finally:
            state.copy_(torch.get_rng_state())
            torch.set_rng_state(outside)
