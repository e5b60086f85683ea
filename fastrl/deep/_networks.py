"""Standard PyTorch networks, and ways to call a user's: seeded, and under any autocast."""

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
from fastrl.deep._turns import lending

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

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


def drawing_from(
    state: torch.Tensor, device: torch.device
) -> contextlib.AbstractContextManager[None]:
    """PyTorch's draws advance `state` inside the block, in place of the global generators."""
    return lending(_Generators(state, device))


class _Generators:
    """A lock on PyTorch's generators, which holds a state of our own in them."""

    def __init__(self, state: torch.Tensor, device: torch.device) -> None:
        self._state, self._device = state, device

    def __enter__(self) -> None:
        with contextlib.ExitStack() as undo:
            undo.enter_context(_generator_lock)
            undo.callback(torch.set_rng_state, torch.get_rng_state())
            torch.set_rng_state(self._state)
            if (device := self._device).type != "cpu":
                # Seeded from the CPU's, so that a checkpoint holds nothing that needs the device.
                module, seed = getattr(torch, device.type), torch.randint(2**62, (), device="cpu")
                undo.callback(module.set_rng_state, module.get_rng_state(device), device)
                seeded = torch.Generator(device).manual_seed(int(seed))
                module.set_rng_state(seeded.get_state(), device)
            self._undo = undo.pop_all()

    def __exit__(self, *_: object) -> None:
        with self._undo:
            self._state.copy_(torch.get_rng_state())


def predict(network: nn.Module, inputs: torch.Tensor) -> Any:
    """The output in evaluation mode, with no gradient."""
    training = network.training
    try:
        with torch.no_grad():
            return (network.eval() if training else network)(inputs)
    finally:
        torch.clear_autocast_cache()  # A later pass would reuse casts that carry no gradient.
        if training:
            network.train()


def set_gradients(loss: torch.Tensor, parameters: Iterable[torch.Tensor]) -> None:
    """Backpropagate afresh, and outside any autocast, which is only for forward passes."""
    for parameter in parameters:
        parameter.grad = None
    device = loss.device.type
    casting = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if casting else contextlib.nullcontext():
        loss.backward()
