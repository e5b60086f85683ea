"""Standard PyTorch networks, whose first weights come from a given random state."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from fastrl._base import checks
from fastrl.deep.layers import Pixels
from fastrl.nn import Perceptron
from fastrl.nn.internal import widths

# The channels, kernel size and stride of each convolution, and the least side that they leave.
_CONVOLUTIONS = (32, 8, 4), (64, 4, 2), (64, 3, 1)
_LEAST_SIDE = 36


def nature_cnn(shape: Sequence[int], actions: int, *, scale: float = 1 / 255) -> nn.Sequential:
    """Build the network of Mnih and others (2015): three convolutions and a hidden layer of 512.

    Args:
        shape: An image's: (channels, height, width), or (height, width, channels) if the last is
            the shorter. Its sides are at least 36.
        actions: The number of outputs.
        scale: What the inputs are multiplied by.

    Returns:
        A module from a float batch of images to (B, actions). Its filters have their channels
        last in memory, where PyTorch's convolutions are fastest.

    Example:
        >>> import torch
        >>> nature_cnn((4, 36, 36), actions=6)(torch.zeros(2, 4, 36, 36)).shape
        torch.Size([2, 6])
    """
    shape = widths("shape", shape)
    if not _is_image(shape):
        raise ValueError(f"shape: must be an image's, with sides from {_LEAST_SIDE}, not {shape}")
    channels_last = shape[-1] < shape[0]
    channels, *sides = (shape[-1], *shape[:-1]) if channels_last else shape
    layers = [Pixels(checks.number("scale", scale), channels_last)]
    for filters, size, stride in _CONVOLUTIONS:
        layers += [nn.Conv2d(channels, filters, size, stride), nn.ReLU()]
        channels, sides = filters, [(side - size) // stride + 1 for side in sides]
    layers += [nn.Flatten(), nn.Linear(channels * sides[0] * sides[1], 512), nn.ReLU()]
    layers.append(nn.Linear(512, checks.integer("actions", actions, 1)))
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def default(
    shape: tuple[int, ...], dtype: np.dtype[Any], actions: int, state: torch.Tensor
) -> nn.Module:
    """The network for observations of this kind. Its first weights advance `state`."""
    if _is_image(shape):
        scale = 1 / 255 if dtype == np.uint8 else 1
        return built_from(state, lambda: nature_cnn(shape, actions, scale=scale))
    if len(shape) != 1:
        raise TypeError(f"network: is needed, as observations of shape {shape} have no default one")
    with _generator(state) as generator:
        seed = int(torch.randint(2**62, (), generator=generator, device="cpu"))
    return Perceptron((*shape, 64, 64, actions), seed=seed).to_torch()


def as_perceptron(network: nn.Module) -> Perceptron:
    """Copy a module of the form that `Perceptron.to_torch` gives, or refuse any other."""
    layers = list(network) if type(network) is nn.Sequential else [network]
    linear, between = layers[::2], {type(layer) for layer in layers[1::2]}
    hooked = any(module._forward_hooks or module._forward_pre_hooks for module in network.modules())
    plain = all(type(layer) is nn.Linear and layer.bias is not None for layer in linear)
    if hooked or not (plain and len(layers) % 2 and (between <= {nn.ReLU} or between == {nn.Tanh})):
        raise TypeError(
            "export: needs a Sequential of Linear layers with ReLU or Tanh between them, and no"
            " hooks; to_torch() copies any other network"
        )
    sizes = linear[0].in_features, *(layer.out_features for layer in linear)
    copy = Perceptron(sizes, activation="tanh" if nn.Tanh in between else "relu", seed=0)
    copy.weights = [
        p.float().numpy(force=True) for layer in linear for p in (layer.weight, layer.bias)
    ]
    return copy


def built_from(state: torch.Tensor, build: Callable[[], nn.Sequential]) -> nn.Module:
    """Linear and convolutional layers with PyTorch's usual first weights, drawn from `state`."""
    with torch.device("meta"):
        network = build()
    with _generator(state) as generator:
        for layer in network.to_empty(device="cpu"):
            if isinstance(layer, nn.Linear | nn.Conv2d):
                # Drawn in row-major order, whichever layout the layer has.
                drawn = torch.empty_like(layer.weight, memory_format=torch.contiguous_format)
                nn.init.kaiming_uniform_(drawn, math.sqrt(5), generator=generator)
                layer.weight.data.copy_(drawn)
                if layer.bias is not None:
                    bound = 1 / math.sqrt(layer.weight[0].numel())
                    nn.init.uniform_(layer.bias, -bound, bound, generator=generator)
    return network.to(torch.get_default_device())


@contextlib.contextmanager
def _generator(state: torch.Tensor) -> Iterator[torch.Generator]:
    generator = torch.Generator().set_state(state)
    yield generator
    state.copy_(generator.get_state())


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape[1], max(shape[0], shape[2])) >= _LEAST_SIDE


nature_cnn.__module__ = "fastrl.deep"
_Pixels = Pixels  # Older pickles name this.
