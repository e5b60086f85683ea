"""A perceptron's layers as PyTorch modules. Saved copies name this file."""

from collections.abc import Iterator

import torch

from fastrl._base.arrays import Float32s
from fastrl.nn._convolutions import Convolutions


class Sine(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.sin(x)


class ChannelsFirst(torch.nn.Module):  # type: ignore[misc]
    """Moves the images' last axis before their rows, or adds one there if they have no channels."""

    def __init__(self, has_channels: bool) -> None:
        super().__init__()
        self.has_channels = has_channels

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.movedim(-1, -3) if self.has_channels else images.unsqueeze(-3)


_ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh, "fourier": Sine}


def sequential(
    weights: list[Float32s], activation: str, convolutions: Convolutions | None
) -> torch.nn.Sequential:
    arrays, layers = iter(weights), []
    if convolutions:
        if convolutions.channels == "last" or len(convolutions.shape) == 2:
            layers.append(ChannelsFirst(len(convolutions.shape) == 3))
        for shape, (_, size, stride, padding) in zip(
            convolutions._weight_shapes(), convolutions.layers, strict=True
        ):
            layer = torch.nn.Conv2d(shape[1], shape[0], size, stride, padding, device="meta")
            layers += [_holding(layer, next(arrays), arrays), torch.nn.ReLU()]
        layers.append(torch.nn.Flatten(-3))
    for weight in arrays:
        layer = torch.nn.Linear(*weight.shape[::-1], device="meta")  # There it draws no numbers.
        layers += [_holding(layer, weight, arrays), _ACTIVATIONS[activation]()]
    return torch.nn.Sequential(*layers[:-1])


def _holding(layer: torch.nn.Module, weight: Float32s, rest: Iterator[Float32s]) -> torch.nn.Module:
    layer.weight, layer.bias = (torch.nn.Parameter(torch.tensor(x)) for x in (weight, next(rest)))
    return layer
